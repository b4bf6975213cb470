//! Makes Redis's replies into records.

use redis::Value;

use super::unstamp;
use crate::job::{Job, JobId, Key};

pub fn job(queue: &str, key: Key, spec: Option<&[u8]>, state: Option<&[u8]>) -> Option<Job> {
    let (Some((nonce, spec)), Some((revision, state))) =
        (unstamp(spec?), state.map_or(Some(Default::default()), unstamp))
    else {
        tracing::error!(queue, ?key, "A job's record in Redis is damaged");
        return None;
    };
    Some(Job::restore(JobId::new(queue, key), nonce, spec, revision, state))
}

/// A script packs jobs in one string, which costs both ends far less than a reply with three for each.
pub fn jobs(queue: &str, packed: &[u8]) -> Vec<Option<Job>> {
    let [keys, specs, mut states] = unpack(packed);
    for place in 1..states.len() {
        if states[place].is_some_and(<[u8]>::is_empty) {
            states[place] = states[place - 1];
        }
    }
    let restore = |key: Option<&[u8]>, (spec, state)| job(queue, Key::from_utf8(key?).ok()?, spec, state);
    keys.into_iter().zip(specs.into_iter().zip(states)).map(|(key, records)| restore(key, records)).collect()
}

pub fn strings(answer: Value) -> impl Iterator<Item = Option<Vec<u8>>> {
    answer.into_sequence().unwrap_or_default().into_iter().map(|value| match value {
        Value::BulkString(bytes) => Some(bytes),
        _ => None,
    })
}

/// An array of arrays, in MessagePack. Packing each on its own would make Lua hash every byte twice.
pub fn unpack<const ARRAYS: usize>(mut packed: &[u8]) -> [Vec<Option<&[u8]>>; ARRAYS] {
    _ = rmp::decode::read_array_len(&mut packed);
    [(); ARRAYS].map(|()| unpack_strings(&mut packed).unwrap_or_default())
}

/// One array, in which whatever is no string is a `false` of one byte.
fn unpack_strings<'a>(packed: &mut &'a [u8]) -> Option<Vec<Option<&'a [u8]>>> {
    let count = rmp::decode::read_array_len(packed).ok()?;
    Some(
        (0..count)
            .map(|_| rmp::decode::read_str_len(packed).ok().and_then(|size| packed.split_off(..size as usize)))
            .collect(),
    )
}
