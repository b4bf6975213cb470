//! Jobs that are due in the distance wait on a shelf, so that no number of them slows the jobs that are due now.
//!
//! Redis doubles a table as it grows, and whoever uses it next pays for moving every entry.

use retake_proto::JobState;

use super::Job;
use crate::clock::{Micros, SECOND};

/// A job leaves the shelf this long before it is due: time for an audit to find it, and for millions to be moved.
pub const HORIZON: Micros = 600 * SECOND;

impl Job {
    /// One with a group or a priority never does, since its group's record counts on it.
    pub fn belongs_on_shelf(&self, now: Micros) -> bool {
        self.phase(now + HORIZON) == JobState::Scheduled && !self.is_ranked()
    }
}
