//! The jobs to submit and how, in terms that every queue has.

use std::time::{Duration, UNIX_EPOCH};

use retake_client::{NewJob, Retry};
use serde::Serialize;

use crate::{
    Knobs,
    jobs::{HANDLER, Input},
};

/// About what an input's JSON has besides its padding.
const FRAME_BYTES: usize = 20;

#[derive(Serialize)]
pub struct Load {
    pub jobs: usize,
    /// Jobs in a bulk call. Without it, each has a call of its own.
    pub batch: Option<usize>,
    /// Calls in flight.
    pub lanes: usize,
    pub pad_bytes: usize,
    pub retry: Option<FixedRetry>,
    /// Unix time for each job, or empty for at once.
    pub due_ms: Vec<u64>,
    #[serde(skip)]
    pub queues: usize,
}

#[derive(Serialize)]
pub struct FixedRetry {
    pub attempts: u32,
    pub delay_ms: u64,
}

impl Load {
    pub fn in_bulk(jobs: usize, knobs: &Knobs) -> Self {
        Self { batch: Some(knobs.batch.get()), lanes: knobs.lanes.get(), ..Self::singly(jobs, knobs) }
    }

    pub fn singly(jobs: usize, knobs: &Knobs) -> Self {
        Self {
            jobs,
            batch: None,
            lanes: knobs.singles.get(),
            pad_bytes: knobs.input_bytes.saturating_sub(FRAME_BYTES),
            retry: None,
            due_ms: Vec::new(),
            queues: knobs.queues.get(),
        }
    }

    pub fn job(&self, i: usize) -> NewJob {
        let mut job = NewJob::handler(HANDLER).input(Input::padded(i, self.pad_bytes));
        if let Some(FixedRetry { attempts, delay_ms }) = self.retry {
            job = job.retry(Retry::attempts(attempts).delay(Duration::from_millis(delay_ms)));
        }
        if let Some(&due_ms) = self.due_ms.get(i) {
            job = job.start_at(UNIX_EPOCH + Duration::from_millis(due_ms));
        }
        job
    }

    /// Deals the jobs out to the queues in turn.
    pub fn placed(&self, i: usize, job: NewJob) -> NewJob {
        match i % self.queues {
            0 => job,
            place => job.queue(queue_name(place)),
        }
    }

    /// Each queue's name, and how many of the jobs it gets.
    pub fn shares(&self) -> Vec<(String, u64)> {
        let share = |place: usize| self.jobs.saturating_sub(place).div_ceil(self.queues) as u64;
        (0..self.queues).map(|place| (queue_name(place), share(place))).collect()
    }
}

pub fn queue_name(place: usize) -> String {
    if place == 0 { HANDLER.into() } else { format!("{HANDLER}-{place}") }
}
