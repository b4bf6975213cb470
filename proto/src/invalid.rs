/// A refused value, with the field that held it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{field}: {problem}")]
pub struct Invalid {
    pub field: String,
    pub problem: String,
    /// Whether the value passed one of the [limits](crate::limits).
    pub is_over_limit: bool,
}

impl Invalid {
    pub fn new(field: impl Into<String>, problem: impl Into<String>) -> Self {
        Self { field: field.into(), problem: problem.into(), is_over_limit: false }
    }

    pub fn over_limit(field: impl Into<String>, problem: impl Into<String>) -> Self {
        Self { is_over_limit: true, ..Self::new(field, problem) }
    }

    /// The same refusal, as seen from the message that holds this one in `parent`.
    pub fn within(self, parent: &str) -> Self {
        Self { field: format!("{parent}.{}", self.field), ..self }
    }
}

impl From<Invalid> for tonic::Status {
    fn from(invalid: Invalid) -> Self {
        Self::invalid_argument(invalid.to_string())
    }
}
