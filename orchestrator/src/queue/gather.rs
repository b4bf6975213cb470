//! Gathers the requests that wait into a batch, and commits it with the next claims.

use std::collections::VecDeque;

use retake_proto::JobState;

use super::{
    Request, Runner,
    batch::Batch,
    flight::{Cargo, Flight},
    ledger::Ledger,
    seats::Reservation,
};
use crate::{clock::Micros, job::Key, rules::Refusal, store::Verdict};

/// A commit blocks Redis, so it is kept to a few milliseconds.
const REQUESTS_PER_COMMIT: usize = 1_024;
const BYTES_PER_COMMIT: usize = 4 << 20;

impl Runner {
    pub(super) fn waiting(&self) -> usize {
        self.chores.len() + self.backlog.len() + self.handle.submits.lock().len()
    }

    /// Returns whether there was anything to do at `now`.
    pub(super) async fn start_batch(&mut self, now: Micros) -> bool {
        let replica = self.replica.clone();
        let requests = self.next_requests();
        let mut batch = Batch::new(requests, |key| self.holdings.take_cached(key));
        let read = replica.store.jobs(&self.name, &batch.keys_to_read()).await;
        let now = if batch.entries.is_empty() { now } else { replica.store.clock.now() };
        batch.decide(read, now);

        for job in batch.drafts.values().filter(|draft| draft.is_changed()).filter_map(|draft| draft.after.as_ref()) {
            if !job.is_ranked() && matches!(job.phase(now), JobState::Scheduled | JobState::Ready) {
                self.head.learn(&job.id.key, job.state.since, now);
            }
        }
        let unclaimed = self.head.ready(now).saturating_sub(self.flights.iter().map(Flight::slots).sum());
        // Where jobs take turns, a round starts them. One that is due keeps the slots that the queue was handed.
        let reservations = match self.next_round <= now {
            true => Vec::new(),
            false => self.seats.reserve(if self.limits.restrict() { 0 } else { unclaimed }, &self.handle),
        };
        let delivered = std::mem::take(&mut self.delivered);
        if batch.entries.is_empty() && reservations.is_empty() && delivered.is_empty() {
            return false;
        }
        self.launch_batch(batch, now, delivered, reservations).await;
        true
    }

    /// Takes out of a batch whatever Redis refused it for.
    pub(super) async fn relaunch_batch(
        &mut self,
        refusal: Verdict,
        mut batch: Batch,
        decided: Micros,
        delivered: Vec<u64>,
        mut reservations: Vec<Reservation>,
    ) {
        match refusal {
            Verdict::Conflict(jobs) if jobs.is_empty() => {
                self.adopt_settings(&self.replica.store.meta(&self.name).await.settings);
            }
            Verdict::Conflict(keys) => {
                batch.withdraw(&keys);
                batch.refuse_void_tickets(&keys).into_iter().for_each(|it| self.reply(it, Err(Refusal::Stale)));
            }
            _ => batch.refuse_new_jobs().into_iter().for_each(|it| self.reply(it, Err(Refusal::Full))),
        }
        reservations.retain(|_| !self.limits.restrict());
        self.launch_batch(batch, decided, delivered, reservations).await;
    }

    async fn launch_batch(
        &mut self,
        batch: Batch,
        decided: Micros,
        delivered: Vec<u64>,
        reservations: Vec<Reservation>,
    ) {
        let mut commit = batch.commit(decided);
        let ledger = self.ledger_for(&batch, decided).await;
        delivered.iter().for_each(|&letter| commit.forget(letter));
        self.launch(commit, Cargo::Requests { batch, decided, delivered }, ledger, reservations).await;
    }

    /// What the batch makes of its jobs' groups.
    async fn ledger_for(&mut self, batch: &Batch, now: Micros) -> Ledger {
        let (mut ledger, mut unknown) = (Ledger::default(), Vec::new());
        for name in batch.groups(&self.limits) {
            let cached = self.groups.remove(name);
            match self.flights.back().and_then(|ahead| ahead.ledger.written(name)).or(cached) {
                Some(group) => ledger.add([(name.into(), group)]),
                None => unknown.push(name),
            }
        }
        if !unknown.is_empty() {
            let store = &self.replica.store;
            let (meta, groups) = tokio::join!(store.meta(&self.name), store.groups(&self.name, &unknown));
            self.gate = meta.gate.record;
            ledger.add(unknown.into_iter().map(Key::from).zip(groups));
        }
        if !ledger.accounts.is_empty() {
            ledger.observe(batch, &self.limits, now);
            ledger.settle(&self.limits, self.gate.turns, now);
        }
        ledger
    }

    /// Stops at one whose job is in flight, so that each job's requests take effect in order.
    fn next_requests(&mut self) -> Vec<Request> {
        let mut requests = Vec::with_capacity(self.waiting().min(REQUESTS_PER_COMMIT));
        let ahead = self.flights.back().and_then(Flight::batch);
        let is_free = |request: &mut Request| ahead.is_none_or(|batch| !batch.drafts.contains_key(&request.key));
        let (mut submits, mut bytes) = (self.handle.submits.lock(), 0);
        while requests.len() < REQUESTS_PER_COMMIT && bytes < BYTES_PER_COMMIT {
            // In turns, so that neither a flood of submits nor one of reports starves the other.
            let mut lines = [&mut self.chores, &mut self.backlog, &mut submits];
            lines[1..].rotate_left(requests.len() % 2);
            let line = lines.into_iter().find(|line| !line.is_empty());
            let Some(request) = line.and_then(|line: &mut VecDeque<_>| line.pop_front_if(is_free)) else { break };
            if !request.is_abandoned() {
                bytes += request.weight();
                requests.push(request);
            }
        }
        requests
    }
}
