//! Reading times off a job's record. They are by Redis's clock, so load on the machine cannot shorten them.

use std::time::{Duration, SystemTime};

use prost_types::Timestamp;
use retake_proto::Job;

pub const HOUR: Duration = Duration::from_hours(1);

pub fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub fn between(earlier: Option<Timestamp>, later: Option<Timestamp>) -> Duration {
    let time = |time: Option<Timestamp>| SystemTime::try_from(time.expect("the time is set")).unwrap();
    time(later).duration_since(time(earlier)).expect("the times are in order")
}

/// From the end of each attempt to the start of the next, where the history has both.
pub fn waits(job: &Job) -> Vec<Duration> {
    let pairs = job.attempts.windows(2).filter(|pair| pair[0].number + 1 == pair[1].number);
    pairs.map(|pair| between(pair[0].end_time, pair[1].start_time)).collect()
}

/// The wait that a scheduled job was given after its latest attempt.
pub fn pending_wait(job: &Job) -> Duration {
    between(job.attempts.last().expect("an attempt has ended").end_time, job.due_time)
}
