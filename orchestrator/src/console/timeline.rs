//! A job's life as stretches on one scale: its attempts, and the waits before them.

use std::time::{Duration, SystemTime};

use retake_proto::{Error, Job};

use super::words::instant;

/// In percent, so that an attempt of a millisecond can still be seen beside a wait of an hour.
const NARROWEST: f64 = 1.0;

#[derive(Default)]
pub struct Timeline {
    pub stretches: Vec<Stretch>,
}

pub struct Stretch {
    pub caption: String,
    /// An outcome's name, or `wait`.
    pub kind: &'static str,
    pub worker: String,
    pub error: Option<Error>,
    pub length: Duration,
    /// In percent of the whole.
    pub left: f64,
    pub width: f64,
}

impl Timeline {
    pub fn of(job: &Job, now: SystemTime) -> Self {
        let Some(created) = instant(job.create_time) else { return Self::default() };
        let end = instant(job.end_time).or(instant(job.due_time)).unwrap_or(now);
        let whole = end.duration_since(created).unwrap_or_default().as_secs_f64().max(f64::EPSILON);
        let stretch = |caption: String, kind, from: SystemTime, to: SystemTime| {
            let [before, length] =
                [from.duration_since(created), to.duration_since(from)].map(Result::unwrap_or_default);
            let width = (100.0 * length.as_secs_f64() / whole).clamp(NARROWEST, 100.0);
            let left = (100.0 * before.as_secs_f64() / whole).min(100.0 - width);
            Stretch { caption, kind, worker: String::new(), error: None, length, left, width }
        };

        let (mut stretches, mut reached, mut number) = (Vec::new(), Some(created), 0);
        for attempt in &job.attempts {
            let start = instant(attempt.start_time).unwrap_or(created);
            let caption = match attempt.number - number {
                1 if number == 0 => "Queued".to_owned(),
                1 => "Wait".to_owned(),
                _ => format!("Attempts {} to {} are not kept", number + 1, attempt.number - 1),
            };
            stretches.extend(reached.map(|reached| stretch(caption, "wait", reached, start)));
            (reached, number) = (instant(attempt.end_time), attempt.number);
            let kind = attempt.outcome().name();
            let ran = stretch(format!("Attempt {number}"), kind, start, reached.unwrap_or(now));
            stretches.push(Stretch { worker: attempt.worker.clone(), error: attempt.error.clone(), ..ran });
        }
        if let Some(reached) = reached.filter(|_| number == 0 || !job.state().has_ended()) {
            stretches.push(stretch(if number == 0 { "Queued" } else { "Wait" }.to_owned(), "wait", reached, end));
        }
        Self { stretches }
    }
}

#[cfg(test)]
mod tests {
    use retake_proto::{Attempt, JobState, Outcome};

    use super::*;

    #[test]
    fn attempts_and_waits_fill_the_time_from_submission_to_the_next_attempt() {
        let at = |seconds| Some(prost_types::Timestamp { seconds, nanos: 0 });
        let failed = |number, start, end| Attempt {
            number,
            start_time: at(start),
            end_time: at(end),
            outcome: Outcome::Transient.into(),
            ..Attempt::default()
        };
        let (state, attempts) = (JobState::Scheduled.into(), vec![failed(1, 10, 20), failed(5, 50, 60)]);
        let job = Job { create_time: at(0), due_time: at(100), state, attempts, ..Job::default() };
        let stretches = Timeline::of(&job, SystemTime::UNIX_EPOCH).stretches;
        let shown: Vec<_> = stretches.iter().map(|it| (&*it.caption, it.left, it.width)).collect();
        let gap = ("Attempts 2 to 4 are not kept", 20.0, 30.0);
        let (first, last) = (("Attempt 1", 10.0, 10.0), ("Attempt 5", 50.0, 10.0));
        assert_eq!(shown, [("Queued", 0.0, 10.0), first, gap, last, ("Wait", 60.0, 40.0)]);
    }
}
