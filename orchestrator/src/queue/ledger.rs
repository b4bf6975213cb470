//! The group records that change in one commit, beside their jobs. No I/O.

use foldhash::fast::RandomState;
use indexmap::IndexMap;

use super::batch::{Batch, Draft};
use crate::{
    clock::Micros,
    job::{Key, record::Group},
    store::{Commit, Stamped},
    turns::Limits,
};

/// The name of the group of jobs that have none.
pub const DEFAULT_GROUP: &str = "";

pub struct Ledger {
    /// As stored, and as it is now.
    pub groups: IndexMap<Key, (Stamped<Group>, Group), RandomState>,
}

impl Batch {
    /// The groups whose records the batch may change, each once.
    pub fn groups(&self, limits: &Limits) -> Vec<&str> {
        let concerned =
            self.live_drafts().filter(|draft| limits.concern(draft.before.as_deref(), draft.after.as_deref()));
        concerned.filter_map(Draft::group).collect::<indexmap::IndexSet<_, RandomState>>().into_iter().collect()
    }

    fn live_drafts(&self) -> impl Iterator<Item = &Draft> {
        self.drafts.values().filter(|draft| !draft.withdrawn)
    }
}

impl Draft {
    fn group(&self) -> Option<&str> {
        Some(self.after.as_ref().or(self.before.as_ref())?.group())
    }
}

impl Ledger {
    pub fn new(groups: impl IntoIterator<Item = (Key, Stamped<Group>)>) -> Self {
        Self { groups: groups.into_iter().map(|(name, stored)| (name, (stored.clone(), stored.record))).collect() }
    }

    pub fn observe(&mut self, batch: &Batch, limits: &Limits, now: Micros) {
        for draft in batch.live_drafts() {
            if let Some((_, group)) = draft.group().and_then(|name| self.groups.get_mut(name)) {
                group.observe(draft.before.as_deref(), draft.after.as_deref(), limits, now);
            }
        }
    }

    pub fn settle(&mut self, limits: &Limits, turns: u64, now: Micros) {
        self.groups.values_mut().for_each(|(_, group)| group.settle(limits, turns, now));
    }

    /// Whether anything is left to store. A timer that has run out must be set again, even to what it was.
    pub fn is_changed(&self) -> bool {
        self.groups.iter().any(|(name, (stored, group))| name != DEFAULT_GROUP || !stored.record.stands_for(group))
    }

    pub fn write(mut self, commit: &mut Commit) {
        for (name, (stored, group)) in &mut self.groups {
            if name == DEFAULT_GROUP {
                group.running = 0;
            }
            commit.write_group(name, stored, group);
        }
    }
}

impl Group {
    /// The default group's count of running jobs and its turn are kept elsewhere.
    fn stands_for(&self, current: &Self) -> bool {
        let current = Self { running: 0, served: self.served, ..current.clone() };
        *self == current || (self.is_blank() && current.is_blank())
    }
}
