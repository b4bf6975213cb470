//! Which workers are alive. A lease is a worker's, not a job's, so a heartbeat costs the same at any load.

use std::sync::LazyLock;

use anyhow::ensure;
use prost::Message;
use redis::Value;
use tokio::time::Instant;

use super::{
    Store,
    keys::{FORMAT, Shared},
    parse,
};
use crate::{
    clock::{Micros, or_never},
    job::record::Worker,
    link::{Call, Durability, Script},
};

static ENROL: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("lua/enrol.lua")));
static PULSE: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("lua/pulse.lua")));

/// No pulse for this long means that Redis, or every orchestrator, was away.
const OUTAGE: Micros = 2_500_000;

/// One stream of one worker process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Stream {
    /// 48 bits, so that it is exact as a score.
    pub holder: u64,
    /// Rises with each of the worker's streams.
    pub generation: u64,
}

type PulseAnswer = (Micros, u32, usize, Micros, Vec<(u64, u64)>, Vec<Vec<u8>>);

pub struct Pulse {
    pub queues: usize,
    pub next_expiry: Micros,
    /// Streams whose worker was lost, or has opened a newer one.
    pub over: Vec<Stream>,
    pub lost: Vec<Worker>,
}

impl Store {
    /// `None` if the worker has opened a newer stream since.
    pub async fn enrol(&self, holder: u64, epoch: u32, lease: Micros, worker: &Worker) -> Option<Stream> {
        let mut call = ENROL.call(&[Shared::Leases, Shared::Streams, Shared::Workers].map(|key| self.keys.shared(key)));
        call.arg(holder).arg(epoch).arg(lease).arg(worker.encode_to_vec());
        let generation: Option<u64> = parse(self.link.run(&call, Durability::Replicated).await);
        Some(Stream { holder, generation: generation? })
    }

    /// Gives each stream's worker a lease of the length beside it. Tries once: its failure is news.
    pub async fn pulse(&self, leases: &[(Stream, Micros)], outage_grace: Micros) -> anyhow::Result<Pulse> {
        let sent = Instant::now();
        let answer = self.link.run_once(&self.pulse_call(leases, outage_grace), Durability::Local).await?;
        let (now, format, queues, expiry, over, lost): PulseAnswer = parse(answer);
        ensure!(
            format <= FORMAT,
            "the data in Redis has storage format {format}, and this Retake reads up to format {FORMAT}: upgrade it"
        );
        self.clock.observe(sent, now);
        Ok(Pulse {
            queues,
            next_expiry: or_never(expiry),
            over: over.into_iter().map(|(holder, generation)| Stream { holder, generation }).collect(),
            lost: lost.iter().filter_map(|record| Worker::decode(&**record).ok()).collect(),
        })
    }

    fn pulse_call(&self, leases: &[(Stream, Micros)], outage_grace: Micros) -> Call {
        let keys = [Shared::Meta, Shared::Leases, Shared::Streams, Shared::Workers, Shared::Queues];
        let mut call = PULSE.call(&keys.map(|key| self.keys.shared(key)));
        // No worker can reconnect while nothing is acknowledged, so that is an outage too.
        call.arg(FORMAT).arg(if self.link.lacks_replicas() { 0 } else { OUTAGE }).arg(outage_grace);
        for (stream, lease) in leases {
            call.arg(stream.holder).arg(stream.generation).arg(lease);
        }
        call
    }

    /// Those of `holders` that have no lease.
    pub async fn lost_among(&self, holders: Vec<u64>) -> Vec<u64> {
        if holders.is_empty() {
            return holders;
        }
        let leases: Vec<Value> =
            self.ask("ZMSCORE", &self.keys.shared(Shared::Leases), |it| _ = it.arg(&holders)).await;
        holders.into_iter().zip(leases).filter(|(_, lease)| *lease == Value::Nil).map(|(holder, _)| holder).collect()
    }

    /// The workers whose lease lasts beyond `time`, with their numbers.
    pub async fn workers(&self, time: Micros) -> Vec<(u64, Worker)> {
        let beyond = |command: &mut redis::Cmd| _ = command.arg(time).arg("+inf").arg("BYSCORE");
        let holders: Vec<u64> = self.ask("ZRANGE", &self.keys.shared(Shared::Leases), beyond).await;
        let records = self.records(&self.keys.shared(Shared::Workers), &holders).await;
        holders.into_iter().zip(records).filter_map(|(holder, record)| Some((holder, record?))).collect()
    }
}
