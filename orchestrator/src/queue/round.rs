//! Starts jobs where Redis cannot simply take the oldest: in a queue with limits, groups or priorities.

use std::sync::Arc;

use foldhash::HashMap;

use super::{
    Reply, Request, Runner,
    batch::Batch,
    ledger::{Account, DEFAULT_GROUP, Ledger},
    seats::Reservation,
};
use crate::{
    clock::Micros,
    job::{Key, record::Gate},
    rules::Event,
    store::{Line, Range, Stamped, Verdict, keys::Table},
    turns::{self, FOREVER, Limits, Turn},
};

const TIMERS_PER_ROUND: usize = 512;
const LEAST_EXPECTED: u32 = 16;
/// The default group is first in a round's ledger. Its lane of priority 0 is `Table::Queued`.
const PLAIN_LANE: Turn = (0, 0);

/// Who is to start a job, by one reading of the line.
struct Round {
    gate: Stamped<Gate>,
    ledger: Ledger,
    turns: Vec<Turn>,
    /// Set if there is nothing to store, to when there may be.
    idle_until: Option<Micros>,
}

impl Runner {
    /// Returns whether a round was held. With `for_timers`, one is held even if no slot is free.
    pub(super) async fn hold_round(&mut self, now: Micros, for_timers: bool) -> bool {
        if self.next_round > now && !for_timers {
            return false;
        }
        // Under the same settings others only add to the log of starts, so one that is out of date errs on the high side.
        let allowance = self.limits.for_queue(&self.gate, 0, now);
        let expected = allowance.starts.min(self.expected_starts.max(LEAST_EXPECTED));
        let mut reservations = self.seats.reserve(expected.into(), &self.handle);
        self.next_round = self.next_round.max(allowance.earliest());
        if reservations.is_empty() && !for_timers {
            return false;
        }
        let slots = reservations.iter().map(|reservation| reservation.unused).sum::<u32>().min(allowance.starts);
        while !self.try_round(&mut reservations, slots).await {}
        true
    }

    /// Returns false if another orchestrator got in between.
    async fn try_round(&mut self, reservations: &mut [Reservation], slots: u32) -> bool {
        let replica = self.replica.clone();
        let line = replica.store.line(&self.name, slots, TIMERS_PER_ROUND, self.limits.concurrency).await;
        if line.meta.settings.stamp != self.settings.stamp {
            // The line was read to the old settings' measure.
            self.adopt_settings(&line.meta.settings);
            return false;
        }
        let (limits, read_time) = (self.limits, line.time);
        let Round { mut gate, mut ledger, turns, idle_until } = Round::plan(line, &limits, slots);
        self.gate.clone_from(&gate.record);
        if let Some(time) = idle_until.filter(|_| !self.holds_floor()) {
            self.next_round = time;
            return true;
        }

        let picks = self.pick(&turns, &mut ledger, read_time).await;
        for &(group, _) in &picks {
            gate.record.turns += 1;
            ledger.accounts[group].group.served = gate.record.turns;
        }
        gate.record.default_served = ledger.accounts[DEFAULT_GROUP].group.served;
        let (mut batch, taken) = assignments(&picks, reservations);
        let jobs = replica.store.jobs(&self.name, &batch.keys_to_read()).await;
        let now = replica.store.clock.now().max(read_time);
        batch.decide(jobs, now);
        ledger.observe(&batch, &limits, now);
        ledger.settle(&limits, gate.record.turns, now);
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
        ledger.remember(&mut self.groups);
        self.conclude(batch, committed, Vec::new());
        true
    }

    /// The jobs that `turns` come to, each with its group's place in the ledger.
    async fn pick(&self, turns: &[Turn], ledger: &mut Ledger, now: Micros) -> Vec<(usize, Key)> {
        let store = &self.replica.store;
        let mut wanted = HashMap::<Turn, usize>::default();
        turns.iter().for_each(|&lane| *wanted.entry(lane).or_default() += 1);
        let plain = match wanted.remove(&PLAIN_LANE) {
            Some(count) => store.range(&self.name, Range::new(Table::Queued, 0, now), count).await,
            None => Vec::new(),
        };

        let shortfall = |(&(group, priority), &count): (&Turn, &usize)| {
            let (name, account) = ledger.accounts.get_index(group)?;
            let missing = account.group.lane(priority)?.shortfall(count, account.group.room());
            (missing > 0).then_some((group, (name.as_str(), priority, missing)))
        };
        let (groups, short): (Vec<_>, Vec<_>) = wanted.iter().filter_map(shortfall).unzip();
        let priorities: Vec<_> = short.iter().map(|&(_, priority, _)| priority).collect();
        for ((group, priority), entries) in
            groups.into_iter().zip(priorities).zip(store.spilled(&self.name, &short).await)
        {
            let Account { group, spills, .. } = &mut ledger.accounts[group];
            group.refill(priority, entries, spills);
        }

        let keys_of = |&(group, priority): &Turn| {
            Some(((group, priority), ledger.accounts[group].group.lane(priority)?.due_keys(now)))
        };
        let (mut plain, mut due) =
            (plain.into_iter().map(|(key, _)| key), wanted.keys().filter_map(keys_of).collect::<HashMap<_, _>>());
        turns
            .iter()
            .filter_map(|lane| Some((lane.0, due.get_mut(lane).map_or_else(|| plain.next(), Iterator::next)?)))
            .collect()
    }
}

impl Round {
    fn plan(line: Line, limits: &Limits, slots: u32) -> Self {
        let Line { time, meta, running, plain: (plain_ready, plain_due), next_timer, groups, in_line } = line;
        let listed: Vec<_> = groups.iter().skip(1).take(in_line).map(|(name, _)| name.clone()).collect();
        let mut ledger = Ledger::default();
        ledger.add(groups);
        let default = &mut ledger.accounts[DEFAULT_GROUP].group;
        (default.running, default.served) = (meta.ungrouped(running), meta.gate.record.default_served);
        default.has_plain_jobs = plain_due < FOREVER;
        ledger.settle(limits, meta.gate.record.turns, time);

        let allowance = limits.for_queue(&meta.gate.record, running, time);
        let mut room = slots.min(allowance.starts);
        if in_line >= room as usize {
            // The line may go on, and what lies beyond must not be overtaken.
            room = room.min(listed.iter().filter(|&name| ledger.accounts[name].group.turn != 0).count() as u32);
        }
        let default = ledger.accounts[DEFAULT_GROUP].group.with_plain_lane(plain_ready, plain_due);
        let named = ledger.accounts.values().skip(1).map(|account| &account.group);
        let turns = turns::plan(&[&default].into_iter().chain(named).collect::<Vec<_>>(), limits, room, time);

        let plain_start = plain_due.max(limits.for_group(&default, time).earliest());
        let is_idle = turns.is_empty() && !ledger.is_changed() && next_timer > time;
        let idle_until = is_idle.then(|| next_timer.min(plain_start).max(allowance.earliest()));
        Self { gate: meta.gate, ledger, turns, idle_until }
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
