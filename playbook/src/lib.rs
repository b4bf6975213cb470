//! Retake's playbook language: parses, checks and steps a playbook, with no I/O and no clock.
#![allow(dead_code)]

mod condition;
mod expression;
mod fault;
mod fields;
mod grammar;
mod parse;
mod playbook;
mod template;
mod value;

pub use condition::RetryCondition;
pub use fault::Fault;
pub use parse::Mistake;
pub use playbook::{Defaults, Playbook, Step};
pub use value::Value;
