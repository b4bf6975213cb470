//! A worker's life: it carries messages between its pool and one stream after another, until it has drained.

use std::{pin::pin, time::Duration};

use futures_util::{StreamExt, TryFutureExt, future::OptionFuture};
use retake_client::{Endpoint, root_cause};
use retake_proto::{Hello, WorkRequest, WorkResponse};
use tokio::{
    sync::mpsc,
    task::yield_now,
    time::{Instant, MissedTickBehavior, interval, sleep_until, timeout},
};
use tonic::{Code, Status};

use crate::{
    Error,
    link::Link,
    pool::{Event, Pool},
};

const HEARTBEAT: Duration = Duration::from_secs(1);
/// After the grace: how long handlers get to obey their token, and then how long their reports get to arrive.
const WIND_DOWN: Duration = Duration::from_secs(3);
const LAST_WORDS: Duration = Duration::from_secs(1);
/// Trying again would get the same answer.
const FATAL: [Code; 3] = [Code::Unauthenticated, Code::PermissionDenied, Code::InvalidArgument];

pub(crate) struct Session {
    pool: Pool,
    endpoints: Vec<Endpoint>,
    /// Its epoch also picks the endpoint.
    hello: Hello,
    link: Link,
    /// Streams that ended since one was accepted.
    failures: u32,
    /// A message is to be sent even if there is nothing to say.
    beat: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Working,
    Draining,
    Interrupted { until: Instant },
}

impl Session {
    pub fn new(pool: Pool, endpoints: Vec<Endpoint>, hello: Hello) -> Self {
        let link = Link::open(&endpoints[0], WorkRequest { hello: Some(hello.clone()), ..WorkRequest::default() }, 0);
        Self { pool, endpoints, hello, link, failures: 0, beat: false }
    }

    /// Drains once `shutdown` completes, with a future that completes when the grace is over.
    pub async fn run(
        mut self,
        mut events: mpsc::UnboundedReceiver<Event>,
        shutdown: impl Future<Output = impl Future<Output = ()>>,
    ) -> Result<(), Error> {
        let mut shutdown = pin!(shutdown);
        let mut grace = pin!(OptionFuture::from(None));
        let mut phase = Phase::Working;
        let mut heartbeat = interval(HEARTBEAT);
        heartbeat.set_missed_tick_behavior(MissedTickBehavior::Delay);
        // One timer serves every deadline. It is only ever moved earlier, so a busy stream does not touch it.
        let mut alarm = pin!(sleep_until(self.link.deadline));

        while phase == Phase::Working || self.pool.held_count() > 0 {
            while let Ok(event) = events.try_recv() {
                self.pool.hear(event);
            }
            if self.next_deadline(phase) < alarm.deadline() {
                alarm.as_mut().reset(self.next_deadline(phase));
            }
            let due = self.link.accepted && (self.beat || self.pool.has_mail());
            tokio::select! {
                response = self.link.responses.next() => {
                    self.receive(response.unwrap_or_else(|| Err(Status::unavailable("the stream was closed"))))?;
                }
                Some(event) = events.recv() => self.pool.hear(event),
                Ok(()) = self.link.requests.reserve().map_ok(drop), if due => {
                    // This fails only on a broken stream, and the next one carries what matters again.
                    _ = self.link.requests.try_send(self.pool.take_mail());
                    self.beat = false;
                    if self.pool.has_mail() {
                        // Two messages that leave in one write would be taken as one.
                        yield_now().await;
                    }
                }
                _ = heartbeat.tick() => self.beat = true,
                () = &mut alarm => {
                    let now = Instant::now();
                    self.pool.drop_overdue(now);
                    if matches!(phase, Phase::Interrupted { until } if until <= now) {
                        tracing::warn!(jobs = self.pool.held_count(), "Leaving with reports that were not confirmed");
                        return Ok(());
                    }
                    if self.link.deadline <= now {
                        self.reconnect("the server is silent");
                    }
                    alarm.as_mut().reset(self.next_deadline(phase));
                }
                over = &mut shutdown, if phase == Phase::Working => {
                    tracing::info!(jobs = self.pool.held_count(), "Shutting down once the running jobs have ended");
                    grace.set(Some(over).into());
                    self.pool.drain();
                    (phase, self.beat) = (Phase::Draining, true);
                }
                _ = &mut grace, if phase == Phase::Draining => {
                    tracing::warn!(jobs = self.pool.held_count(), "Interrupting the jobs that are still running");
                    let deadline = Instant::now() + WIND_DOWN;
                    self.pool.interrupt(deadline);
                    phase = Phase::Interrupted { until: deadline + LAST_WORDS };
                }
            }
        }
        self.take_leave().await;
        Ok(())
    }

    fn next_deadline(&self, phase: Phase) -> Instant {
        let exit = if let Phase::Interrupted { until } = phase { Some(until) } else { None };
        [self.pool.next_overdue(), exit].into_iter().flatten().fold(self.link.deadline, Instant::min)
    }

    fn endpoint(&self) -> &Endpoint {
        &self.endpoints[(self.hello.epoch as usize - 1) % self.endpoints.len()]
    }

    fn receive(&mut self, response: Result<WorkResponse, Status>) -> Result<(), Error> {
        match response {
            Ok(response) => {
                if !self.link.accepted {
                    let (queues, slots) = (self.hello.queues.join(","), self.hello.slots);
                    tracing::info!(server = %self.endpoint().url(), %queues, slots, "Worker connected");
                    (self.failures, self.beat) = (0, self.pool.is_draining());
                }
                self.link.heard();
                self.pool.receive(response);
            }
            Err(status) if FATAL.contains(&status.code()) => {
                let (url, message) = (self.endpoint().url().into(), status.message().into());
                return Err(Error::Refused { url, code: status.code(), message });
            }
            Err(status) => self.reconnect(&root_cause(&status)),
        }
        Ok(())
    }

    fn reconnect(&mut self, cause: &str) {
        // At once, and then about twice a minute.
        if self.failures.is_multiple_of(25) {
            tracing::warn!("No connection to Retake at {}: {cause}. Trying again", self.endpoint().url());
        }
        self.failures = self.failures.saturating_add(1);
        let hello = self.next_hello();
        self.link = Link::open(self.endpoint(), hello, self.failures);
    }

    fn next_hello(&mut self) -> WorkRequest {
        self.hello.epoch += 1;
        let hello = Hello { held_tokens: self.pool.rewind(), ..self.hello.clone() };
        WorkRequest { hello: Some(hello), draining: self.pool.is_draining(), ..WorkRequest::default() }
    }

    /// An assignment may still be on its way here. A last hello that holds nothing gives it back at no cost.
    async fn take_leave(mut self) {
        let endpoint = self.endpoint().clone();
        self.link = Link::open(&endpoint, self.next_hello(), 0);
        _ = timeout(LAST_WORDS, self.link.responses.next()).await;
    }
}
