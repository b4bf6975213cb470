//! Acts on a commit that Redis has made: answers, assignments, stops and letters.

use std::sync::Arc;

use retake_proto::{Receipt, StopReason};
use tokio::sync::oneshot;

use super::{
    Action, Answer, Reply, Request, Runner,
    batch::{Batch, Draft},
    seats::Reservation,
};
use crate::{
    clock::Micros,
    job::{Job, JobId, Key},
    rules::{Event, Report},
    store::Committed,
};

impl Runner {
    pub(super) fn conclude(
        &mut self,
        batch: Batch,
        committed: Committed,
        reservations: Vec<Reservation>,
        sent: Micros,
    ) {
        self.observer.committed(&batch, &committed.claimed, sent);
        let callers = self.finish(batch);
        answer(callers, !committed.claimed.is_empty());
        self.head.set(committed.outlook);
        self.next_round = if self.limits.restrict() { 0 } else { committed.groups_due };
        self.hand_out(committed.claimed, reservations);
        self.schedule.note_activity(sent);
        self.chores.extend(self.holdings.flush().iter().filter_map(|job| Request::report_for(job, Report::Release)));
    }

    /// Gives the answers that callers are waiting for.
    fn finish(&mut self, batch: Batch) -> Vec<(oneshot::Sender<Answer>, Answer)> {
        let (mut again, mut callers) = (Vec::new(), Vec::new());
        for entry in batch.entries {
            match entry.answer.filter(|_| !batch.drafts[entry.draft].withdrawn) {
                Some(answer) => match entry.request.reply {
                    Reply::Caller(caller) => callers.push((caller, answer)),
                    _ => self.reply(entry.request, answer),
                },
                None => again.push(entry.request),
            }
        }
        self.ask_again(again);
        for (key, draft) in batch.drafts.into_iter().filter(|(_, draft)| !draft.withdrawn) {
            self.publish(&key, draft);
        }
        callers
    }

    pub(super) fn ask_again(&mut self, requests: Vec<Request>) {
        for mut request in requests.into_iter().rev() {
            if let Action::Create { look_first, .. } = &mut request.action {
                *look_first = true;
            }
            self.chores.push_front(request);
        }
    }

    pub(super) fn reply(&mut self, request: Request, answer: Answer) {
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
}

fn answer(callers: Vec<(oneshot::Sender<Answer>, Answer)>, has_assignments: bool) {
    let must_yield = has_assignments && !callers.is_empty();
    let send = || callers.into_iter().for_each(|(caller, answer)| _ = caller.send(answer));
    if must_yield {
        // A job starts sooner if its assignment is written first, and that takes more tasks than an answer does.
        tokio::spawn(async {
            tokio::task::yield_now().await;
            send();
        });
    } else {
        send();
    }
}
