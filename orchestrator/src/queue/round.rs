//! Starts jobs where Redis cannot simply take the oldest: in a queue with limits, groups or priorities.

use std::sync::Arc;

use indexmap::IndexMap;

use super::{
    Reply, Request, Runner,
    batch::Batch,
    ledger::{DEFAULT_GROUP, Ledger},
    seats::Reservation,
};
use crate::{
    clock::Micros,
    job::Key,
    rules::Event,
    store::{Line, Range, Verdict, keys::Table},
    turns::{self, FOREVER},
};

const TIMERS_PER_ROUND: usize = 512;
const LEAST_EXPECTED: u32 = 16;
/// The default group is first in a round's ledger. Its lane of priority 0 is `Table::Queued`.
const PLAIN_LANE: (usize, i32) = (0, 0);

impl Runner {
    /// Whether jobs start in rounds just now, and not by Redis's own claim.
    pub(super) fn takes_turns(&self, now: Micros) -> bool {
        self.limits.restrict() || self.next_round <= now
    }

    /// Returns whether a round was held. With `for_timers`, one is held even if no slot is free.
    pub(super) async fn hold_round(&mut self, now: Micros, for_timers: bool) -> bool {
        if self.next_round > now && !for_timers {
            return false;
        }
        // Others only ever add to the log of starts, so one that is out of date errs on the high side.
        let allowance = self.limits.for_queue(&self.gate, 0, now);
        let mut reservations =
            self.seats.reserve(allowance.starts.min(self.expected_starts.max(LEAST_EXPECTED)).into(), &self.handle);
        if allowance.starts == 0 {
            self.next_round = allowance.until;
        }
        if reservations.is_empty() && !for_timers {
            return false;
        }
        while !self.try_round(&mut reservations, allowance.starts).await {}
        true
    }

    /// Returns false if another orchestrator got in between.
    async fn try_round(&mut self, reservations: &mut [Reservation], most: u32) -> bool {
        let replica = self.replica.clone();
        let slots = reservations.iter().map(|reservation| reservation.unused).sum::<u32>().min(most);
        let line = replica.store.line(&self.name, slots, TIMERS_PER_ROUND, self.limits.concurrency).await;
        let Line { time, meta, running, plain: (plain_ready, plain_due), next_timer, groups, in_line } = line;
        self.adopt_settings(&meta.settings);
        let (limits, now, mut gate) = (self.limits, replica.store.clock.now().max(time), meta.gate.clone());
        self.gate.clone_from(&gate.record);

        let listed: Vec<_> = groups[1..=in_line].iter().map(|(name, _)| name.clone()).collect();
        let mut ledger = Ledger::new(groups);
        let default = &mut ledger.groups[DEFAULT_GROUP].1;
        (default.running, default.has_plain_jobs) = (meta.ungrouped(running), plain_due < FOREVER);
        ledger.settle(&limits, gate.record.turns, time);

        let allowance = limits.for_queue(&gate.record, running, now);
        let mut room = slots.min(allowance.starts);
        if in_line >= room as usize {
            // The line may go on, and what lies beyond must not be overtaken.
            room = room.min(listed.iter().filter(|&name| ledger.groups[name].1.turn != 0).count() as u32);
        }
        let mut default = ledger.groups[DEFAULT_GROUP].1.clone();
        default.served = gate.record.default_served;
        if plain_ready > 0 {
            default.join(PLAIN_LANE.1, plain_due, plain_ready);
        }
        let groups: Vec<_> =
            [&default].into_iter().chain(ledger.groups.values().skip(1).map(|(_, group)| group)).collect();
        let turns = turns::plan(&groups, &limits, room, time);

        let picks = self.pick(&turns, &mut ledger, time).await;
        for &(group, _) in &picks {
            gate.record.turns += 1;
            ledger.groups[group].1.served = gate.record.turns;
            gate.record.default_served =
                if group == PLAIN_LANE.0 { gate.record.turns } else { gate.record.default_served };
        }
        let (mut batch, taken) = assignments(&picks, reservations);
        let jobs = replica.store.jobs(&self.name, &batch.keys_to_read()).await;
        let now = replica.store.clock.now().max(now);
        batch.decide(jobs, now);
        ledger.observe(&batch, &limits, now);
        ledger.settle(&limits, gate.record.turns, now);

        if turns.is_empty() && !ledger.is_changed() && next_timer > time && !self.holds_floor() {
            let plain_start = plain_due.max(limits.for_group(&default, time).earliest());
            self.next_round = next_timer.min(plain_start).max(allowance.earliest());
            return true;
        }
        let began = batch
            .drafts
            .values()
            .filter(|it| it.after.as_ref().is_some_and(|job| job.begins_attempt(it.before.as_deref())));
        gate.record.record_starts(&limits, began.count() as u32, now);
        let mut commit = batch.commit(now);
        commit.write_gate(&gate);
        ledger.write(&mut commit);
        let Verdict::Done(committed) = self.send(commit).await else { return false };

        reservations.iter_mut().zip(taken).for_each(|(reservation, taken)| reservation.unused -= taken);
        (self.gate, self.expected_starts) = (gate.record, 2 * picks.len() as u32);
        self.conclude(batch, committed, Vec::new());
        true
    }

    /// The jobs that `turns` come to, each with its group's place in the ledger. Moves the lanes' heads past them.
    async fn pick(&self, turns: &[(usize, i32)], ledger: &mut Ledger, now: Micros) -> Vec<(usize, Key)> {
        let store = &self.replica.store;
        let mut wanted = IndexMap::<_, usize, foldhash::fast::RandomState>::default();
        turns.iter().for_each(|&lane| *wanted.entry(lane).or_default() += 1);
        let mut plain = match wanted.swap_remove(&PLAIN_LANE) {
            Some(count) => store.range(&self.name, Range::new(Table::Queued, 0, now), count).await.into_iter(),
            None => Vec::new().into_iter(),
        };
        let name = |group| ledger.groups.get_index(group).map_or(DEFAULT_GROUP, |(name, _)| name);
        // One more than is wanted, to learn the lane's next head.
        let lanes: Vec<_> =
            wanted.iter().map(|(&(group, priority), count)| (name(group), priority, count + 1)).collect();
        let mut found: Vec<_> =
            store.lanes(&self.name, &lanes).await.into_iter().map(|jobs| jobs.into_iter().peekable()).collect();

        let mut take = |lane: &(usize, i32)| match wanted.get_index_of(lane) {
            Some(index) => found.get_mut(index)?.next_if(|&(_, due)| due <= now),
            None => plain.next(),
        };
        let picks = turns.iter().filter_map(|lane| Some((lane.0, take(lane)?.0))).collect();
        for (&(group, priority), rest) in wanted.keys().zip(&mut found) {
            let lanes = ledger.groups[group].1.lanes.iter_mut().filter(|lane| lane.priority == priority);
            lanes.for_each(|lane| lane.head = rest.peek().map_or(FOREVER, |&(_, due)| due));
        }
        picks
    }
}

/// Deals the picks out to the workers in turns. Returns how many each reservation got.
fn assignments(picks: &[(usize, Key)], reservations: &[Reservation]) -> (Batch, Vec<u32>) {
    let mut taken = vec![0; reservations.len()];
    let claims: Vec<_> = reservations.iter().map(|reservation| Arc::new(reservation.claim())).collect();
    let most = reservations.iter().map(|reservation| reservation.unused).max().unwrap_or(0);
    let takers =
        (0..most).flat_map(|round| (0..reservations.len()).filter(move |&taker| reservations[taker].unused > round));
    let assign = |((_, key), taker): (&(usize, Key), usize)| {
        taken[taker] += 1;
        let Reservation { worker, lease, .. } = &reservations[taker];
        Request::new(
            key.clone(),
            Event::Claim(claims[taker].clone()),
            Reply::Assign { worker: worker.clone(), lease: *lease },
        )
    };
    (Batch::new(picks.iter().zip(takers).map(assign).collect(), |_| None), taken)
}
