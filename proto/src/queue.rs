//! What a queue's settings mean, beyond their fields.

use prost_types::Duration;

use crate::QueueSettings;

impl QueueSettings {
    /// The `failed_retention` that restores the default. Zero cannot, since it deletes at once.
    pub const UNTIL_DELETED: Duration = Duration { seconds: -1, nanos: 0 };

    /// How long failed jobs are kept. `None` is until they are deleted.
    pub fn failed_expiry(&self) -> Option<Duration> {
        self.failed_retention.filter(|&retention| retention != Self::UNTIL_DELETED)
    }
}
