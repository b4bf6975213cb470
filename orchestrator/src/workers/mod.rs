//! Workers, as the orchestrator that holds their stream sees them.

mod assignment;
mod inbound;
mod outbound;
mod report;
mod roster;
mod session;
mod slots;

use std::sync::{
    Arc, OnceLock,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use foldhash::HashSet;
use retake_proto::{Receipt, Stop};
pub use roster::Roster;
pub use session::Workers;
use slots::Slots;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;
use tonic::Status;

use crate::{
    job::Job,
    queue::{Message, Share},
    store::Stream,
};

/// One stream of one worker.
pub struct Worker {
    pub stream: Stream,
    pub name: String,
    /// Any other assignment from its earlier streams never arrived.
    pub held_at_hello: HashSet<String>,
    pub slots: Slots,
    draining: AtomicBool,
    mail: mpsc::UnboundedSender<Mail>,
    dismissed: CancellationToken,
    dismissal: OnceLock<Status>,
}

/// What a runner has for a worker after one commit.
#[derive(Default)]
pub struct Mail {
    pub assignments: Vec<Arc<Job>>,
    pub stops: Vec<Stop>,
    pub receipts: Vec<Receipt>,
    /// Held until the receipts have left, so that a worker that does not read cannot keep writing.
    pub shares: Vec<Share>,
}

impl Worker {
    pub fn send(&self, mail: Mail) -> Result<(), Mail> {
        self.mail.send(mail).map_err(|unsent| unsent.0)
    }

    pub fn is_gone(&self) -> bool {
        self.mail.is_closed()
    }

    pub fn is_accepting(&self) -> bool {
        !self.is_gone() && !self.draining.load(Relaxed)
    }

    pub fn stop_accepting(&self) {
        self.draining.store(true, Relaxed);
    }

    pub fn give_slots(&self, count: u32) {
        if count > 0 {
            self.slots.give(count, |queue, granted| queue.send(Message::Slots(self.stream, granted)));
        }
    }

    /// Closes the stream and leaves the lease as it is, so that the worker has time to come back.
    fn dismiss(&self, why: &Status) {
        self.dismissal.get_or_init(|| why.clone());
        self.dismissed.cancel();
    }
}
