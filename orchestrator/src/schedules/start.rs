//! Starts a tick's job exactly once.
//!
//! In a Cluster no script can change both a schedule and its job's queue, and a job's key guards
//! nothing once the job is deleted. So an orchestrator first leaves a *ticket* in the queue, then
//! names it in the schedule, and the commit that creates the job needs that ticket and marks it used.
//! Whoever finds a ticket named in a schedule voids it: either it was used, or it never will be.

use std::sync::Arc;

use retake_proto::JobSpec;
use tonic::Status;

use super::{
    rules::Step,
    timetable::{self, Timetable},
};
use crate::{
    admission::Admission,
    api::new_job,
    clock::Micros,
    job::{JobId, record::Start},
    queue::Action,
    replica::Replica,
    rules::{Event, Refusal},
    store::{self, StoredSchedule},
};

/// Does what is due for one schedule. It gives up at the first sign that another orchestrator is at it.
pub async fn attend(replica: &Arc<Replica>, name: &str) {
    let store = &replica.store;
    let (now, mut stored) = store.schedule(name).await;
    if stored.record.wake_time().is_none_or(|time| time > now) {
        return;
    }
    let timetable = match stored.timetable() {
        Ok(timetable) => timetable,
        // Stored by a version that knows more zones than this one.
        Err(invalid) => return refuse(replica, stored, &invalid.to_string(), now).await,
    };
    if stored.record.start.is_some() {
        settle(replica, &mut stored, &timetable).await;
        return;
    }

    let previous = stored.record.last_job.parse::<JobId>().ok();
    let previous_is_open = match &previous {
        Some(id) => store.job(id).await.is_some_and(|job| !job.has_ended()),
        None => false,
    };
    match (stored.record.step(&timetable, previous_is_open, now), previous) {
        (Step::Start, _) => start(replica, stored, &timetable, now).await,
        (Step::CancelPrevious, Some(id)) => {
            let reason = format!("the schedule {name} has reached its next tick");
            if replica.apply(&id, Event::Cancel { by: None, reason }).await.is_ok_and(|it| it.job.has_ended()) {
                stored.record.rest_until = 0;
            }
            store.save_schedule(&mut stored).await;
        }
        _ => _ = store.save_schedule(&mut stored).await,
    }
}

async fn start(replica: &Arc<Replica>, mut stored: StoredSchedule, timetable: &Timetable, now: Micros) {
    let (store, tick) = (&replica.store, stored.record.next_tick);
    let spec = job_of(&stored.name, store.scheduled_job(&stored.name).await, tick);
    let mut admitted = match Admission::new(store).admit(spec).await {
        Ok(admitted) => admitted,
        Err(status) => return refuse(replica, stored, status.message(), now).await,
    };
    let (id, ticket) = (JobId::new(admitted.queue.as_str(), admitted.key.as_str()), store::stamp());
    (admitted.spec.scheduled_time, admitted.spec.ticket) = (tick, ticket);

    store.issue_ticket(&id.queue, ticket).await;
    stored.record.begin(&id.queue, ticket, store.clock.now());
    if !store.save_schedule(&mut stored).await {
        return store.forget_ticket(&id.queue, ticket).await;
    }
    let answer = replica.ask(&id, Action::create(new_job(replica, admitted, store.clock.unique(1)))).await;
    if !settle(replica, &mut stored, timetable).await {
        return;
    }
    match answer {
        Ok(applied) if !applied.duplicate => {}
        Ok(_) | Err(Refusal::KeyTaken) => {
            stored.record.pass(timetable, &format!("there already is a job {id}"));
            store.save_schedule(&mut stored).await;
        }
        Err(Refusal::Stale | Refusal::Closing) => {}
        Err(refusal) => refuse(replica, stored, Status::from(refusal).message(), now).await,
    }
}

/// Ends the start that the schedule names, if any, and records how it went. False if the schedule has
/// changed since it was read.
pub async fn settle(replica: &Replica, stored: &mut StoredSchedule, timetable: &Timetable) -> bool {
    let Some(Start { tick, queue, ticket }) = stored.record.start.take() else { return true };
    stored.record.rest_until = 0;
    if replica.store.void_ticket(&queue, ticket).await {
        stored.record.started(timetable, &JobId::new(queue.as_str(), key(&stored.name, tick)));
    }
    let saved = replica.store.save_schedule(stored).await;
    if saved {
        replica.store.forget_ticket(&queue, ticket).await;
    }
    saved
}

async fn refuse(replica: &Replica, mut stored: StoredSchedule, why: &str, now: Micros) {
    let was_failing = stored.record.failing;
    stored.record.refused(why, now);
    if replica.store.save_schedule(&mut stored).await && !was_failing {
        tracing::warn!(schedule = stored.name, "{}", stored.record.message.escape_debug());
    }
}

/// The job that the schedule `name` submits for `tick`.
pub fn job_of(name: &str, mut job: JobSpec, tick: Micros) -> JobSpec {
    job.labels.entry("schedule".to_owned()).or_insert_with(|| name.to_owned());
    JobSpec { key: key(name, tick), ..job }
}

fn key(name: &str, tick: Micros) -> String {
    format!("{name}@{}", timetable::text(tick))
}
