import typescript from "typescript-eslint";

export default [...typescript.configs.recommendedTypeChecked, { languageOptions: { parserOptions: { project: true } } }];
