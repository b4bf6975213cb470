//! Each queue has one runner in each orchestrator, which makes all of that process's writes to it.
//!
//! What arrives while a commit is in flight goes out together in the next. Nothing waits on a timer
//! to fill a batch.

mod batch;
mod commit;
mod head;
mod holdings;
mod request;
mod seats;
mod sweep;

use std::{collections::VecDeque, sync::Arc};

pub use batch::Batch;
use foldhash::HashSet;
use head::Head;
use holdings::Holdings;
pub use request::{Action, Answer, Applied, Message, NewJob, QueueHandle, Reply, Request, Share};
use retake_proto::QueueSettings;
use seats::Seats;
pub use sweep::DEFAULT_RETENTION;
use sweep::Schedule;
use tokio::{sync::mpsc, time::sleep_until};

use crate::{clock::Micros, job::Key, replica::Replica, rules::Event, store::Hint};

pub struct Runner {
    replica: Arc<Replica>,
    name: Key,
    observer: crate::observe::Observer,
    handle: QueueHandle,
    inbox: mpsc::UnboundedReceiver<Message>,
    /// The runner's own requests, and those to try again. They go first, and a sweep waits for them.
    chores: VecDeque<Request>,
    backlog: VecDeque<Request>,
    seats: Seats,
    holdings: Holdings,
    head: Head,
    schedule: Schedule,
    settings: QueueSettings,
    /// Letters that this process is delivering, and those that it has delivered and Redis still keeps.
    delivering: HashSet<u64>,
    delivered: Vec<u64>,
    sequence: Micros,
}

impl Runner {
    pub fn start(replica: &Arc<Replica>, name: &str) -> QueueHandle {
        let (sender, inbox) = mpsc::unbounded_channel();
        let handle = QueueHandle(sender);
        let runner = Self {
            replica: replica.clone(),
            name: name.into(),
            observer: replica.telemetry.observer(name),
            handle: handle.clone(),
            inbox,
            chores: VecDeque::new(),
            backlog: VecDeque::new(),
            seats: Seats::default(),
            holdings: Holdings::default(),
            head: Head::new(&replica.halt),
            schedule: Schedule::default(),
            settings: QueueSettings::default(),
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
            for _ in 0..self.inbox.len() {
                if let Ok(message) = self.inbox.try_recv() {
                    self.receive(message).await;
                }
            }
            if self.chores.is_empty() && self.schedule.next() <= clock.now() && !replica.halt.is_cancelled() {
                self.sweep().await;
            }
            let now = clock.now();
            if self.commit_next_batch(now).await {
                continue;
            }
            tokio::select! {
                biased;
                Some(message) = self.inbox.recv() => self.receive(message).await,
                () = replica.halt.cancelled() => return,
                () = self.head.wait(clock, now) => {}
                () = sleep_until(clock.instant(self.schedule.next())) => {}
            }
        }
    }

    async fn receive(&mut self, message: Message) {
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
        for key in hint.changed {
            self.head.terminate(&key);
            if self.holdings.holds(&key) {
                self.holdings.take_cached(&key);
                self.chores.push_back(Request::new(key, Event::Tick, Reply::Nobody));
            }
        }
        self.head.learn(&hint.next_key, hint.next_due, now);
        self.schedule.note_activity(now);
        if hint.reconfigured {
            self.schedule.audit_by(0);
        }
    }
}
