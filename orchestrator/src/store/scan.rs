//! Reads a whole index, a little at a time.

use super::{Store, keys::Table};
use crate::job::Key;

/// About how many members one call gives.
const STRIDE: usize = 2_000;

impl Store {
    /// Some members with their scores, in no order, and the next cursor. A scan starts and ends at cursor 0. It gives
    /// every member that stays in the index throughout, whatever else comes and goes, and may give one twice.
    pub async fn scan(&self, queue: &str, table: Table, cursor: u64) -> (Vec<(u64, Key)>, u64) {
        let arguments = |command: &mut redis::Cmd| _ = command.arg(cursor).arg("COUNT").arg(STRIDE);
        let (cursor, members): (u64, Vec<(String, f64)>) =
            self.ask("ZSCAN", &self.keys.table(queue, table), arguments).await;
        (members.into_iter().map(|(key, score)| (score as u64, key.into())).collect(), cursor)
    }
}
