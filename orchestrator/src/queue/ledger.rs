//! The group records that change in one commit, beside their jobs. No I/O.

use foldhash::{HashMap, fast::RandomState};
use indexmap::{IndexMap, IndexSet};

use super::batch::{Batch, Draft};
use crate::{
    clock::Micros,
    job::{Key, record::Group},
    store::{Commit, Line, Stamped},
    turns::{Limits, Spills},
};

/// The name of the group of jobs that have none.
pub const DEFAULT_GROUP: &str = "";

/// Groups that have running jobs, as this process last wrote them. It spares a read when those jobs end.
pub type GroupCache = HashMap<Key, Stamped<Group>>;

#[derive(Default)]
pub struct Ledger {
    pub accounts: IndexMap<Key, Account, RandomState>,
}

pub struct Account {
    stored: Stamped<Group>,
    pub group: Group,
    pub spills: Spills,
}

impl Batch {
    /// The groups whose records the batch may change, each once.
    pub fn groups(&self, limits: &Limits) -> IndexSet<&str, RandomState> {
        let concerned =
            self.live_drafts().filter(|draft| limits.concern(draft.before.as_deref(), draft.after.as_deref()));
        concerned.filter_map(Draft::group).collect()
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
    pub fn add(&mut self, groups: impl IntoIterator<Item = (Key, Stamped<Group>)>) {
        let open = |(name, stored): (Key, Stamped<Group>)| {
            (name, Account { group: stored.record.clone(), stored, spills: Spills::new() })
        };
        self.accounts.extend(groups.into_iter().map(open));
    }

    pub fn observe(&mut self, batch: &Batch, limits: &Limits, now: Micros) {
        for draft in batch.live_drafts() {
            if let Some(Account { group, spills, .. }) = draft.group().and_then(|name| self.accounts.get_mut(name)) {
                group.observe(draft.before.as_deref(), draft.after.as_deref(), limits, now, spills);
            }
        }
    }

    pub fn settle(&mut self, limits: &Limits, turns: u64, now: Micros) {
        self.accounts.values_mut().for_each(|account| account.group.settle(limits, turns, now));
    }

    /// Whether anything is left to store. A timer that has run out must be set again, even to what it was.
    pub fn is_changed(&self) -> bool {
        self.accounts
            .iter()
            .any(|(name, account)| name != DEFAULT_GROUP || !account.stored.record.stands_for(&account.group))
    }

    pub fn write(&mut self, commit: &mut Commit) {
        for (name, Account { stored, group, spills }) in &mut self.accounts {
            if name == DEFAULT_GROUP {
                group.running = 0;
            }
            group.trim(spills);
            stored.stamp = commit.write_group(name, stored, group, spills);
        }
    }

    /// A group as it will be once the commit has been made.
    pub fn written(&self, name: &str) -> Option<Stamped<Group>> {
        let Account { stored, group, .. } = self.accounts.get(name)?;
        Some(if stored.stamp == 0 {
            Stamped::default()
        } else {
            Stamped { stamp: stored.stamp, record: group.clone() }
        })
    }

    /// Whether a line that was read before this commit would read otherwise after it.
    pub fn outdates(&self, line: &Line) -> bool {
        let last_turn =
            line.groups.get(line.in_line).filter(|_| line.goes_on).map_or(u64::MAX, |(_, it)| it.record.turn);
        line.groups.iter().any(|(name, _)| self.accounts.contains_key(name))
            || self.accounts.values().any(|account| (1..=last_turn).contains(&account.group.turn))
    }

    /// Once the commit has been made.
    pub fn remember(self, cache: &mut GroupCache) {
        for (name, Account { stored, group, .. }) in self.accounts {
            if group.running > 0 {
                cache.insert(name, Stamped { stamp: stored.stamp, record: group });
            } else {
                cache.remove(&name);
            }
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
