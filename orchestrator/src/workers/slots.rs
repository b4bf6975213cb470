//! A worker's free slots, which the queues that it serves take in turns.

use std::collections::VecDeque;

use parking_lot::Mutex;

use crate::queue::QueueHandle;

pub struct Slots<Queue = QueueHandle>(Mutex<Pool<Queue>>);

struct Pool<Queue> {
    /// Below zero while a worker holds more than it now offers.
    free: i64,
    line: VecDeque<(Queue, u32)>,
}

impl<Queue: Clone> Slots<Queue> {
    pub fn new(slots: u32, held: usize) -> Self {
        Self(Mutex::new(Pool { free: i64::from(slots) - held as i64, line: VecDeque::new() }))
    }

    /// Takes up to `wanted`. If there is none, `waiter` gets in line.
    pub fn take(&self, wanted: u32, waiter: Option<&Queue>) -> u32 {
        let mut pool = self.0.lock();
        let taken = pool.take(wanted);
        pool.line.extend(waiter.filter(|_| taken == 0).map(|queue| (queue.clone(), wanted)));
        taken
    }

    /// Freed slots go to the queues in line first, so that a busy queue cannot starve another.
    pub fn give(&self, count: u32, mut grant: impl FnMut(Queue, u32)) {
        let mut pool = self.0.lock();
        pool.free += i64::from(count);
        while pool.free > 0
            && let Some((queue, wanted)) = pool.line.pop_front()
        {
            grant(queue, pool.take(wanted));
        }
    }
}

impl<Queue> Pool<Queue> {
    fn take(&mut self, wanted: u32) -> u32 {
        let taken = self.free.clamp(0, wanted.into());
        self.free -= taken;
        taken as u32
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn freed_slots_go_to_queues_in_the_order_in_which_they_asked() {
        let slots = Slots::new(3, 0);
        assert_eq!(slots.take(9, Some(&"busy")), 3);
        assert_eq!((slots.take(1, Some(&"quiet")), slots.take(9, Some(&"busy"))), (0, 0));
        let mut grants = Vec::new();
        slots.give(3, |queue, count| grants.push((queue, count)));
        assert_eq!(grants, [("quiet", 1), ("busy", 2)]);
    }

    #[test]
    fn a_worker_that_holds_more_than_it_offers_gets_nothing_until_it_is_under() {
        let slots = Slots::<()>::new(1, 3);
        slots.give(2, |_, _| unreachable!());
        assert_eq!(slots.take(1, None), 0);
        slots.give(1, |_, _| unreachable!());
        assert_eq!(slots.take(5, None), 1);
    }
}
