//! Every operator and function call comes through here: to be paid for, and to treat numbers as JSON does.

use std::{
    cmp::Ordering,
    sync::{Arc, LazyLock},
};

use cel::{
    DeclarationError, Env, ExecutionError,
    common::{
        ast::operators as op,
        types::{CelBool, CelDouble, CelInt, CelMap, CelString, DYN_TYPE, Kind},
        value::{CowVal, Val},
    },
    extensions,
};

use super::{
    bridge::{equal, members, to_value},
    budget::{NODE, spend, weight},
    functions::{self, failure},
};
use crate::Value;

/// Takes the function's name, then its arguments. No expression can spell a name with `@`.
pub(super) const DISPATCH: &str = "@call";
/// Pays for a loop, given what it runs over and the number of nodes in its body.
pub(super) const RANGE: &str = "@range";
pub(super) const COPY: &str = "@copy";
pub(super) const MOST_ARGUMENTS: usize = 4;

const ARITHMETIC: [&str; 5] = [op::ADD, op::SUBSTRACT, op::MULTIPLY, op::DIVIDE, op::MODULO];
const COMPARISONS: [&str; 4] = [op::LESS, op::LESS_EQUALS, op::GREATER, op::GREATER_EQUALS];
/// Compiling a regular expression, which CEL does at each call.
const PATTERN: usize = 4 << 10;

static ENVIRONMENT: LazyLock<Arc<Env>> = LazyLock::new(|| Arc::new(declare().expect("no declaration repeats another")));

fn declare() -> Result<Env, DeclarationError> {
    let mut env = Env::stdlib();
    for extension in [extensions::strings, extensions::lists, extensions::math, extensions::encoders] {
        env.add_extension(extension)?;
    }
    for arguments in 0..=MOST_ARGUMENTS {
        let types: Vec<_> = (0..=arguments).map(|_| DYN_TYPE).collect();
        env.add_overload(DISPATCH, &format!("{DISPATCH}{arguments}"), types, dispatch)?;
    }
    Ok(env)
}

pub(super) fn environment() -> Arc<Env> {
    ENVIRONMENT.clone()
}

pub(super) fn exists(name: &str) -> bool {
    [&ARITHMETIC[..], &COMPARISONS, &[op::EQUALS, op::NOT_EQUALS, op::IN, op::NEGATE], &functions::NAMES]
        .iter()
        .any(|names| names.contains(&name))
        || ENVIRONMENT.function(name).is_some()
}

type Outcome<'b, 'v> = Result<CowVal<'b, 'v>, ExecutionError>;

fn dispatch<'b, 'v>(mut args: Vec<CowVal<'b, 'v>>) -> Outcome<'b, 'v> {
    let name = args.remove(0);
    let name = name.downcast_ref::<CelString>().map_or("", CelString::inner);
    spend(cost(name, &args))?;
    let truth = |holds: bool| Ok(CowVal::owned(CelBool::from(holds)));
    match (name, &args[..]) {
        (RANGE, [range, _]) if range.downcast_ref::<CelMap>().is_some() => {
            Ok(CowVal::owned(to_value(&**range).map_err(failure)?))
        }
        (RANGE | COPY | "dyn", [_, ..]) => Ok(args.swap_remove(0)),
        (op::EQUALS | op::NOT_EQUALS, [left, right]) => truth(equal(&**left, &**right) == (name == op::EQUALS)),
        (op::IN, [wanted, within]) => match (within.get_type().kind(), within.as_container()) {
            (Kind::List, _) => truth(members(&**within).any(|member| equal(member, &**wanted))),
            (_, Some(map)) => truth(map.contains(&**wanted)?),
            _ => Err(mismatch(name, &args)),
        },
        ("string", [value]) if digits(&**value).is_some() => {
            Ok(CowVal::owned(CelString::from(to_value(&**value).map_err(failure)?.to_string())))
        }
        _ => match functions::call(name, &args) {
            Some(result) => result,
            None => standard(name, args.into_iter().map(as_double).collect()),
        },
    }
}

/// Paid before the call, so it covers results that can be far larger than their arguments.
fn cost(name: &str, args: &[CowVal]) -> usize {
    let size = |index: usize| args.get(index).map_or(0, |arg| weight(&**arg));
    let length = || args.first().and_then(|arg| arg.as_sizer()).map_or(0, |list| *list.size().inner() as usize);
    let number = |index: usize| args.get(index).and_then(|arg| arg.downcast_ref::<CelInt>()).map_or(0, |n| *n.inner());
    let text = |index: usize| args.get(index).and_then(|arg| arg.downcast_ref::<CelString>()).map_or("", |s| s.inner());
    let (count, each) = match name {
        "size" if length() > 0 => return 0,
        op::IN if args.get(1).is_some_and(|within| within.get_type().kind() == Kind::Map) => return size(0),
        RANGE => (length(), number(1) as usize * NODE),
        "lists.range" => (number(0).max(0) as usize, NODE),
        "replace" => (text(0).matches(text(1)).count(), size(2)),
        "split" => (text(0).matches(text(1)).count(), NODE),
        "join" => (length(), size(1)),
        "format" => (text(0).matches('%').count(), 16 * NODE),
        "distinct" => (length(), size(0) / 8),
        "indexOf" | "lastIndexOf" => (size(0), size(1) / 8),
        "matches" => (1 + size(1) / 16, PATTERN + size(0)),
        "from_json" => (size(0), 4),
        _ => (0, 0),
    };
    (0..args.len()).map(size).fold(count.saturating_mul(each), usize::saturating_add)
}

fn standard<'b, 'v>(name: &str, args: Vec<CowVal<'b, 'v>>) -> Outcome<'b, 'v> {
    let result = match &args[..] {
        [value] if name == op::NEGATE => value.as_negator().map(|value| value.negate().map(CowVal::Owned)),
        [left, right] if ARITHMETIC.contains(&name) => arithmetic(name, &**left, &**right),
        [left, right] if COMPARISONS.contains(&name) => {
            let order = left.as_comparer().and_then(|left| left.compare(&**right).ok());
            order.map(|order| Ok(CowVal::owned(CelBool::from(satisfies(name, order)))))
        }
        _ => {
            let declared = ENVIRONMENT.function(name);
            match declared.and_then(|it| it.find_overload(true, &args).or_else(|| it.find_overload(false, &args))) {
                Some(function) => return function(args),
                None => None,
            }
        }
    };
    result.unwrap_or_else(|| Err(mismatch(name, &args)))
}

fn satisfies(comparison: &str, order: Ordering) -> bool {
    match comparison {
        op::LESS => order.is_lt(),
        op::LESS_EQUALS => order.is_le(),
        op::GREATER => order.is_gt(),
        _ => order.is_ge(),
    }
}

/// JSON has one kind of number, so `5` and `5.0` must give the same answer: whole numbers stay exact, and
/// anything else is done in floating point.
fn arithmetic<'b, 'v>(name: &str, left: &(dyn Val + 'v), right: &(dyn Val + 'v)) -> Option<Outcome<'b, 'v>> {
    let int = |val: &dyn Val| val.downcast_ref::<CelInt>().map(|int| *int.inner());
    let float = |val: &dyn Val| match val.get_type().kind() {
        Kind::Int | Kind::UInt | Kind::Double => to_value(val).ok()?.as_f64(),
        _ => None,
    };
    let stays_whole = int(left).zip(int(right)).is_some_and(|(a, b)| name != op::DIVIDE || a.checked_rem(b) == Some(0));
    if !stays_whole && let Some((a, b)) = float(left).zip(float(right)) {
        let result = match name {
            op::ADD => a + b,
            op::SUBSTRACT => a - b,
            op::MULTIPLY => a * b,
            _ if b == 0.0 => return Some(Err(failure("division by zero"))),
            op::DIVIDE => a / b,
            _ => a % b,
        };
        return Some(Ok(CowVal::owned(CelDouble::from(result))));
    }
    if name == op::ADD && (left.get_type().kind(), right.get_type().kind()) == (Kind::List, Kind::List) {
        let join = |lists: [Value; 2]| lists.iter().filter_map(Value::as_list).flatten().cloned().collect::<Value>();
        let joined = to_value(left).and_then(|left| Ok(join([left, to_value(right)?])));
        return Some(joined.map(CowVal::owned).map_err(failure));
    }
    let result = match name {
        op::ADD => left.as_adder()?.add(right),
        op::SUBSTRACT => left.as_subtractor()?.sub(right),
        op::MULTIPLY => left.as_multiplier()?.mul(right),
        op::DIVIDE => left.as_divider()?.div(right),
        _ => left.as_modder()?.modulo(right),
    };
    match result {
        Err(ExecutionError::UnsupportedBinaryOperator(..) | ExecutionError::NoSuchOverload(_)) => None,
        result => Some(result.map(|result| CowVal::Owned(result.into_owned()))),
    }
}

/// The nearest double to a number that is kept as its digits.
fn digits(val: &dyn Val) -> Option<f64> {
    val.downcast_ref::<Value>()?.as_f64()
}

fn as_double<'b, 'v>(val: CowVal<'b, 'v>) -> CowVal<'b, 'v> {
    digits(&*val).map_or(val, |float| CowVal::owned(CelDouble::from(float)))
}

fn mismatch(name: &str, args: &[CowVal]) -> ExecutionError {
    let types: Vec<_> = args.iter().map(|arg| arg.get_type().name()).collect();
    failure(format!("'{}' does not apply to ({})", name.trim_matches(['_', '@']), types.join(", ")))
}
