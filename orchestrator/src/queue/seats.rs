//! The workers that serve a queue through this orchestrator, and the slots borrowed from them.

use std::{collections::VecDeque, sync::Arc};

use super::QueueHandle;
use crate::{
    job::record::Claim,
    store::{self, Stream},
    workers::Worker,
};

/// Small enough that a worker runs one claim's jobs while Redis makes the next.
pub const JOBS_PER_COMMIT: u32 = 256;
const _: () = assert!(JOBS_PER_COMMIT as usize <= store::MOST_ROWS, "the script claims them in one command");
const WORKERS_PER_COMMIT: usize = 16;
/// More jobs may be ready than is known.
const LEAST_WANTED: u32 = 16;

#[derive(Default)]
pub struct Seats(VecDeque<Seat>);

struct Seat {
    worker: Arc<Worker>,
    /// Slots that the worker handed over while the queue was in line for them.
    credit: u32,
    in_line: bool,
}

/// Slots set aside for one commit. Those that stay unused go back when it is dropped.
pub struct Reservation {
    pub worker: Arc<Worker>,
    pub lease: u64,
    pub unused: u32,
}

impl Seats {
    pub fn add(&mut self, worker: Arc<Worker>) {
        let earlier = self.0.iter().map(|seat| &seat.worker).filter(|it| it.stream.holder == worker.stream.holder);
        earlier.filter(|it| it.stream.generation < worker.stream.generation).for_each(|it| it.stop_accepting());
        self.0.push_back(Seat { worker, credit: 0, in_line: false });
    }

    pub fn credit(&mut self, stream: Stream, slots: u32) {
        if let Some(seat) = self.0.iter_mut().find(|seat| seat.worker.stream == stream) {
            (seat.credit, seat.in_line) = (seat.credit + slots, false);
        }
    }

    /// The worker's latest stream to this orchestrator. One that has ended counts until it is pruned.
    pub fn worker(&self, holder: u64) -> Option<&Arc<Worker>> {
        let streams = self.0.iter().map(|seat| &seat.worker).filter(|it| it.stream.holder == holder);
        streams.max_by_key(|worker| worker.stream.generation)
    }

    pub fn prune(&mut self) {
        self.0.retain(|seat| !seat.worker.is_gone());
    }

    /// Borrows slots for about `ready` jobs, from workers in turn, and gets in line where there are none.
    pub fn reserve(&mut self, ready: u64, queue: &QueueHandle) -> Vec<Reservation> {
        let ready = u32::try_from(ready).unwrap_or(u32::MAX);
        let (mut reservations, mut room, mut next_first) = (Vec::new(), JOBS_PER_COMMIT, 0);
        for (place, seat) in self.0.iter_mut().enumerate() {
            let enough = reservations.len() >= WORKERS_PER_COMMIT.min(ready as usize);
            let wanted = if enough { 0 } else { ready.max(LEAST_WANTED).min(room) };
            let taken = seat.take(wanted, queue);
            if taken > 0 {
                reservations.push(Reservation { worker: seat.worker.clone(), lease: store::stamp(), unused: taken });
                (room, next_first) = (room - taken, place + 1);
            }
        }
        self.0.rotate_left(next_first);
        reservations
    }
}

impl Seat {
    fn take(&mut self, wanted: u32, queue: &QueueHandle) -> u32 {
        let credit = std::mem::take(&mut self.credit);
        let mut taken = if self.worker.is_accepting() { credit.min(wanted) } else { 0 };
        self.worker.give_slots(credit - taken);
        if taken < wanted && !self.in_line && self.worker.is_accepting() {
            taken += self.worker.slots.take(wanted - taken, (taken == 0).then_some(queue));
            self.in_line = taken == 0;
        }
        taken
    }
}

impl Reservation {
    pub fn claim(&self) -> Claim {
        let Stream { holder, generation } = self.worker.stream;
        Claim { lease: self.lease, holder, generation, worker: self.worker.name.clone() }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.worker.give_slots(self.unused);
    }
}
