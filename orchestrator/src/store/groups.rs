//! Groups, their lanes, and what a queue keeps about itself.

use std::{collections::HashMap, sync::LazyLock};

use redis::Value;
use retake_proto::{Hold, QueueSettings};

use super::{
    Commit, Store,
    keys::{self, Table, meta},
    parse, replies,
    section::Verb,
    unstamp,
};
use crate::{
    clock::Micros,
    job::{
        Key,
        record::{Gate, Group, Queue},
    },
    link::{Durability, Script},
    turns::{Entry, Spills},
};

static TURNS: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("lua/turns.lua")));
static LANES: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("lua/lanes.lua")));

/// A record with the stamp that it was read with, or 0 and the default if there is none.
#[derive(Clone, Debug, Default)]
pub struct Stamped<T> {
    pub stamp: u64,
    pub record: T,
}

/// A queue's `Table::Meta`.
#[derive(Default)]
pub struct Meta {
    pub settings: Stamped<QueueSettings>,
    pub gate: Stamped<Gate>,
    counts: HashMap<String, Vec<u8>>,
}

/// What a round of turns starts from.
pub struct Line {
    pub time: Micros,
    pub meta: Meta,
    pub running: u32,
    /// Of the jobs with neither group nor priority: how many are ready, when the first is due, and whether there is any,
    /// be it on the shelf.
    pub plain: (u64, Micros, bool),
    pub next_timer: Micros,
    /// The default group, then `in_line` groups in their order, then those whose timer has run out.
    pub groups: Vec<(Key, Stamped<Group>)>,
    pub in_line: usize,
    /// There are more in line.
    pub goes_on: bool,
}

impl<T: prost::Message + Default> Stamped<T> {
    fn decode(value: Option<impl AsRef<[u8]>>) -> Self {
        let (stamp, record) = value.and_then(|value| unstamp(value.as_ref())).unwrap_or_default();
        Self { stamp, record }
    }
}

impl Line {
    /// As if no more than `room` groups in line had been asked for.
    pub fn cut_to(mut self, room: usize) -> Self {
        if self.in_line > room {
            self.groups.drain(1 + room..=self.in_line);
            (self.in_line, self.goes_on) = (room, true);
        }
        self
    }
}

impl Meta {
    pub(super) fn decode(mut fields: HashMap<String, Vec<u8>>) -> Self {
        let Stamped { stamp, record: Queue { settings } } = Stamped::decode(fields.remove(meta::SETTINGS));
        let settings = Stamped { stamp, record: settings.unwrap_or_default() };
        Self { settings, gate: Stamped::decode(fields.remove(meta::GATE)), counts: fields }
    }

    /// Of `running` jobs in all, those without a group. Redis claims them without touching any record.
    pub fn ungrouped(&self, running: u32) -> u32 {
        running.saturating_sub(self.count(meta::GROUPED) as u32)
    }

    pub fn held_groups(&self, hold: Hold) -> u64 {
        self.count(hold.as_str_name())
    }

    fn count(&self, field: &str) -> u64 {
        self.counts.get(field).and_then(|digits| str::from_utf8(digits).ok()?.parse().ok()).unwrap_or(0)
    }
}

impl Store {
    pub async fn meta(&self, queue: &str) -> Meta {
        Meta::decode(self.ask("HGETALL", &self.keys.table(queue, Table::Meta), |_| ()).await)
    }

    pub async fn groups(&self, queue: &str, names: &[&str]) -> Vec<Stamped<Group>> {
        let records = self.ask("HMGET", &self.keys.table(queue, Table::Groups), |it| _ = it.arg(names)).await;
        replies::strings(records).map(Stamped::decode).collect()
    }

    /// Reads no more of the line than `room`, or than `concurrency` leaves room for.
    pub async fn line(&self, queue: &str, room: u32, timers: usize, concurrency: Option<u32>) -> Line {
        let tables =
            [Table::Meta, Table::Groups, Table::Turns, Table::GroupTimers, Table::Queued, Table::Running, Table::Shelf];
        let mut call = TURNS.call(&tables.map(|table| self.keys.table(queue, table)));
        call.arg(room).arg(timers).arg(concurrency.unwrap_or(0));
        let (time, meta, running, plain, next_timer, (in_line, goes_on), packed): (_, _, _, _, _, _, Vec<u8>) =
            parse(self.link.run(&call, Durability::Local).await);
        let [names, records] = replies::unpack(&packed);
        let names = names.into_iter().map(|name| Key::from_utf8(name.unwrap_or_default()).unwrap_or_default());
        let groups = names.zip(records.into_iter().map(Stamped::decode)).collect();
        Line { time, meta: Meta::decode(meta), running, plain, next_timer, groups, in_line, goes_on }
    }

    /// The first spilled entries of each lane, given by group, priority and count.
    pub async fn spilled(&self, queue: &str, lanes: &[(&str, i32, usize)]) -> Vec<Vec<Entry>> {
        if lanes.is_empty() {
            return Vec::new();
        }
        let mut call = LANES.call(&[self.keys.table(queue, Table::Lanes)]);
        for &(group, priority, count) in lanes {
            call.arg(keys::lane_prefix(group, priority)).arg(count);
        }
        let found: Vec<Value> = self.link.run(&call, Durability::Local).await.into_sequence().unwrap_or_default();
        found.into_iter().map(|members| replies::strings(members).flatten().collect()).collect()
    }
}

impl Commit {
    pub fn expect_settings(&mut self, stamp: u64) {
        self.guard(Table::Meta, meta::SETTINGS.as_bytes(), stamp);
    }

    /// Every group that is held gets a look under the new settings.
    pub fn configure(&mut self, settings: &Stamped<QueueSettings>) {
        self.reconfigures = true;
        self.replace(meta::SETTINGS, settings.stamp, &Queue { settings: Some(settings.record) });
    }

    /// Only one round of turns can follow from one reading of the gate, whichever orchestrator makes it.
    /// Returns the stamp that it will have.
    pub fn write_gate(&mut self, gate: &Stamped<Gate>) -> u64 {
        self.replace(meta::GATE, gate.stamp, &gate.record);
        self.revision
    }

    fn replace(&mut self, field: &str, stamp: u64, record: &impl prost::Message) {
        let revision = self.revision;
        self.guard(Table::Meta, field.as_bytes(), stamp);
        self.section(Verb::Hset, Table::Meta).push(field.as_bytes()).push_stamped(revision, record);
    }

    /// An entry may have gone in and out again, and only the sum of its moves counts.
    fn write_spills(&mut self, group: &str, spills: &mut Spills) {
        spills.sort_unstable();
        for moves in spills.chunk_by(|one, other| (one.0, &one.1) == (other.0, &other.1)) {
            let member = [&keys::lane_prefix(group, moves[0].0), &moves[0].1[..]].concat();
            match moves.iter().map(|&(.., change)| change).sum::<i8>() {
                0 => {}
                1.. => _ = self.section(Verb::Zadd, Table::Lanes).push(b"0").push(&member),
                _ => _ = self.section(Verb::Zrem, Table::Lanes).push(&member),
            }
        }
    }

    /// Returns the stamp that the record will have.
    pub fn write_group(&mut self, name: &str, before: &Stamped<Group>, after: &Group, spills: &mut Spills) -> u64 {
        self.write_spills(name, spills);
        let (name, revision, old) = (name.as_bytes(), self.revision, &before.record);
        self.guard(Table::Groups, name, before.stamp);
        // Its stamp vouches for its spilled entries too.
        let is_rewritten = !after.is_blank() && (after != old || !spills.is_empty());
        if is_rewritten {
            self.section(Verb::Hset, Table::Groups).push(name).push_stamped(revision, after);
        } else if after.is_blank() && before.stamp != 0 {
            self.section(Verb::Hdel, Table::Groups).push(name);
        }
        // A change of settings resets timers behind the records' backs, so a timer is always written.
        let scores = [
            (Table::Turns, old.turn, after.turn, old.turn != after.turn),
            (Table::GroupTimers, old.timer, after.timer, true),
        ];
        for (table, old, new, _) in scores.into_iter().filter(|&(.., differs)| differs) {
            if new != 0 {
                self.section(Verb::Zadd, table).push_number(new).push(name);
            } else if old != 0 {
                self.section(Verb::Zrem, table).push(name);
            }
        }
        self.count(meta::GROUPED, i64::from(after.running) - i64::from(old.running));
        for (hold, change) in
            [(old.hold(), -1), (after.hold(), 1)].into_iter().filter(|&(hold, _)| hold != Hold::Unspecified)
        {
            self.count(hold.as_str_name(), change);
        }
        match after.is_blank() {
            true => 0,
            false if is_rewritten => revision,
            false => before.stamp,
        }
    }
}
