//! Deals a round's starts out to groups.

use std::{cmp::Reverse, collections::BinaryHeap};

use super::Limits;
use crate::{clock::Micros, job::record::Group};

/// One start: a place among the groups, and the priority of the lane to take it from.
pub type Turn = (usize, i32);

/// The next `room` starts, in order: higher priorities first, and groups in turns within one.
/// A lane's count includes jobs that are not due yet, so some turns may come to nothing.
pub fn plan(groups: &[&Group], limits: &Limits, room: u32, now: Micros) -> Vec<Turn> {
    let mut hands: Vec<_> = groups.iter().map(|group| Hand::new(group, limits, now)).collect();
    let mut last_turn = groups.iter().map(|group| group.served).max().unwrap_or(0);
    let place_in_line = |index: usize, hand: &Hand, served| Some((hand.priority()?, Reverse((served, index))));
    let mut line: BinaryHeap<_> =
        hands.iter().enumerate().filter_map(|(index, hand)| place_in_line(index, hand, groups[index].served)).collect();

    let mut turns = Vec::new();
    while turns.len() < room as usize
        && let Some((priority, Reverse((_, index)))) = line.pop()
    {
        turns.push((index, priority));
        hands[index].take();
        last_turn += 1;
        line.extend(place_in_line(index, &hands[index], last_turn));
    }
    turns
}

/// What a group has left to start in this round.
struct Hand {
    allowed: u32,
    /// Priority and jobs of each lane whose head is due, the highest last.
    lanes: Vec<(i32, u64)>,
}

impl Hand {
    fn new(group: &Group, limits: &Limits, now: Micros) -> Self {
        let due = group.lanes.iter().rev().filter(|lane| lane.head <= now);
        Self {
            allowed: limits.for_group(group, now).starts,
            lanes: due.map(|lane| (lane.priority, lane.jobs)).collect(),
        }
    }

    fn priority(&self) -> Option<i32> {
        self.lanes.last().filter(|_| self.allowed > 0).map(|&(priority, _)| priority)
    }

    fn take(&mut self) {
        self.allowed -= 1;
        self.lanes.last_mut().into_iter().for_each(|(_, jobs)| *jobs -= 1);
        self.lanes.pop_if(|(_, jobs)| *jobs == 0);
    }
}
