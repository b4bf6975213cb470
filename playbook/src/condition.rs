//! `RetryPolicy.when`.

use crate::{
    Fault, Value,
    expression::{Expression, Scope},
};

/// A CEL condition on `error` and `attempt` that says whether a failed attempt is retried.
#[derive(Debug)]
pub struct RetryCondition(Expression);

impl RetryCondition {
    pub fn parse(text: &str) -> Result<Self, String> {
        let expression = Expression::parse(text)?;
        match expression.reads().iter().find(|path| path[0] != "error" && path[0] != "attempt") {
            Some(path) => Err(format!("unknown variable '{}': only 'error' and 'attempt' are set here", path[0])),
            None => Ok(Self(expression)),
        }
    }

    pub fn holds(&self, error: &retake_proto::Error, attempt: u32) -> Result<bool, String> {
        self.0.holds(&Failure { error: Fault::from(error.clone()).to_value(), attempt })
    }
}

struct Failure {
    error: Value,
    attempt: u32,
}

impl Scope for Failure {
    fn variable(&self, name: &str) -> Option<Value> {
        match name {
            "error" => Some(self.error.clone()),
            "attempt" => Some(i64::from(self.attempt).into()),
            _ => None,
        }
    }
}
