//! A queue's settings, as its runner keeps and changes them.

use std::sync::atomic::Ordering::Relaxed;

use retake_proto::QueueSettings;

use super::Runner;
use crate::{
    store::{self, Commit, Stamped, Verdict},
    turns::Limits,
};

impl Runner {
    pub(super) fn adopt_settings(&mut self, settings: &Stamped<QueueSettings>) {
        if settings.stamp != self.settings.stamp {
            (self.settings, self.limits, self.next_round) = (settings.clone(), Limits::from(&settings.record), 0);
            self.gate.starts.clear();
        }
        self.handle.is_restricted.store(self.limits.restrict(), Relaxed);
    }

    /// Changes the settings that are present in `change`.
    pub(super) async fn configure(&mut self, change: &QueueSettings) {
        loop {
            let mut settings = self.replica.store.meta(&self.name).await.settings;
            self.adopt_settings(&settings);
            let old = settings.record;
            settings.record = QueueSettings {
                paused: change.paused.or(old.paused),
                concurrency: change.concurrency.or(old.concurrency),
                group_concurrency: change.group_concurrency.or(old.group_concurrency),
                rate: change.rate.or(old.rate),
                group_rate: change.group_rate.or(old.group_rate),
                breaker: change.breaker.or(old.breaker),
                retention: change.retention.or(old.retention),
                failed_retention: change.failed_retention.or(old.failed_retention),
            };
            let mut commit = Commit::new(store::stamp());
            commit.configure(&settings);
            let commit = self.seal(commit);
            if let Verdict::Done(_) = self.replica.store.commit(&self.name, &commit).await {
                self.adopt_settings(&self.replica.store.meta(&self.name).await.settings);
                return self.schedule.audit_by(0);
            }
        }
    }
}
