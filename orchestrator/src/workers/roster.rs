//! The streams whose leases this orchestrator keeps, and which queues have a worker anywhere.

use std::{sync::Arc, time::Duration};

use foldhash::{HashMap, HashSet};
use parking_lot::Mutex;
use tokio::{sync::Notify, time::Instant};
use tonic::Status;

use super::Worker;
use crate::{
    clock::{Micros, micros},
    job::record,
    replica::Replica,
    store::Stream,
};

const SERVED_CACHE_TIME: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Roster {
    streams: Mutex<HashMap<Stream, Presence>>,
    departed: Notify,
    served: Mutex<Option<(Instant, HashSet<String>)>>,
    reading_served: tokio::sync::Mutex<()>,
}

enum Presence {
    Connected(Arc<Worker>),
    /// The stream has broken, and Redis has not been told yet.
    LostAt(Instant),
}

/// What one pulse tells Redis.
pub struct Leases {
    pub lengths: Vec<(Stream, Micros)>,
    last: Vec<Stream>,
}

impl Roster {
    pub(super) fn join(&self, worker: &Arc<Worker>) {
        self.streams.lock().insert(worker.stream, Presence::Connected(worker.clone()));
        *self.served.lock() = None;
    }

    /// With a `grace`, the worker is lost after it. Without one its lease runs its course.
    pub(super) fn leave(&self, stream: Stream, grace: Option<Duration>) {
        match grace {
            Some(grace) => _ = self.streams.lock().insert(stream, Presence::LostAt(Instant::now() + grace)),
            None => _ = self.streams.lock().remove(&stream),
        }
        self.departed.notify_one();
    }

    pub async fn departure(&self) {
        self.departed.notified().await;
    }

    pub fn leases(&self, lease: Duration) -> Leases {
        let mut leases = Leases { lengths: Vec::new(), last: Vec::new() };
        for (&stream, presence) in self.streams.lock().iter() {
            let length = match presence {
                Presence::Connected(_) => lease,
                Presence::LostAt(time) => {
                    leases.last.push(stream);
                    time.saturating_duration_since(Instant::now())
                }
            };
            leases.lengths.push((stream, micros(length)));
        }
        leases
    }

    /// Redis has taken `leases`, and says that the streams in `over` hold none.
    pub fn settle(&self, leases: &Leases, over: &[Stream]) {
        let mut streams = self.streams.lock();
        leases.last.iter().for_each(|stream| _ = streams.remove(stream));
        for stream in over {
            if let Some(Presence::Connected(worker)) = streams.get(stream) {
                worker.dismiss(&Status::aborted("this stream was superseded, or its worker was taken for lost"));
            }
        }
    }

    pub fn dismiss_all(&self, why: &Status) {
        for presence in self.streams.lock().values() {
            if let Presence::Connected(worker) = presence {
                worker.dismiss(why);
            }
        }
    }

    fn known_as_served(&self, queue: &str) -> Option<bool> {
        let served = self.served.lock();
        served.as_ref().filter(|(read, _)| read.elapsed() < SERVED_CACHE_TIME).map(|(_, queues)| queues.contains(queue))
    }
}

impl Replica {
    /// The workers that some orchestrator has renewed lately, with their numbers.
    pub async fn connected_workers(&self) -> Vec<(u64, record::Worker)> {
        self.store.workers(self.store.clock.now() + micros(self.settings.lease) / 2).await
    }

    /// Whether any worker serves `queue`, as of at most a second ago.
    pub async fn is_served(&self, queue: &str) -> bool {
        if let Some(known) = self.roster.known_as_served(queue) {
            return known;
        }
        let _one_reader = self.roster.reading_served.lock().await;
        if self.roster.known_as_served(queue).is_none() {
            let queues = Box::pin(self.connected_workers()).await.into_iter().flat_map(|(_, worker)| worker.queues);
            *self.roster.served.lock() = Some((Instant::now(), queues.collect()));
        }
        self.roster.known_as_served(queue).unwrap_or(true)
    }
}
