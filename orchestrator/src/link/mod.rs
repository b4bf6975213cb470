//! The connection to Redis, be it one server, a Sentinel group or a Cluster.

mod connection;
mod inspect;
mod replication;
mod script;
mod topology;

use std::{convert::Infallible, sync::Arc, time::Duration};

use connection::Connection;
use parking_lot::Mutex;
use redis::{Cmd, ErrorKind, RedisError, RedisResult, Value, aio::PubSub};
use replication::Replication;
pub use script::{Call, Script};
use tokio::{
    sync::{Notify, watch},
    time::{Instant, sleep, timeout},
};
use topology::Topology;

use crate::Settings;

const PROBE_INTERVAL: Duration = Duration::from_secs(1);
const REPLICA_WAIT: Duration = Duration::from_secs(1);

pub struct Link {
    topology: Topology,
    connection: watch::Sender<Arc<Connection>>,
    /// A call has failed in a way that a new connection may cure.
    suspect: Notify,
    replication: Mutex<Replication>,
    last_complaint: Mutex<Option<Instant>>,
}

/// Whether an answer must wait until the write has reached a replica.
#[derive(Clone, Copy, PartialEq)]
pub enum Durability {
    Replicated,
    Local,
}

impl Link {
    /// Waits for Redis, and refuses one that could lose jobs.
    pub async fn open(settings: &Settings) -> anyhow::Result<Arc<Self>> {
        let topology = Topology::new(settings)?;
        let reach = async || {
            let connection = topology.connect().await?;
            RedisResult::Ok((connection.primaries("default").await?, connection))
        };
        let mut tries = 0;
        let (primaries, connection) = loop {
            match reach().await {
                Ok(reached) => break reached,
                Err(error) if !may_pass(&error) => anyhow::bail!("cannot use Redis at {topology}: {error}"),
                Err(error) if tries % 50 == 0 => tracing::warn!("Waiting for Redis at {topology}: {error}"),
                Err(_) => {}
            }
            tries += 1;
            sleep(Duration::from_millis(100)).await;
        };
        primaries.iter().try_for_each(inspect::check)?;
        topology.remember(&primaries);

        let mut replication = Replication::new(settings.wait_replicas, settings.failover_time.into());
        replication.observe(primaries.iter().map(|primary| inspect::sighting(primary, true)), Instant::now());
        let (connection, replication) = (watch::Sender::new(Arc::new(connection)), Mutex::new(replication));
        Ok(Arc::new(Self { topology, connection, suspect: Notify::new(), replication, last_complaint: None.into() }))
    }

    /// Sends `command` to the primary that holds `key` until it is answered, so it must be safe to
    /// run twice. A caller that cannot wait drops the future.
    pub async fn send(&self, key: &[u8], command: &Cmd, durability: Durability) -> Value {
        self.persist(async || self.send_once(key, command, durability).await).await
    }

    /// As `send`, for a script.
    pub async fn run(&self, call: &Call, durability: Durability) -> Value {
        self.persist(async || self.run_once(call, durability).await).await
    }

    /// As `run`, but `None` if Redis refuses the script for lack of memory.
    pub async fn run_unless_full(&self, call: &Call) -> Option<Value> {
        let attempt = async || match self.run_once(call, Durability::Replicated).await {
            Err(error) if error.code() == Some("OOM") => Ok(None),
            answer => answer.map(Some),
        };
        self.persist(attempt).await
    }

    pub async fn run_once(&self, call: &Call, durability: Durability) -> RedisResult<Value> {
        match self.send_once(call.key(), call.by_hash(), durability).await {
            Err(error) if error.code() == Some("NOSCRIPT") => {
                self.send_once(call.key(), &call.with_source(), durability).await
            }
            answer => answer,
        }
    }

    async fn send_once(&self, key: &[u8], command: &Cmd, durability: Durability) -> RedisResult<Value> {
        let (connection, replicas) = {
            // Together, or a deposed primary could be written to on its successor's terms.
            let replication = self.replication.lock();
            let replicas = if durability == Durability::Replicated { replication.required(key) } else { Some(0) };
            (self.connection.borrow().clone(), replicas)
        };
        let answer = match replicas {
            Some(0) => connection.send(key, command).await,
            Some(replicas) => send_replicated(&connection, key, command, replicas).await,
            // A `WAIT` that cannot succeed would only hold up the reads and the pulse behind it.
            None => Err((ErrorKind::Client, "the primary has too few replicas").into()),
        };
        if answer.as_ref().is_err_and(needs_new_connection) && Arc::ptr_eq(&connection, &self.connection.borrow()) {
            self.suspect.notify_one();
        }
        answer
    }

    async fn persist<T, F: Future<Output = RedisResult<T>>>(&self, attempt: impl Fn() -> F) -> T {
        let mut pause = Duration::from_millis(2);
        loop {
            let mut replaced = self.connection.subscribe();
            match attempt().await {
                Ok(answer) => return answer,
                Err(error) => self.complain(&error),
            }
            _ = timeout(pause, replaced.changed()).await;
            pause = (pause * 2).min(Duration::from_millis(250));
        }
    }

    /// Whether no write can be acknowledged, for want of replicas.
    pub fn lacks_replicas(&self) -> bool {
        self.replication.lock().is_short()
    }

    /// A connection of its own, for hints.
    pub async fn subscribe(&self, channel: &str) -> RedisResult<PubSub> {
        let connection = self.connection.borrow().clone();
        let mut subscription = self.topology.subscriber(&connection).await?;
        subscription.subscribe(channel).await?;
        Ok(subscription)
    }

    /// Follows failovers and keeps count of replicas. The redis crate does neither.
    pub async fn maintain(&self) -> Infallible {
        let mut broken = false;
        loop {
            broken = broken || timeout(PROBE_INTERVAL, self.suspect.notified()).await.is_ok();
            match self.probe(broken).await {
                Ok(()) => broken = false,
                Err(error) => {
                    self.complain(&error);
                    sleep(Duration::from_millis(100)).await;
                    broken = true;
                }
            }
        }
    }

    async fn probe(&self, reconnect: bool) -> RedisResult<()> {
        let mut connection = self.connection.borrow().clone();
        let standing = self.topology.standing(&connection).await;
        let replace = reconnect || standing.superseded;
        if replace {
            connection = Arc::new(self.topology.connect().await?);
        }
        let primaries = connection.primaries("replication").await?;
        let sightings = primaries.iter().map(|primary| inspect::sighting(primary, standing.confirmed));
        self.topology.remember(&primaries);
        let mut replication = self.replication.lock();
        replication.observe(sightings, Instant::now());
        if replace {
            self.connection.send_replace(connection);
        }
        Ok(())
    }

    /// An outage fails every call; a line now and then says enough.
    pub fn complain(&self, error: &impl std::fmt::Display) {
        let mut last = self.last_complaint.lock();
        if last.is_none_or(|last| last.elapsed() > Duration::from_secs(5)) {
            *last = Some(Instant::now());
            tracing::warn!("Redis at {} failed, trying again: {error}", self.topology);
        }
    }
}

/// `WAIT` covers its own connection's writes only, so it travels with the command.
async fn send_replicated(connection: &Connection, key: &[u8], command: &Cmd, replicas: u32) -> RedisResult<Value> {
    let mut pipeline = redis::pipe();
    pipeline.add_command(command.clone()).cmd("WAIT").arg(replicas).arg(REPLICA_WAIT.as_millis() as u64);
    let mut answers = connection.send_all(key, pipeline).await?.into_iter().map(Value::extract_error);
    match (answers.next().transpose()?, answers.next().transpose()?) {
        (Some(answer), Some(Value::Int(reached))) if reached >= replicas.into() => Ok(answer),
        _ => Err((ErrorKind::Client, "the write has not reached enough replicas").into()),
    }
}

fn needs_new_connection(error: &RedisError) -> bool {
    error.is_io_error() || error.is_unrecoverable_error() || error.code() == Some("READONLY")
}

/// Whether Redis may only be starting, as opposed to refusing us.
pub fn may_pass(error: &RedisError) -> bool {
    let is_refusal = matches!(error.code(), Some("NOAUTH" | "WRONGPASS" | "NOPERM" | "ERR"));
    !is_refusal && !matches!(error.kind(), ErrorKind::AuthenticationFailed | ErrorKind::InvalidClientConfig)
}
