//! When a queue next has a job to give out.

use tokio_util::sync::CancellationToken;

use crate::{
    clock::{Clock, Micros, NEVER, Timer},
    job::Key,
    store::Outlook,
};

/// The job at the head of the queue, which is often a pending retry. It alone is armed in memory,
/// where its timer races its token. Those behind it live in Redis only.
pub struct Head {
    outlook: Outlook,
    process: CancellationToken,
    job: CancellationToken,
    timer: Timer,
}

impl Head {
    pub fn new(process: &CancellationToken) -> Self {
        let outlook = Outlook { ready: 0, next_due: NEVER, next_key: Key::default() };
        Self { outlook, process: process.clone(), job: process.child_token(), timer: Timer::default() }
    }

    /// As Redis has it now.
    pub fn set(&mut self, outlook: Outlook) {
        if self.job.is_cancelled() {
            self.job = self.process.child_token();
        }
        self.outlook = outlook;
    }

    /// A job is queued for `due`. Word of it may be older than what is known, so it only brings the head forward.
    pub fn learn(&mut self, key: &Key, due: Micros, now: Micros) {
        self.outlook.ready += u64::from(due <= now);
        if due < self.outlook.next_due {
            self.set(Outlook { ready: self.outlook.ready, next_due: due, next_key: key.clone() });
        }
    }

    /// This job has been cancelled, or otherwise changed, so its timer no longer holds.
    pub fn terminate(&self, key: &Key) {
        if *key == self.outlook.next_key {
            self.job.cancel();
        }
    }

    /// About how many jobs are ready.
    pub fn ready(&self, now: Micros) -> u64 {
        if self.outlook.next_due <= now { self.outlook.ready.max(1) } else { 0 }
    }

    /// Resolves by when a job that is not due at `now` falls due, or once it is terminated.
    pub async fn wait(&mut self, clock: &Clock, now: Micros) {
        if self.outlook.next_due == NEVER || self.outlook.next_due <= now {
            return std::future::pending().await;
        }
        if self.job.run_until_cancelled(self.timer.until(clock, self.outlook.next_due)).await.is_none() {
            // Only Redis knows what is next, and a claim finds out.
            self.set(Outlook { ready: 0, next_due: now, next_key: Key::default() });
        }
    }
}
