//! Reads jobs, their parts and the indexes.

use std::sync::LazyLock;

use prost::Message;

use super::{
    Store,
    keys::{self, Table},
    parse, replies,
};
use crate::{
    clock::Micros,
    job::{
        Job, JobId, Key, Part, log,
        record::{Attempt, Letter},
    },
    link::{Durability, Script},
};

static READ: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("lua/read.lua")));
static WALK: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("lua/walk.lua")));

/// Keeps one call short, and within what Lua can unpack.
const KEYS_PER_READ: usize = 1_000;

/// A score and a key, in the order of a sorted set.
pub type Place = (u64, Key);

/// A stretch of a sorted set: both bounds count, and `skip` members are passed over.
#[derive(Clone, Copy, Debug)]
pub struct Range {
    pub table: Table,
    pub from: u64,
    /// Below `from` to read backwards.
    pub to: u64,
    pub skip: usize,
}

impl Range {
    pub fn new(table: Table, from: u64, to: u64) -> Self {
        Self { table, from, to, skip: 0 }
    }
}

impl Store {
    pub async fn job(&self, id: &JobId) -> Option<Job> {
        self.jobs(&id.queue, std::slice::from_ref(&id.key)).await.pop().flatten()
    }

    /// One entry for each key.
    pub async fn jobs(&self, queue: &str, keys: &[Key]) -> Vec<Option<Job>> {
        let mut found = Vec::with_capacity(keys.len());
        for keys in keys.chunks(KEYS_PER_READ) {
            found.extend(replies::jobs(queue, &self.packed_jobs(queue, keys).await));
        }
        found
    }

    pub(super) async fn packed_jobs(&self, queue: &str, keys: &[Key]) -> Vec<u8> {
        let tables = [Table::Specs, Table::ShelvedSpecs, Table::States];
        let mut call = READ.call(&tables.map(|table| self.keys.table(queue, table)));
        keys.iter().for_each(|key| _ = call.arg(key.as_str()));
        parse(self.link.run(&call, Durability::Local).await)
    }

    /// The bytes of one of a job's blobs. `None` if it has no such blob, or no longer has.
    pub async fn content(&self, job: &Job, part: Part) -> Option<Vec<u8>> {
        let blob = job.blob(part)?;
        if !blob.is_apart() {
            return Some(blob.inline.clone());
        }
        let field = keys::part_field(&job.id.key, part);
        self.ask("HGET", &self.keys.table(&job.id.queue, Table::Parts), |it| _ = it.arg(field)).await
    }

    /// The kept attempts that have ended, oldest first.
    pub async fn history(&self, job: &Job) -> Vec<Attempt> {
        let numbers = keys::kept_attempts(job.attempt_count()).filter(|&number| number < job.ended_attempts());
        let fields: Vec<_> = numbers.clone().map(|number| keys::attempt_field(&job.id.key, number)).collect();
        let archived: Vec<Option<Attempt>> = self.records(&self.keys.table(&job.id.queue, Table::Parts), &fields).await;
        // The ring may have moved on since the job was read.
        let current = archived.into_iter().zip(numbers).filter_map(|(it, number)| it.filter(|it| it.number == number));
        current.chain(job.state.last.clone()).collect()
    }

    /// The kept part of a job's log stream.
    pub async fn log(&self, job: &Job) -> Vec<u8> {
        let [older, newer] =
            log::segments(job.state.log_length).map(|it| self.keys.log(&job.id.queue, &job.id.key, it));
        let (older, newer): (Vec<u8>, Vec<u8>) =
            tokio::join!(self.ask("GET", &older, |_| ()), self.ask("GET", &newer, |_| ()));
        [&older[..], &newer, &job.state.log_tail].concat()
    }

    /// Up to `limit` members with their scores.
    pub async fn range(&self, queue: &str, range: Range, limit: usize) -> Vec<(Key, Micros)> {
        let arguments = |command: &mut redis::Cmd| {
            command.arg(range.from).arg(range.to).arg("BYSCORE").arg((range.to < range.from).then_some("REV"));
            command.arg("LIMIT").arg(range.skip).arg(limit).arg("WITHSCORES");
        };
        let members: Vec<(String, f64)> = self.ask("ZRANGE", &self.keys.table(queue, range.table), arguments).await;
        members.into_iter().map(|(key, score)| (key.into(), score as u64)).collect()
    }

    /// The `limit` members of all the `tables` together that follow `place`, as far as the score `to`, be it lower.
    pub async fn walk(&self, queue: &str, tables: &[Table], place: &Place, to: u64, limit: usize) -> Vec<Place> {
        let mut call = WALK.call(&tables.iter().map(|&table| self.keys.table(queue, table)).collect::<Vec<_>>());
        call.arg(place.0).arg(place.1.as_str()).arg(to).arg(limit);
        let members: Vec<(String, f64)> = parse(self.link.run(&call, Durability::Local).await);
        let mut places: Vec<Place> = members.into_iter().map(|(key, score)| (score as u64, key.into())).collect();
        places.sort();
        if to < place.0 {
            places.reverse();
        }
        places.truncate(limit);
        places
    }

    /// Up to `limit` letters that nobody has seen through by `now`.
    pub async fn overdue_letters(&self, queue: &str, now: Micros, limit: usize) -> Vec<(u64, Letter)> {
        let overdue = self.range(queue, Range::new(Table::Outbox, 0, now), limit).await;
        let numbers: Vec<u64> = overdue.iter().filter_map(|(number, _)| number.parse().ok()).collect();
        let letters = self.records(&self.keys.table(queue, Table::Letters), &numbers).await;
        numbers.into_iter().zip(letters).map(|(number, letter)| (number, letter.unwrap_or_default())).collect()
    }

    pub(super) async fn records<M, F>(&self, hash: &str, fields: &[F]) -> Vec<Option<M>>
    where
        M: Message + Default,
        F: redis::ToRedisArgs + Sync,
    {
        if fields.is_empty() {
            return Vec::new();
        }
        let values = self.ask("HMGET", hash, |it| _ = it.arg(fields)).await;
        replies::strings(values).map(|value| M::decode(&*value?).ok()).collect()
    }
}
