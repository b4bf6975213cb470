//! A queue summed up, in a time that does not grow with its jobs.

use std::sync::LazyLock;

use retake_proto::JobState;
use tokio::time::Instant;

use super::{
    Meta, Store,
    keys::{Shared, Table},
    parse,
};
use crate::{
    clock::{Micros, NEVER},
    link::{Durability, Script},
};

static SURVEY: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("lua/survey.lua")));

/// The script knows the first four and the last three by their place.
const SETS: [Table; 13] = [
    Table::Queued,
    Table::Running,
    Table::Ranked,
    Table::Shelf,
    Table::Turns,
    Table::GroupTimers,
    Table::Cancelling,
    Table::Waiting,
    Table::Alarms,
    Table::Outbox,
    Table::Succeeded,
    Table::Failed,
    Table::Cancelled,
];

pub struct Survey {
    pub time: Micros,
    pub meta: Meta,
    /// Each worker that holds jobs, and how many.
    pub holders: Vec<(u64, usize)>,
    ready: u64,
    sets: Vec<(u64, u64)>,
}

impl Survey {
    pub fn count(&self, state: JobState) -> u64 {
        match state {
            JobState::Ready => self.ready,
            JobState::Scheduled => Table::all_of(state).into_iter().map(|it| self.size(it)).sum::<u64>() - self.ready,
            JobState::Running => self.size(Table::Running) - self.size(Table::Cancelling),
            _ => self.size(Table::of(state)),
        }
    }

    pub fn size(&self, table: Table) -> u64 {
        self.set(table).map_or(0, |(size, _)| size)
    }

    pub fn earliest(&self, table: Table) -> Micros {
        self.set(table).filter(|&(size, _)| size > 0).map_or(NEVER, |(_, score)| score)
    }

    fn set(&self, table: Table) -> Option<(u64, u64)> {
        self.sets.get(SETS.iter().position(|&set| set == table)?).copied()
    }
}

impl Store {
    pub async fn survey(&self, queue: &str) -> Survey {
        let keys: Vec<_> =
            [Table::Callers, Table::Meta].iter().chain(&SETS).map(|&it| self.keys.table(queue, it)).collect();
        let sent = Instant::now();
        let answer = self.link.run(&SURVEY.call(&keys), Durability::Local).await;
        let (time, meta, ready, sets, holders) = parse(answer);
        self.clock.observe(sent, time);
        Survey { time, meta: Meta::decode(meta), holders, ready, sets }
    }

    /// Every queue's name, in order.
    pub async fn queues(&self) -> Vec<String> {
        let mut names: Vec<String> = self.ask("SMEMBERS", &self.keys.shared(Shared::Queues), |_| ()).await;
        names.sort();
        names
    }

    /// Must come before a queue's first write, or no sweep would find its jobs.
    pub async fn register(&self, queue: &str) {
        static REGISTER: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("lua/register.lua")));
        self.link.run(REGISTER.call(&[self.keys.shared(Shared::Queues)]).arg(queue), Durability::Replicated).await;
    }
}
