//! One turn of a runner: gather a batch, commit it with the next claims, and act on the result.

use std::{collections::VecDeque, sync::Arc};

use retake_proto::{JobState, QueueSettings, Receipt, StopReason};

use super::{
    Action, Answer, Reply, Request, Runner,
    batch::{Batch, Draft},
    ledger::Ledger,
    seats::Reservation,
};
use crate::{
    clock::Micros,
    job::{Job, JobId, Key},
    rules::{Event, Refusal, Report},
    store::{self, Commit, Committed, Verdict},
};

/// A commit blocks Redis, so it is kept to a few milliseconds.
const REQUESTS_PER_COMMIT: usize = 1_024;
const BYTES_PER_COMMIT: usize = 4 << 20;

impl Runner {
    /// Returns whether there was anything to do at `now`.
    pub(super) async fn commit_next_batch(&mut self, now: Micros) -> bool {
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
        // Where jobs take turns, a round starts them. One that is due keeps the slots that the queue was handed.
        let mut reservations = match self.next_round <= now {
            true => Vec::new(),
            false => self.seats.reserve(if self.limits.restrict() { 0 } else { self.head.ready(now) }, &self.handle),
        };
        let delivered = std::mem::take(&mut self.delivered);
        if batch.entries.is_empty() && reservations.is_empty() && delivered.is_empty() {
            return false;
        }

        let committed = loop {
            let mut commit = batch.commit(now);
            let mut ledger = self.ledger_for(&batch, now).await;
            ledger.write(&mut commit);
            delivered.iter().for_each(|&letter| commit.forget(letter));
            reservations.iter().for_each(|reservation| commit.claim(reservation.unused, reservation.claim()));
            match self.send(commit).await {
                Verdict::Done(committed) => {
                    ledger.remember(&mut self.groups);
                    break committed;
                }
                Verdict::Conflict(jobs) if jobs.is_empty() => {
                    self.adopt_settings(&replica.store.meta(&self.name).await.settings);
                    reservations.retain(|_| !self.limits.restrict());
                }
                Verdict::Conflict(keys) => {
                    batch.withdraw(&keys);
                    batch.refuse_void_tickets(&keys).into_iter().for_each(|it| self.reply(it, Err(Refusal::Stale)));
                }
                Verdict::Full => batch.refuse_new_jobs().into_iter().for_each(|it| self.reply(it, Err(Refusal::Full))),
            }
        };
        delivered.iter().for_each(|letter| _ = self.delivering.remove(letter));
        self.conclude(batch, committed, reservations);
        true
    }

    /// What the batch makes of its jobs' groups.
    async fn ledger_for(&mut self, batch: &Batch, now: Micros) -> Ledger {
        let (mut ledger, mut unknown) = (Ledger::default(), Vec::new());
        for name in batch.groups(&self.limits) {
            match self.groups.remove_entry(name) {
                Some(cached) => ledger.add([cached]),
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

    pub(super) fn conclude(&mut self, batch: Batch, committed: Committed, reservations: Vec<Reservation>) {
        self.observer.committed(&batch, &committed.claimed, self.sequence);
        self.finish(batch);
        self.head.set(committed.outlook);
        self.next_round = if self.limits.restrict() { 0 } else { committed.groups_due };
        self.hand_out(committed.claimed, reservations);
        self.schedule.note_activity(self.sequence);
        self.chores.extend(self.holdings.flush().iter().filter_map(|job| Request::report_for(job, Report::Release)));
    }

    fn next_requests(&mut self) -> Vec<Request> {
        let mut submits = self.handle.submits.lock();
        let waiting = self.chores.len() + self.backlog.len() + submits.len();
        let mut requests = Vec::with_capacity(waiting.min(REQUESTS_PER_COMMIT));
        let mut bytes = 0;
        while requests.len() < REQUESTS_PER_COMMIT && bytes < BYTES_PER_COMMIT {
            // In turns, so that neither a flood of submits nor one of reports starves the other.
            let mut lines = [&mut self.backlog, &mut submits];
            lines.rotate_left(requests.len() % 2);
            let next = self.chores.pop_front().or_else(|| lines.into_iter().find_map(VecDeque::pop_front));
            let Some(request) = next else { break };
            if !request.is_abandoned() {
                bytes += request.weight();
                requests.push(request);
            }
        }
        requests
    }

    pub(super) async fn send(&mut self, mut commit: Commit) -> Verdict {
        commit.expect_settings(self.settings.stamp);
        // Or a busier orchestrator could win every race.
        commit.insists = self.conflicts > 0;
        self.sequence = self.replica.store.clock.now().max(self.sequence + 1);
        let verdict = self.observer.timed(self.replica.store.commit(&self.name, self.sequence, commit)).await;
        self.conflicts = if matches!(verdict, Verdict::Conflict(_)) { self.conflicts + 1 } else { 0 };
        verdict
    }

    /// Whether the other orchestrators are waiting for this one's next commit.
    pub(super) fn holds_floor(&self) -> bool {
        self.conflicts > 1
    }

    fn finish(&mut self, batch: Batch) {
        let mut again = Vec::new();
        for entry in batch.entries {
            match entry.answer.filter(|_| !batch.drafts[entry.draft].withdrawn) {
                Some(answer) => self.reply(entry.request, answer),
                None => again.push(entry.request),
            }
        }
        for mut request in again.into_iter().rev() {
            if let Action::Create { look_first, .. } = &mut request.action {
                *look_first = true;
            }
            self.chores.push_front(request);
        }
        for (key, draft) in batch.drafts.into_iter().filter(|(_, draft)| !draft.withdrawn) {
            self.publish(&key, draft);
        }
    }

    fn reply(&mut self, request: Request, answer: Answer) {
        let held = |lease| answer.as_ref().ok().map(|applied| &applied.job).filter(|job| job.is_held_by(lease));
        match request.reply {
            Reply::Nobody => {}
            Reply::Caller(caller) => _ = caller.send(answer),
            Reply::Receipt { worker, token, sequence } => {
                if let Action::Apply(Event::Report { lease, .. }) = request.action {
                    self.holdings.let_go(&request.key, lease);
                }
                self.holdings.acknowledge(&worker, Receipt { token, sequence, stale: answer.is_err() }, request.share);
            }
            Reply::Assign { worker, lease } => match held(lease) {
                Some(job) => self.holdings.assign(&worker, lease, job.clone()),
                None => worker.give_slots(1),
            },
            Reply::Adopt { worker, lease } => match held(lease) {
                Some(job) => self.holdings.hold(&worker, lease, job, true),
                None => {
                    let id = JobId::new(self.name.clone(), request.key);
                    self.holdings.stop(&worker, lease, &id, StopReason::Superseded);
                }
            },
        }
    }

    /// Tells everyone concerned what has been stored of one job.
    fn publish(&mut self, key: &Key, draft: Draft) {
        self.holdings.refresh(&self.name, key, draft.after.as_ref());
        if draft.is_changed() {
            self.head.terminate(key);
            self.replica.watchers.wake(&self.name, key);
        }
        if let Some(job) = &draft.after {
            self.schedule.note_job(job, &self.settings.record);
            crate::observe::announce(job, &draft.effects);
        }
        if let Some((number, letter)) = draft.letter {
            self.deliver(number, letter);
        }
    }

    fn hand_out(&mut self, claimed: Vec<Job>, mut reservations: Vec<Reservation>) {
        let now = self.replica.store.clock.now();
        for job in claimed.into_iter().map(Arc::new) {
            // A commit that was sent twice may list a job that has moved on since.
            let Some(reservation) = reservations.iter_mut().find(|it| job.is_held_by(it.lease)) else { continue };
            reservation.unused -= 1;
            let Reservation { worker, lease, .. } = &*reservation;
            self.replica.watchers.wake(&self.name, &job.id.key);
            if job.can_begin_as_claimed(now) {
                self.holdings.assign(worker, *lease, job);
            } else {
                self.holdings.hold(worker, *lease, &job, false);
                let assign = Reply::Assign { worker: worker.clone(), lease: *lease };
                self.chores.push_back(Request::new(job.id.key.clone(), Event::Claimed { lease: *lease }, assign));
            }
        }
    }

    /// Changes the settings that are present in `change`.
    pub(super) async fn configure(&mut self, change: &QueueSettings) {
        loop {
            let mut settings = self.replica.store.meta(&self.name).await.settings;
            self.adopt_settings(&settings);
            let old = settings.record;
            settings.record = QueueSettings {
                paused: change.paused.or(old.paused),
                concurrency: change.concurrency.or(old.concurrency),
                group_concurrency: change.group_concurrency.or(old.group_concurrency),
                rate: change.rate.or(old.rate),
                group_rate: change.group_rate.or(old.group_rate),
                breaker: change.breaker.or(old.breaker),
                retention: change.retention.or(old.retention),
                failed_retention: change.failed_retention.or(old.failed_retention),
            };
            let mut commit = Commit::new(store::stamp());
            commit.configure(&settings);
            if let Verdict::Done(_) = self.send(commit).await {
                self.adopt_settings(&self.replica.store.meta(&self.name).await.settings);
                return self.schedule.audit_by(0);
            }
        }
    }
}
