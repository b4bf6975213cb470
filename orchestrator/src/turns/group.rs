//! What a group's record makes of its jobs' changes, and where that puts the group.

use retake_proto::{Hold, JobState, Outcome};

use super::{Limits, limits::Rate};
use crate::{
    clock::Micros,
    job::{
        Job,
        record::{Group, Lane},
    },
};

/// Until something changes. Exact as a score.
pub const FOREVER: Micros = 1 << 52;
/// A turn's score is its priority above this many bits of turn count.
const TURN_BITS: u32 = 45;

/// The priority of the lane in which a job waits, and when it is due.
pub fn lane_of(job: &Job) -> Option<(i32, Micros)> {
    (job.is_ranked() && is_queued(job)).then(|| (job.priority(), job.state.since))
}

fn is_queued(job: &Job) -> bool {
    job.state.claim.is_none() && job.state.parked() == JobState::Unspecified
}

fn is_running(job: Option<&Job>) -> bool {
    job.is_some_and(|job| job.state.claim.is_some())
}

/// The outcome of the attempt that this change has ended, if any.
fn outcome(before: Option<&Job>, after: Option<&Job>) -> Option<Outcome> {
    let last = after?.state.last.as_ref()?;
    (last.number != before?.ended_attempts()).then(|| last.outcome())
}

impl Limits {
    /// Whether this change of a job's may change its group's record.
    pub fn concern(&self, before: Option<&Job>, after: Option<&Job>) -> bool {
        let is_named = after.or(before).is_some_and(|job| !job.group().is_empty());
        before.and_then(lane_of) != after.and_then(lane_of)
            || (is_named && is_running(before) != is_running(after))
            || (self.breaker.is_some() && outcome(before, after).is_some())
    }
}

impl Group {
    /// Takes in one change of one of its jobs.
    pub fn observe(&mut self, before: Option<&Job>, after: Option<&Job>, limits: &Limits, now: Micros) {
        let (left, joined) = (before.and_then(lane_of), after.and_then(lane_of));
        if left != joined {
            left.into_iter().for_each(|(priority, _)| self.leave(priority));
            joined.into_iter().for_each(|(priority, due)| self.join(priority, due, 1));
        }
        self.running = (self.running + u32::from(is_running(after))).saturating_sub(is_running(before).into());

        if after.is_some_and(|after| after.begins_attempt(before)) {
            Rate::record(limits.group_rate, &mut self.starts, 1, now);
        }
        let Some(breaker) = limits.breaker else { return };
        if limits.is_tripped(self) && is_running(after) && !is_running(before) {
            self.probe_time = now + breaker.probe_interval;
        }
        self.has_plain_jobs |= after.is_some_and(|job| is_queued(job) && !job.is_ranked());
        match outcome(before, after) {
            Some(Outcome::Success | Outcome::Business) => self.failures = 0,
            Some(Outcome::Transient) if !limits.is_tripped(self) => {
                (self.failures, self.probe_time) = (self.failures + 1, now + breaker.probe_interval);
            }
            _ => {}
        }
    }

    /// Lanes are in order of priority, highest first.
    pub fn join(&mut self, priority: i32, due: Micros, jobs: u64) {
        match self.lanes.binary_search_by(|lane| priority.cmp(&lane.priority)) {
            Ok(place) => {
                let lane = &mut self.lanes[place];
                (lane.jobs, lane.head) = (lane.jobs + jobs, lane.head.min(due));
            }
            Err(place) => self.lanes.insert(place, Lane { priority, jobs, head: due }),
        }
    }

    /// The lane's head may now be too early. Its next turn finds that out.
    fn leave(&mut self, priority: i32) {
        self.lanes.iter_mut().filter(|lane| lane.priority == priority).for_each(|lane| lane.jobs -= 1);
        self.lanes.retain(|lane| lane.jobs > 0);
    }

    /// Works out whether the group is in line for a turn, and when it next needs a look. A group
    /// that joins the line goes behind all that have had one of the `turns` so far.
    pub fn settle(&mut self, limits: &Limits, turns: u64, now: Micros) {
        Rate::record(limits.group_rate, &mut self.starts, 0, now);
        let is_idle = self.lanes.is_empty() && self.running == 0 && now >= self.probe_time;
        if limits.breaker.is_none() || self.failures == 0 || (is_idle && !self.has_plain_jobs) {
            (self.failures, self.probe_time) = (0, 0);
        }

        let allowance = limits.for_group(self, now);
        let due = self.lanes.iter().position(|lane| lane.head <= now);
        let next_due = self.lanes[..due.unwrap_or(self.lanes.len())].iter().map(|lane| lane.head).min();
        let was_in_line = std::mem::take(&mut self.turn) != 0;
        self.set_hold(Hold::Unspecified);
        self.timer = match (due, allowance.held_by()) {
            (None, _) => next_due.unwrap_or_else(|| self.memory_end(limits, now)),
            (Some(_), Some(hold)) => {
                self.set_hold(hold);
                allowance.until
            }
            (Some(lane), None) => {
                self.served = if was_in_line { self.served } else { self.served.max(turns) };
                self.turn = u64::from((101 - self.lanes[lane].priority).unsigned_abs()) << TURN_BITS | self.served;
                next_due.unwrap_or(0)
            }
        };
    }

    /// When a group without jobs can next forget some of its starts or failures, or 0.
    fn memory_end(&self, limits: &Limits, now: Micros) -> Micros {
        let starts_end = self.starts.last().zip(limits.group_rate).map(|(last, rate)| last.time + rate.per);
        starts_end.max(Some(self.probe_time).filter(|&time| time > now)).unwrap_or(0)
    }

    /// Whether the record says nothing, and can go.
    pub fn is_blank(&self) -> bool {
        self.lanes.is_empty() && self.running == 0 && self.starts.is_empty() && self.failures == 0
    }
}

impl Job {
    /// Whether the job has just been given to a worker for a new attempt.
    pub fn begins_attempt(&self, before: Option<&Job>) -> bool {
        is_running(Some(self)) && !is_running(before) && self.state.open.is_none()
    }
}
