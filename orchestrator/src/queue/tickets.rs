//! A schedule's job is created only while its ticket is good.

use super::{Action, Request, batch::Batch};
use crate::job::Key;

impl Batch {
    /// Gives up the new jobs whose tickets are among the fields that a commit found changed.
    pub fn refuse_void_tickets(&mut self, conflicts: &[Key]) -> Vec<Request> {
        let is_void = |ticket: u64| ticket != 0 && conflicts.contains(&ticket.to_string().into());
        let refused = self.entries.extract_if(
            ..,
            |entry| matches!(&entry.request.action, Action::Create { job, .. } if is_void(job.job.spec.ticket)),
        );
        refused.inspect(|entry| self.drafts[entry.draft].withdrawn = true).map(|entry| entry.request).collect()
    }
}
