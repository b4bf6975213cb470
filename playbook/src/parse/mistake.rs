/// What is wrong with a playbook, and where. Lines and columns count from 1.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}, column {column}: {message}")]
pub struct Mistake {
    pub line: usize,
    pub column: usize,
    pub message: String,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Place {
    pub line: usize,
    pub column: usize,
}

impl Place {
    pub const START: Self = Self { line: 1, column: 1 };

    pub fn mistake(self, message: impl Into<String>) -> Mistake {
        Mistake { line: self.line, column: self.column, message: message.into() }
    }

    /// Refuses `name`, which is not among the `known` names of `what`, and offers the nearest.
    pub fn unknown<'a>(self, what: &str, name: &str, known: impl IntoIterator<Item = &'a str>) -> Mistake {
        let name = &name[..name.floor_char_boundary(retake_proto::limits::NAME)];
        let distance = |known: &&str| strsim::damerau_levenshtein(&name.to_lowercase(), &known.to_lowercase());
        let offer = known.into_iter().min_by_key(distance).map(|nearest| format!("; did you mean '{nearest}'?"));
        self.mistake(format!("unknown {what} '{name}'{}", offer.unwrap_or_default()))
    }
}
