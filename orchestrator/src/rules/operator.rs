//! What an operator can do to set a job going.

use retake_proto::{Cause, limits};

use super::{Operator, Refusal, Transition};
use crate::job::{Job, Part, Payload, record::Blob};

/// What an assignment needs besides its blobs.
const ASSIGNMENT_OVERHEAD: usize = 64 << 10;

impl Job {
    pub(super) fn has_step_to_skip(&self) -> bool {
        self.is_playbook() && self.state.checkpoint.is_some() && !self.state.step.is_empty()
    }
}

impl Transition {
    pub(super) fn retry(&mut self, by: &Operator, from_start: bool) {
        if from_start {
            self.job.state.checkpoint = None;
            self.start_over();
        }
        self.renew(Cause::Retry, signed(if from_start { "Retried from the start" } else { "Retried" }, by));
    }

    pub(super) fn skip(&mut self, by: &Operator, output: &Payload) -> Result<(), Refusal> {
        self.job.state.skip_output = self.keep(Part::SkipOutput, output);
        let size: usize = Part::ALL.into_iter().filter_map(|part| self.job.blob(part)).map(Blob::content_len).sum();
        if size + ASSIGNMENT_OVERHEAD > limits::MESSAGE {
            return Err(Refusal::SkipTooLarge);
        }
        self.renew(Cause::Skip, signed(&format!("Step {} skipped", self.job.state.step), by));
        Ok(())
    }

    pub(super) fn run_now(&mut self, by: &Operator) {
        if self.job.attempt_count() == self.job.state.forgiven {
            // A job's time counts from when it is first due.
            self.job.state.deadline = self.job.deadline_from(self.now);
        }
        self.announce(false, signed("Run ahead of its time", by));
        self.queue(self.now);
    }

    /// Gives a failed job a fresh allowance of attempts and time.
    fn renew(&mut self, cause: Cause, text: String) {
        self.job.state.forgiven = self.job.ended_attempts();
        self.job.state.deadline = self.job.deadline_from(self.now);
        self.job.state.error = None;
        self.job.state.set_cause(cause);
        self.job.state.message.clone_from(&text);
        self.announce(false, text);
        self.queue(self.now);
    }
}

pub(super) fn signed(action: &str, by: &Operator) -> String {
    by.as_ref().map_or_else(|| action.to_owned(), |name| format!("{action} by {name}"))
}
