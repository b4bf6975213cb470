//! One batch for one queue: guards, then variadic commands, then claims, in a single script call.

use std::{collections::BTreeMap, sync::LazyLock, time::Duration};

use foldhash::fast::RandomState;
use indexmap::IndexSet;
use prost::Message;
use redis::Value;
use tokio::time::{Instant, sleep};

use super::{
    Store, hints,
    keys::{SEPARATOR, Table},
    parse, replies,
    section::{Section, Sent, Verb, send_command},
    throughput::Departures,
};
use crate::{
    clock::{Micros, or_never},
    job::{
        Job, Key,
        record::{Claim, State},
    },
    link::{Call, Durability, Script},
};

const SOURCE: &str = include_str!("lua/commit.lua");
static COMMIT: LazyLock<Script> = LazyLock::new(|| Script::new(SOURCE));
static COMMIT_NEEDING_ROOM: LazyLock<Script> = LazyLock::new(|| Script::needing_room(SOURCE));

const REPLAY: &str = "replay";

/// The script knows these by their place.
const FIXED_TABLES: [Table; 7] =
    [Table::Callers, Table::Queued, Table::Running, Table::Specs, Table::States, Table::Turns, Table::GroupTimers];

#[derive(Default)]
pub struct Commit {
    /// Stamps every state that this commit writes.
    pub(super) revision: u64,
    /// Must rise with each commit that this process makes to the queue.
    pub sequence: Micros,
    /// New work, which a full Redis refuses.
    pub(super) needs_room: bool,
    /// The queue's settings change.
    pub(super) reconfigures: bool,
    /// If this commit conflicts, other orchestrators wait for the next one.
    pub insists: bool,
    sections: Vec<Section>,
    counts: BTreeMap<&'static str, i64>,
    pub(super) departures: Departures,
    /// Command, job key, segment and argument, in order.
    pub(super) log_commands: Vec<(&'static str, Key, u8, Option<Vec<u8>>)>,
    changed: Vec<u8>,
    /// Set if the claims get only the jobs that are chosen.
    claim_time: Option<Micros>,
    claims: Vec<(u32, u64, Vec<u8>)>,
}

pub enum Verdict {
    Done(Committed),
    /// Nothing was written, because these jobs, or else a group or the queue itself, are not as the guards expect.
    /// It names no job either if an earlier copy was refused.
    Conflict(Vec<Key>),
    /// Nothing was written, because Redis is full, or a later commit has taken this one's place.
    Full,
}

pub struct Committed {
    pub outlook: Outlook,
    /// When a round of turns has something to do.
    pub groups_due: Micros,
    pub claimed: Vec<Job>,
}

/// The head of a queue.
#[derive(Clone, Debug)]
pub struct Outlook {
    pub ready: u64,
    pub next_due: Micros,
    pub next_key: Key,
}

impl Commit {
    pub fn new(revision: u64) -> Self {
        Self { revision, ..Self::default() }
    }

    /// Gives up to `most` due jobs to a worker. Workers get even shares.
    pub fn claim(&mut self, most: u32, claim: Claim) {
        let holder = claim.holder;
        // `claim_time` is encoded last, so the script puts its own time in place of this one.
        let mut suffix = State { claim: Some(claim), claim_time: 1, ..State::default() }.encode_to_vec();
        suffix.truncate(suffix.len() - size_of::<u64>());
        self.claims.push((most, holder, suffix));
    }

    /// The claims get these jobs, which leave the given index, at `time`. The commit's guards must vouch for them.
    pub fn choose<'a>(&mut self, jobs: impl Iterator<Item = (Table, &'a str)>, time: Micros) {
        for (index, key) in jobs {
            self.section(Verb::Zrem, index).push(key.as_bytes());
            self.section(Verb::Choose, Table::States).push(key.as_bytes());
        }
        self.claim_time = Some(time);
    }

    /// In the order in which the script gets them.
    fn tables(&self) -> IndexSet<Table, RandomState> {
        let tables = FIXED_TABLES.into_iter().chain(self.sections.iter().map(|section| section.table));
        tables.chain([Table::Meta]).chain(self.departures.table()).collect()
    }

    pub(super) fn guard(&mut self, table: Table, field: &[u8], stamp: u64) {
        self.section(Verb::Guard, table).push_guard(field, stamp);
    }

    /// Adds to one of the counts in `Table::Meta`.
    pub(super) fn count(&mut self, field: &'static str, change: i64) {
        *self.counts.entry(field).or_default() += change;
    }

    pub(super) fn announce(&mut self, key: &str) {
        self.changed.extend(key.as_bytes());
        self.changed.push(SEPARATOR);
    }

    pub(super) fn section(&mut self, verb: Verb, table: Table) -> &mut Section {
        let has_room = |it: &Section| it.verb == verb && it.table == table && it.has_room();
        let index = self.sections.iter().position(has_room).unwrap_or_else(|| {
            self.sections.push(Section::new(verb, table));
            self.sections.len() - 1
        });
        &mut self.sections[index]
    }
}

impl Store {
    /// Sends a commit until it is answered.
    pub async fn commit(&self, queue: &str, commit: &Commit) -> Verdict {
        loop {
            let sent = Instant::now();
            let call = self.commit_call(queue, commit, if commit.insists { "insist" } else { "" });
            let answer = match self.link.run_unless_full(&call).await {
                Some(answer) => answer,
                // An earlier try, whose answer was lost, may be what filled Redis.
                None => self.link.run(&self.commit_call(queue, commit, REPLAY), Durability::Replicated).await,
            };
            match self.verdict(queue, commit, sent, answer) {
                Some(verdict) => return verdict,
                None => sleep(Duration::from_millis(1)).await,
            }
        }
    }

    /// Sends a commit once, to run only if the one of sequence `earlier` has. Without a verdict it may have run or not.
    pub async fn commit_behind(&self, queue: &str, commit: &Commit, earlier: Micros) -> Option<Verdict> {
        let (sent, call) = (Instant::now(), self.commit_call(queue, commit, &format!("behind{earlier:016}")));
        let answer = self.link.run_once(&call, Durability::Replicated).await.ok()?;
        self.verdict(queue, commit, sent, answer)
    }

    /// `None` if it is not this commit's turn.
    fn verdict(&self, queue: &str, commit: &Commit, sent: Instant, answer: Value) -> Option<Verdict> {
        let mut fields = answer.into_sequence().unwrap_or_default().into_iter();
        let mut next = || fields.next().unwrap_or(Value::Nil);
        self.clock.observe(sent, parse(next()));
        Some(match parse::<String>(next()).as_str() {
            "wait" => return None,
            "conflict" => {
                let (conflicts, tables) = (next().into_sequence().unwrap_or_default(), commit.tables());
                let is_job = |&(table, _): &(usize, String)| {
                    matches!(tables[table - 1], Table::Specs | Table::ShelvedSpecs | Table::States | Table::Tickets)
                };
                Verdict::Conflict(conflicts.into_iter().map(parse).filter(is_job).map(|(_, key)| key.into()).collect())
            }
            "done" => {
                let (ready, due, key, groups_due): (u64, Micros, String, Micros) = parse(next());
                let outlook = Outlook { ready, next_due: or_never(due), next_key: key.into() };
                let claimed = replies::jobs(queue, &parse::<Vec<u8>>(next())).into_iter().flatten().collect();
                Verdict::Done(Committed { outlook, groups_due: or_never(groups_due), claimed })
            }
            _ => Verdict::Full,
        })
    }

    fn commit_call(&self, queue: &str, commit: &Commit, mode: &str) -> Call {
        let script = if commit.needs_room && mode != REPLAY { &COMMIT_NEEDING_ROOM } else { &COMMIT };
        let tables = commit.tables();
        let logs = commit.log_commands.iter().map(|(_, key, segment, _)| self.keys.log(queue, key, *segment));
        let keys: Vec<_> = tables.iter().map(|&table| self.keys.table(queue, table)).chain(logs).collect();
        let number = |table| tables.get_index_of(&table).map_or(0, |index| index + 1);

        let mut call = script.call(&keys);
        call.arg(self.origin).arg(format!("{:016}", commit.sequence)).arg(mode);
        call.arg(self.keys.hints()).arg(hints::header(self.origin, commit.reconfigures, queue)).arg(&commit.changed);
        call.arg(&commit.revision.to_le_bytes());
        call.arg(commit.claim_time.map(u64::to_le_bytes).as_ref().map_or(&[][..], |time| time));
        let mut sections: Vec<_> = commit.sections.iter().collect();
        sections.sort_by_key(|section| section.verb);
        let (writes, chosen) = sections.split_at(sections.partition_point(|section| section.verb < Verb::Choose));
        let mut sent = Sent::default();
        writes.iter().for_each(|section| section.send(&mut call, number(section.table), &mut sent));
        for (index, (name, _, _, argument)) in commit.log_commands.iter().enumerate() {
            send_command(&mut call, name, tables.len() + index + 1, argument);
        }
        for (field, change) in commit.counts.iter().filter(|(_, change)| **change != 0) {
            send_command(&mut call, "HINCRBY", number(Table::Meta), (field, change));
        }
        for (field, jobs) in commit.departures.recent(self.clock.now()) {
            send_command(&mut call, "HINCRBY", number(Table::Departed), (field, jobs));
        }
        if commit.reconfigures {
            let timers = self.keys.table(queue, Table::GroupTimers);
            send_command(&mut call, "ZUNIONSTORE", number(Table::GroupTimers), (1, timers, "WEIGHTS", 0));
        }
        chosen.iter().for_each(|section| section.send(&mut call, number(section.table), &mut sent));
        for (most, holder, suffix) in &commit.claims {
            call.arg("CLAIM").arg(most).arg(holder).arg(suffix);
        }
        call
    }
}
