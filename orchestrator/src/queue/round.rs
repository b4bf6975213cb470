//! Starts jobs where Redis cannot simply take the oldest: in a queue with limits, groups or priorities.

use foldhash::HashMap;

use super::{
    Runner,
    flight::{Cargo, MANY},
    ledger::{Account, DEFAULT_GROUP, Ledger},
    pending::Pending,
    seats::{JOBS_PER_COMMIT, Reservation},
};
use crate::{
    clock::Micros,
    job::{Key, record::Gate},
    store::{self, Commit, Line, Range, Stamped, keys::Table},
    turns::{self, Limits, Turn},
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

/// A job whose turn it is.
struct Pick {
    /// Its group's place in the ledger.
    group: usize,
    key: Key,
    index: Table,
}

impl Runner {
    /// Returns whether a round was held.
    pub(super) async fn start_round(&mut self, now: Micros) -> bool {
        if self.next_round > now {
            return false;
        }
        let (reservations, slots) = self.reserve_for_round(now);
        if reservations.is_empty() {
            return false;
        }
        self.launch_round(reservations, slots).await;
        true
    }

    /// Even if no slot is free.
    pub(super) async fn hold_round_for_timers(&mut self, now: Micros) {
        let (reservations, slots) = self.reserve_for_round(now);
        self.launch_round(reservations, slots).await;
        self.land_all().await;
    }

    /// Also gives how many of the slots may be filled.
    fn reserve_for_round(&mut self, now: Micros) -> (Vec<Reservation>, u32) {
        // Under the same settings others only add to the log of starts, so one that is out of date errs on the high side.
        let allowance = self.limits.for_queue(&self.gate, 0, now);
        let expected = allowance.starts.min(self.expected_starts.max(LEAST_EXPECTED));
        let reservations = self.seats.reserve(expected.into(), &self.handle);
        self.next_round = self.next_round.max(allowance.earliest());
        let slots = reservations.iter().map(|reservation| reservation.unused).sum::<u32>().min(allowance.starts);
        (reservations, slots)
    }

    pub(super) async fn launch_round(&mut self, reservations: Vec<Reservation>, slots: u32) {
        let mut line = self.line.take().map(|line| line.cut_to(slots as usize));
        let line = loop {
            match line {
                Some(line) if line.meta.settings.stamp == self.settings.stamp => break line,
                // It was read to the old settings' measure.
                Some(line) => self.adopt_settings(&line.meta.settings),
                None => {}
            }
            line = Some(self.read_line(slots).await);
        };
        let (limits, read_time) = (self.limits, line.time);
        let Round { mut gate, mut ledger, turns, idle_until } = Round::plan(line, &limits, slots);
        self.gate.clone_from(&gate.record);
        if let Some(time) = idle_until.filter(|_| !self.holds_floor()) {
            self.next_round = time;
            return;
        }

        let mut commit = Commit::new(store::stamp());
        let picks = self.pick(&turns, &mut ledger, read_time).await;
        let picks = self.vet(picks, &mut commit, read_time).await;
        let now = self.replica.store.clock.now().max(read_time);
        for (pick, begins_attempt) in &picks {
            gate.record.turns += 1;
            ledger.accounts[pick.group].group.start(gate.record.turns, *begins_attempt, &limits, now);
        }
        gate.record.record_starts(&limits, picks.iter().filter(|(_, begins)| *begins).count() as u32, now);
        gate.record.default_served = ledger.accounts[DEFAULT_GROUP].group.served;
        ledger.settle(&limits, gate.record.turns, now);
        commit.choose(picks.iter().map(|(pick, _)| (pick.index, pick.key.as_str())), now);
        gate.stamp = commit.write_gate(&gate);

        (self.gate.turns, self.expected_starts) = (gate.record.turns, 2 * picks.len() as u32);
        let is_long_line = picks.len().min(ledger.accounts.len()) >= MANY;
        self.launch(commit, Cargo::Round { gate, slots }, ledger, reservations).await;
        if is_long_line {
            // Then the next round can be planned while Redis stores the reports in between.
            let read = Pending::start(self.read_line(self.expected_starts.min(JOBS_PER_COMMIT))).await;
            self.flights.back_mut().expect("it has just left").next_line = Some(read);
        }
    }

    fn read_line(&self, slots: u32) -> impl Future<Output = Line> + use<> {
        let (replica, queue, concurrency) = (self.replica.clone(), self.name.clone(), self.limits.concurrency);
        async move { replica.store.line(&queue, slots, TIMERS_PER_ROUND, concurrency).await }
    }

    /// Takes the jobs that `turns` come to out of their lanes.
    async fn pick(&mut self, turns: &[Turn], ledger: &mut Ledger, now: Micros) -> Vec<Pick> {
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

        let mut plain = plain.into_iter().map(|(key, _)| key);
        let take = |&(group, priority): &Turn| match (group, priority) {
            PLAIN_LANE => Some(Pick { group, key: plain.next()?, index: Table::Queued }),
            _ => Some(Pick { group, key: ledger.accounts[group].group.take_due(priority, now)?, index: Table::Ranked }),
        };
        turns.iter().filter_map(take).collect()
    }

    /// Says of each pick that stands whether it begins an attempt, as far as any limit counts those. A group's
    /// record vouches for the jobs in its lanes, so only the others, and those under a rate, have to be read.
    async fn vet(&mut self, picks: Vec<Pick>, commit: &mut Commit, now: Micros) -> Vec<(Pick, bool)> {
        let must_read = |pick: &Pick| pick.index == Table::Queued || self.limits.count_starts();
        let keys: Vec<_> = picks.iter().filter(|pick| must_read(pick)).map(|pick| pick.key.clone()).collect();
        let mut jobs = self.replica.store.jobs(&self.name, &keys).await.into_iter();
        let vet = |pick: Pick| {
            if !must_read(&pick) {
                return Some((pick, true));
            }
            let job = jobs.next().flatten();
            commit.expect(&pick.key, job.as_ref());
            let stands = pick.index == Table::Ranked || job.as_ref().is_some_and(|job| job.is_plain_and_ready(now));
            stands.then(|| (pick, job.as_ref().is_some_and(|job| job.would_begin_attempt(now))))
        };
        picks.into_iter().filter_map(vet).collect()
    }
}

impl Round {
    fn plan(line: Line, limits: &Limits, slots: u32) -> Self {
        let Line {
            time,
            meta,
            running,
            plain: (plain_ready, plain_due, has_plain_jobs),
            next_timer,
            groups,
            in_line,
            goes_on,
        } = line;
        let listed: Vec<_> = groups.iter().skip(1).take(in_line).map(|(name, _)| name.clone()).collect();
        let mut ledger = Ledger::default();
        ledger.add(groups);
        let default = &mut ledger.accounts[DEFAULT_GROUP].group;
        (default.running, default.served) = (meta.ungrouped(running), meta.gate.record.default_served);
        default.has_plain_jobs = has_plain_jobs;
        ledger.settle(limits, meta.gate.record.turns, time);

        let allowance = limits.for_queue(&meta.gate.record, running, time);
        let mut room = slots.min(allowance.starts);
        if goes_on {
            // What lies beyond must not be overtaken.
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
