//! Between protobuf's time types and the standard library's.

use std::time::{Duration, SystemTime};

use crate::{Invalid, limits};

/// Reads a duration from a request: not negative, and within the limit.
pub fn checked(field: &str, duration: prost_types::Duration) -> Result<Duration, Invalid> {
    if duration.seconds < 0 || duration.nanos < 0 {
        return Err(Invalid::new(field, "must not be negative"));
    }
    match Duration::try_from(duration) {
        Ok(duration) if duration <= limits::DURATION => Ok(duration),
        _ => Err(Invalid::over_limit(field, "is over the limit of 10 years")),
    }
}

/// Reads a duration that cannot be refused: a negative one is zero, and a long one the limit.
pub fn clamped(duration: prost_types::Duration) -> Duration {
    Duration::try_from(duration).unwrap_or_default().min(limits::DURATION)
}

pub fn instant(time: Option<prost_types::Timestamp>) -> Option<SystemTime> {
    time?.try_into().ok()
}

pub fn to_proto(duration: Duration) -> prost_types::Duration {
    duration.try_into().unwrap_or(prost_types::Duration { seconds: i64::MAX, nanos: 0 })
}
