//! A queue summed up, in a time that does not grow with its jobs.

use std::sync::LazyLock;

use retake_proto::{JobState, QueueSettings};
use tokio::time::Instant;

use super::{
    Store,
    keys::{SETTINGS_FIELD, Shared, Table},
    parse, unstamp,
};
use crate::{
    clock::{Micros, NEVER},
    job::record::Queue,
    link::{Durability, Script},
};

static SURVEY: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("lua/survey.lua")));

const SETS: [Table; 9] = [
    Table::Queued,
    Table::Running,
    Table::Cancelling,
    Table::Waiting,
    Table::Succeeded,
    Table::Failed,
    Table::Cancelled,
    Table::Alarms,
    Table::Outbox,
];

pub struct Survey {
    pub time: Micros,
    pub settings: QueueSettings,
    /// The settings' stamp, or 0 if none were ever stored.
    pub revision: u64,
    /// Each worker that holds jobs, and how many.
    pub holders: Vec<(u64, usize)>,
    ready: u64,
    sets: Vec<(u64, u64)>,
}

impl Survey {
    pub fn count(&self, state: JobState) -> u64 {
        match state {
            JobState::Ready => self.ready,
            JobState::Scheduled => self.size(Table::Queued) - self.ready,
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
        let answer = self.link.run(SURVEY.call(&keys).arg(SETTINGS_FIELD), Durability::Local).await;
        let (time, record, ready, sets, holders): (_, Vec<u8>, _, _, _) = parse(answer);
        self.clock.observe(sent, time);
        let (revision, Queue { settings }) = unstamp(&record).unwrap_or_default();
        Survey { time, settings: settings.unwrap_or_default(), revision, holders, ready, sets }
    }

    /// Every queue's name, in order.
    pub async fn queues(&self) -> Vec<String> {
        let mut names: Vec<String> = self.ask("SMEMBERS", &self.keys.shared(Shared::Queues), |_| ()).await;
        names.sort();
        names
    }

    /// Must come before a queue's first write, or no sweep would find its jobs.
    pub async fn register(&self, queue: &str) {
        let key = self.keys.shared(Shared::Queues);
        self.link.send(key.as_bytes(), redis::cmd("SADD").arg(&key).arg(queue), Durability::Replicated).await;
    }
}
