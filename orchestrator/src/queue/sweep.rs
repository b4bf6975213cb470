//! What a runner does unasked: timeouts, the shelf, retention, and an audit for whatever a crash or a lost
//! hint left undone.

use retake_proto::{JobState, QueueSettings};

use super::{Message, Reply, Request, Runner};
use crate::{
    clock::{Micros, NEVER, SECOND, duration_micros, or_never},
    job::{
        HORIZON, Job, Token,
        record::{Claim, Letter},
    },
    outbox,
    rules::{Event, Report},
    store::{Range, Survey, keys::Table},
    workers::Worker,
};

pub const DEFAULT_RETENTION: Micros = 24 * 3600 * SECOND;

const BUSY_AUDIT_INTERVAL: Micros = 5 * SECOND;
const IDLE_AUDIT_INTERVAL: Micros = 30 * SECOND;
/// Jobs that expire, or are to leave the shelf, gather for this long, so that they too go in batches.
const SLACK: Micros = SECOND;
/// Jobs of one kind in one sweep. Submits and reports share the batch.
const PAGE: usize = 256;
const LETTERS_PER_AUDIT: usize = 1_024;

/// When the next sweep is needed. The first is needed at once.
#[derive(Default)]
pub struct Schedule {
    timers: Micros,
    audit: Micros,
}

impl Schedule {
    pub fn next(&self) -> Micros {
        self.timers.min(self.audit)
    }

    pub fn audit_by(&mut self, time: Micros) {
        self.audit = self.audit.min(time);
    }

    pub fn note_activity(&mut self, now: Micros) {
        self.audit_by(now + BUSY_AUDIT_INTERVAL);
    }

    pub fn note_job(&mut self, job: &Job, settings: &QueueSettings) {
        let expiry = retention(settings, job.state.parked()).map(|retention| job.state.since + retention + SLACK);
        let unshelving = job.state.shelved.then(|| job.state.since - HORIZON + SLACK);
        self.timers = expiry.or(unshelving).unwrap_or(NEVER).min(or_never(job.state.alarm)).min(self.timers);
    }
}

fn retention(settings: &QueueSettings, state: JobState) -> Option<Micros> {
    match state {
        JobState::Succeeded | JobState::Cancelled => {
            Some(settings.retention.map_or(DEFAULT_RETENTION, duration_micros))
        }
        JobState::Failed => settings.failed_expiry().map(duration_micros),
        _ => None,
    }
}

impl Runner {
    pub(super) async fn sweep(&mut self) {
        let is_audit_due = self.schedule.audit <= self.replica.store.clock.now();
        let survey = self.replica.store.survey(&self.name).await;
        self.adopt_settings(&survey.meta.settings);
        self.head.learn(&Default::default(), survey.earliest(Table::Queued), survey.time);

        self.schedule.timers = survey.earliest(Table::Alarms);
        self.visit(&survey, Table::Alarms, survey.time, |_| Event::Tick).await;
        self.visit_in_batches(&survey, Table::Shelf, survey.time + HORIZON, |_| Event::Tick).await;
        for state in [JobState::Succeeded, JobState::Failed, JobState::Cancelled] {
            if let Some(retention) = retention(&self.settings.record, state) {
                let cutoff = survey.time.saturating_sub(retention);
                self.visit_in_batches(&survey, Table::of(state), cutoff, |ended| Event::Expire { ended }).await;
            }
        }
        if is_audit_due {
            self.audit(&survey).await;
        }
    }

    /// As `visit`, and comes back for those that follow. `until` moves with the clock.
    async fn visit_in_batches(
        &mut self,
        survey: &Survey,
        table: Table,
        until: Micros,
        event: impl Fn(Micros) -> Event,
    ) {
        let wait = match self.visit(survey, table, until, event).await {
            0 => survey.earliest(table).saturating_sub(until).saturating_add(SLACK),
            PAGE => 0,
            _ => SLACK,
        };
        self.schedule.timers = self.schedule.timers.min(survey.time.saturating_add(wait));
    }

    /// Gives an event to a page of the jobs whose score is at most `until`, and returns how many.
    async fn visit(&mut self, survey: &Survey, table: Table, until: Micros, event: impl Fn(Micros) -> Event) -> usize {
        if survey.earliest(table) > until {
            return 0;
        }
        let page = self.replica.store.range(&self.name, Range::new(table, 0, until), PAGE).await;
        let found = page.len();
        self.chores.extend(page.into_iter().map(|(key, score)| Request::new(key, event(score), Reply::Nobody)));
        found
    }

    async fn audit(&mut self, survey: &Survey) {
        let is_busy = [
            Table::Queued,
            Table::Shelf,
            Table::Ranked,
            Table::GroupTimers,
            Table::Running,
            Table::Alarms,
            Table::Outbox,
        ]
        .iter()
        .any(|&it| survey.size(it) > 0);
        let interval = if is_busy { BUSY_AUDIT_INTERVAL } else { IDLE_AUDIT_INTERVAL };
        // Spread out, so that a thousand queues do not all ask at once.
        self.schedule.audit = survey.time + rand::random_range(interval * 3 / 4..interval);

        self.recover_from_lost_workers(survey).await;
        let counts = self.holdings.counts();
        for &(holder, stored) in &survey.holders {
            if let Some(worker) =
                self.seats.worker(holder).filter(|it| counts.get(&it.stream) != Some(&stored)).cloned()
            {
                self.reconcile(&worker).await;
            }
        }
        self.seats.prune();
        // The commit's guards show whether another orchestrator has changed one of these unheard.
        self.chores.extend(self.holdings.prune().map(|key| Request::new(key.clone(), Event::Tick, Reply::Nobody)));
        if self.limits.restrict() || survey.size(Table::Ranked) > 0 {
            self.next_round = 0;
        }
        // Without a worker no round is held, and emptied groups would stay.
        if survey.earliest(Table::GroupTimers) <= survey.time {
            self.hold_round_for_timers(survey.time).await;
            self.schedule.audit_by(survey.time + SECOND / 20);
        }
        if survey.earliest(Table::Outbox) <= survey.time {
            let overdue = self.replica.store.overdue_letters(&self.name, survey.time, LETTERS_PER_AUDIT).await;
            if overdue.len() == LETTERS_PER_AUDIT {
                self.schedule.audit_by(survey.time + SECOND / 4);
            }
            overdue.into_iter().for_each(|(number, letter)| self.deliver(number, letter));
        }
    }

    async fn recover_from_lost_workers(&mut self, survey: &Survey) {
        for holder in self.replica.store.lost_among(survey.holders.iter().map(|&(holder, _)| holder).collect()).await {
            // The worker may be back by now, and what it has claimed since is rightly its own.
            let jobs = self.jobs_of(holder).await.into_iter().filter(|job| job.state.claim_time <= survey.time);
            self.chores.extend(jobs.filter_map(|job| Request::report_for(&job, Report::Lost)));
        }
    }

    /// Frees the jobs that Redis has down for a worker of ours, but that the worker does not hold.
    async fn reconcile(&mut self, worker: &Worker) {
        let stream = worker.stream;
        for job in self.jobs_of(stream.holder).await {
            let Some(Claim { lease, generation, .. }) = job.state.claim else { continue };
            let never_arrived =
                generation < stream.generation && !worker.held_at_hello.contains(&Token::text(lease, &job.id));
            // Only a Redis that has gone back in time shows a claim that a live stream knows nothing of.
            let is_unknown = generation <= stream.generation
                && worker.is_accepting()
                && !self.holdings.is_held_on(stream, &job.id.key, lease);
            if never_arrived || is_unknown {
                self.chores
                    .extend(Request::report_for(&job, if never_arrived { Report::Release } else { Report::Lost }));
            }
        }
    }

    async fn jobs_of(&mut self, holder: u64) -> Vec<Job> {
        let store = &self.replica.store;
        let held = store.range(&self.name, Range::new(Table::Running, holder, holder), i32::MAX as usize).await;
        let jobs = store.jobs(&self.name, &held.into_iter().map(|(key, _)| key).collect::<Vec<_>>()).await;
        let is_its_own = |job: &Job| job.state.claim.as_ref().is_some_and(|claim| claim.holder == holder);
        jobs.into_iter().flatten().filter(is_its_own).collect()
    }

    pub(super) fn deliver(&mut self, number: u64, letter: Letter) {
        if self.delivering.insert(number) {
            let (replica, queue) = (self.replica.clone(), self.handle.clone());
            self.replica.deliveries.spawn(async move {
                if outbox::deliver(&replica, letter).await.is_ok() {
                    queue.send(Message::Delivered { letter: number });
                }
            });
        }
    }
}
