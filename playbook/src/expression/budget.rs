//! Bounds the work of one evaluation. A unit is about one byte read or made.

use std::cell::Cell;

use cel::{
    ExecutionError,
    common::{
        types::{CelBytes, CelOptional, CelString, Kind},
        value::Val,
    },
};

use super::bridge::{member, members};
use crate::Value;

const LIMIT: usize = 64 << 20;
/// What it costs to evaluate one node of an expression, or to make one value.
pub(super) const NODE: usize = 32;
const TOO_COSTLY: &str = "the expression is over the limit on cost; do the work in a for_each";

thread_local! {
    // CEL passes its functions their arguments and nothing else.
    static SPENT: Cell<usize> = const { Cell::new(0) };
}

/// An overrun fails the whole evaluation, even where `||` or `exists` would absorb an error.
pub(super) fn within<T>(evaluate: impl FnOnce() -> Result<T, String>) -> Result<T, String> {
    SPENT.set(0);
    let result = evaluate();
    if SPENT.get() > LIMIT { Err(TOO_COSTLY.into()) } else { result }
}

pub(super) fn spend(units: usize) -> Result<(), ExecutionError> {
    SPENT.set(SPENT.get().saturating_add(units));
    if SPENT.get() > LIMIT { Err(ExecutionError::function_error("cost", TOO_COSTLY)) } else { Ok(()) }
}

pub(super) fn weight(val: &dyn Val) -> usize {
    if SPENT.get() > LIMIT {
        0
    } else if let Some(text) = val.downcast_ref::<CelString>() {
        text.inner().len()
    } else if let Some(value) = val.downcast_ref::<Value>() {
        value.size()
    } else if let Some(bytes) = val.downcast_ref::<CelBytes>() {
        bytes.inner().len()
    } else if let Some(optional) = val.downcast_ref::<CelOptional>() {
        optional.option().map_or(0, weight)
    } else {
        let is_map = val.get_type().kind() == Kind::Map;
        let value_of = |key| if is_map { member(val, key).map_or(0, |value| weight(&*value)) } else { 0 };
        members(val).fold(0, |sum, member| sum.saturating_add(NODE + weight(member) + value_of(member)))
    }
}
