//! Each queue has one runner in each orchestrator, which makes all of that process's writes to it.
//!
//! What arrives while a commit is in flight goes out together in the next. Nothing waits on a timer
//! to fill a batch.

mod batch;
mod conclude;
mod flight;
mod gather;
mod head;
mod holdings;
mod ledger;
mod pending;
mod request;
mod round;
mod seats;
mod settings;
mod sweep;
mod tickets;

use std::{collections::VecDeque, sync::Arc};

pub use batch::Batch;
use flight::{Flight, MOST_FLIGHTS};
use foldhash::HashSet;
use head::Head;
use holdings::Holdings;
use ledger::GroupCache;
pub use request::{Action, Answer, Applied, Message, NewJob, QueueHandle, Reply, Request, Share};
use retake_proto::QueueSettings;
use seats::Seats;
pub use sweep::DEFAULT_RETENTION;
use sweep::Schedule;
use tokio::{sync::mpsc, time::sleep_until};

use crate::{
    clock::{Micros, NEVER},
    job::{Key, record::Gate},
    replica::Replica,
    rules::Event,
    store::{Hint, Line, Stamped},
    turns::Limits,
};

pub struct Runner {
    replica: Arc<Replica>,
    name: Key,
    observer: crate::observe::Observer,
    handle: QueueHandle,
    inbox: mpsc::UnboundedReceiver<Message>,
    /// The runner's own requests, and those to try again. They go first.
    chores: VecDeque<Request>,
    backlog: VecDeque<Request>,
    /// Oldest first.
    flights: VecDeque<Flight>,
    /// The latest flight was no round, so a round goes next.
    had_batch: bool,
    /// As read right after the flight that landed last, if that was a round. Not kept through a wait for work.
    line: Option<Line>,
    seats: Seats,
    holdings: Holdings,
    head: Head,
    schedule: Schedule,
    settings: Stamped<QueueSettings>,
    limits: Limits,
    /// When a round of turns may have something to do.
    next_round: Micros,
    /// As the latest round left them.
    gate: Gate,
    groups: GroupCache,
    expected_starts: u32,
    /// Commits in a row that have lost a race.
    conflicts: u32,
    /// Letters that this process is delivering, and those that it has delivered and Redis still keeps.
    delivering: HashSet<u64>,
    delivered: Vec<u64>,
    sequence: Micros,
}

impl Runner {
    pub fn start(replica: &Arc<Replica>, name: &str) -> QueueHandle {
        let (sender, inbox) = mpsc::unbounded_channel();
        let handle = QueueHandle { inbox: sender, submits: Arc::default(), is_restricted: Arc::new(true.into()) };
        let runner = Self {
            replica: replica.clone(),
            name: name.into(),
            observer: replica.telemetry.observer(name),
            handle: handle.clone(),
            inbox,
            chores: VecDeque::new(),
            backlog: VecDeque::new(),
            flights: VecDeque::new(),
            had_batch: false,
            line: None,
            seats: Seats::default(),
            holdings: Holdings::default(),
            head: Head::new(&replica.halt),
            schedule: Schedule::default(),
            settings: Stamped::default(),
            limits: Limits::default(),
            next_round: NEVER,
            gate: Gate::default(),
            groups: GroupCache::default(),
            expected_starts: 0,
            conflicts: 0,
            delivering: HashSet::default(),
            delivered: Vec::new(),
            sequence: 0,
        };
        replica.runners.spawn(runner.run());
        handle
    }

    async fn run(mut self) {
        let replica = self.replica.clone();
        let clock = &replica.store.clock;
        replica.store.register(&self.name).await;
        loop {
            // None must follow one that Redis has already sent back.
            while self.flights.len() == MOST_FLIGHTS || self.flights.front().is_some_and(|it| it.verdict.has_arrived())
            {
                self.land().await;
            }
            for _ in 0..self.inbox.len() {
                if let Ok(message) = self.inbox.try_recv() {
                    self.receive(message).await;
                }
            }
            if self.schedule.next() <= clock.now() && self.may_sweep() {
                // A sweep compares Redis with what this process knows.
                self.land_all().await;
                if self.may_sweep() {
                    self.sweep().await;
                }
            }
            let now = clock.now();
            if self.start_next(now).await {
                continue;
            }
            if let Some(flight) = self.flights.front_mut() {
                tokio::select! {
                    biased;
                    () = flight.verdict.arrival() => self.land().await,
                    Some(message) = self.inbox.recv() => self.receive(message).await,
                }
                continue;
            }
            self.line = None;
            // A round that is due already is waiting for a slot.
            let next_round = if self.next_round > now { self.next_round } else { NEVER };
            tokio::select! {
                biased;
                Some(message) = self.inbox.recv() => self.receive(message).await,
                () = replica.halt.cancelled() => return,
                () = self.head.wait(clock, now) => {}
                () = sleep_until(clock.instant(self.schedule.next().min(next_round))) => {}
            }
        }
    }

    /// A sweep waits for the chores, but not for assignments: a busy queue always has some.
    fn may_sweep(&self) -> bool {
        self.chores.iter().all(|chore| matches!(chore.reply, Reply::Assign { .. })) && !self.replica.halt.is_cancelled()
    }

    /// Batches and rounds take turns. Returns whether there was anything to do.
    async fn start_next(&mut self, now: Micros) -> bool {
        let Some(ahead) = self.flights.back() else {
            return (std::mem::take(&mut self.had_batch) && self.start_round(now).await)
                || self.start_batch(now).await
                || self.start_round(now).await;
        };
        if self.conflicts > 0 {
            false
        } else if ahead.batch().is_some() && self.next_round <= now {
            self.line.take_if(|line| ahead.ledger.outdates(line));
            self.line.is_some() && self.start_round(now).await
        } else {
            self.waiting() >= ahead.least_to_follow() && self.start_batch(now).await
        }
    }

    async fn receive(&mut self, message: Message) {
        // The others may be about jobs that a commit in flight has claimed.
        if !matches!(message, Message::Requests(_) | Message::Slots(..) | Message::Delivered { .. }) {
            self.land_all().await;
            self.line = None;
        }
        match message {
            Message::Requests(requests) => self.backlog.extend(requests),
            Message::Slots(stream, slots) => self.seats.credit(stream, slots),
            Message::Hint(hint) => self.hear(hint),
            Message::Audit => self.schedule.audit_by(0),
            Message::Register => self.replica.store.register(&self.name).await,
            Message::Delivered { letter } => self.delivered.push(letter),
            Message::Attach(worker, held) => {
                for token in held {
                    let adopt = Reply::Adopt { worker: worker.clone(), lease: token.lease };
                    self.chores.push_back(Request::new(token.job.key, Event::Tick, adopt));
                }
                self.seats.add(worker);
                self.schedule.audit_by(0);
            }
            Message::Configure(change, done) => {
                self.configure(&change).await;
                _ = done.send(());
            }
        }
    }

    fn hear(&mut self, hint: Hint) {
        let now = self.replica.store.clock.now();
        // Any of them may be out of date now.
        self.groups.clear();
        for key in hint.changed {
            self.head.terminate(&key);
            if self.holdings.holds(&key) {
                self.holdings.take_cached(&key);
                self.chores.push_back(Request::new(key, Event::Tick, Reply::Nobody));
            }
        }
        self.head.learn(&hint.next_key, hint.next_due, now);
        self.next_round = if self.limits.restrict() { 0 } else { self.next_round.min(hint.groups_due) };
        self.schedule.note_activity(now);
        if hint.reconfigured {
            self.schedule.audit_by(0);
        }
    }
}
