pub mod completions;
pub mod inspect;
pub mod list;
pub mod operate;
pub mod playbook;
pub mod run;
pub mod submit;
pub mod worker;
