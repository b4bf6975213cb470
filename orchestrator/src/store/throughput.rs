//! How many jobs ended in each minute of the last hour.
//!
//! The indexes of ended jobs are sorted by time, so they say it at no cost to the jobs. Only a job that leaves its
//! index within the hour, by a retry, a delete or a short retention, has to be tallied.

use std::{collections::BTreeMap, ops::RangeInclusive, sync::LazyLock};

use retake_proto::JobState;

use super::{Store, keys::Table, parse};
use crate::{
    clock::{Micros, SECOND},
    link::{Durability, Script},
};

static THROUGHPUT: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("lua/throughput.lua")));

pub const MINUTE: Micros = 60 * SECOND;
const STATES: [JobState; 3] = [JobState::Succeeded, JobState::Failed, JobState::Cancelled];

/// The ended jobs that one commit takes out of their index, by minute and state.
#[derive(Default)]
pub(super) struct Departures(BTreeMap<(u64, JobState), u64>);

/// Minutes are numbered from 1970.
pub fn last_hour(now: Micros) -> RangeInclusive<u64> {
    (now / MINUTE).saturating_sub(59)..=now / MINUTE
}

impl Departures {
    /// A job leaves its place in an index.
    pub(super) fn note(&mut self, table: Table, score: u64) {
        if let Some(state) = STATES.into_iter().find(|&state| Table::of(state) == table) {
            *self.0.entry((score / MINUTE, state)).or_default() += 1;
        }
    }

    pub(super) fn table(&self) -> Option<Table> {
        (!self.0.is_empty()).then_some(Table::Departed)
    }

    /// What to add to each field of `Table::Departed`.
    pub(super) fn recent(&self, now: Micros) -> impl Iterator<Item = (String, u64)> {
        let recent = self.0.iter().filter(move |((minute, _), _)| minute >= last_hour(now).start());
        recent.map(|((minute, state), &jobs)| (format!("{minute}:{state}"), jobs))
    }
}

impl Store {
    /// The jobs that succeeded, failed and were cancelled in each minute of `last_hour`. Empty if there were none.
    pub async fn throughput(&self, queue: &str, now: Micros) -> Vec<[u64; 3]> {
        let tables = [Table::Departed].into_iter().chain(STATES.map(Table::of));
        let mut call = THROUGHPUT.call(&tables.map(|table| self.keys.table(queue, table)).collect::<Vec<_>>());
        call.arg(last_hour(now).start()).arg(last_hour(now).end()).arg(&STATES.map(JobState::name));
        let counts: Vec<u64> = parse(self.link.run(&call, Durability::Local).await);
        counts.as_chunks().0.to_vec()
    }
}
