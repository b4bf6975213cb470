//! The jobs that this orchestrator's workers hold, and what those workers have to be told.

use std::sync::Arc;

use foldhash::HashMap;
use retake_proto::{Receipt, Stop, StopReason};

use super::Share;
use crate::{
    job::{Job, JobId, Key, Token, record::Why},
    store::Stream,
    workers::{Mail, Worker},
};

#[derive(Default)]
pub struct Holdings {
    held: HashMap<Key, Holding>,
    /// Gathered during a batch, so that each worker gets one message.
    outgoing: Vec<(Arc<Worker>, Mail)>,
}

struct Holding {
    worker: Arc<Worker>,
    lease: u64,
    /// Spares a read when the worker reports. Out while a batch has it, or once it is in doubt.
    job: Option<Arc<Job>>,
    /// A stop must not overtake its assignment.
    assigned: bool,
    told: Option<StopReason>,
}

impl Holdings {
    pub fn take_cached(&mut self, key: &Key) -> Option<Arc<Job>> {
        self.held.get_mut(key)?.job.take()
    }

    pub fn holds(&self, key: &Key) -> bool {
        self.held.contains_key(key)
    }

    pub fn is_held_on(&self, stream: Stream, key: &Key, lease: u64) -> bool {
        self.held.get(key).is_some_and(|holding| holding.lease == lease && holding.worker.stream == stream)
    }

    pub fn counts(&self) -> HashMap<Stream, usize> {
        let mut counts = HashMap::default();
        self.held.values().for_each(|holding| *counts.entry(holding.worker.stream).or_default() += 1);
        counts
    }

    /// Forgets the jobs of workers that have left, and lists the rest.
    pub fn prune(&mut self) -> impl Iterator<Item = &Key> {
        self.held.retain(|_, holding| !holding.worker.is_gone());
        self.held.shrink_to(2 * self.held.len());
        self.held.keys()
    }

    /// `worker` holds `job` under `lease`, and knows it if `assigned`.
    pub fn hold(&mut self, worker: &Arc<Worker>, lease: u64, job: &Arc<Job>, assigned: bool) {
        let holding = Holding { worker: worker.clone(), lease, job: Some(job.clone()), assigned, told: None };
        let earlier = self.held.insert(job.id.key.clone(), holding);
        if let Some(earlier) = earlier.filter(|earlier| earlier.lease != lease && earlier.assigned) {
            self.stop(&earlier.worker, earlier.lease, &job.id, StopReason::Superseded);
        }
    }

    pub fn assign(&mut self, worker: &Arc<Worker>, lease: u64, job: Arc<Job>) {
        self.hold(worker, lease, &job, true);
        self.mail(worker).assignments.push(job);
    }

    /// The worker has let go of the job, so it needs no stop.
    pub fn let_go(&mut self, key: &Key, lease: u64) {
        if let Some((key, holding)) = self.held.remove_entry(key).filter(|(_, holding)| holding.lease != lease) {
            self.held.insert(key, holding);
        }
    }

    /// Takes in a job's latest state, and stops its worker if that calls for it.
    pub fn refresh(&mut self, queue: &str, key: &Key, job: Option<&Arc<Job>>) {
        let Some(holding) = self.held.get_mut(key) else { return };
        holding.job = job.filter(|job| job.is_held_by(holding.lease)).cloned();
        let reason = match holding.job.as_ref().map(|job| job.stopping()) {
            Some(None) => return,
            Some(Some(Why::Cancel)) => StopReason::Cancelled,
            Some(Some(Why::Deadline | Why::AttemptTimeout)) => StopReason::TimedOut,
            None => StopReason::Superseded,
        };
        let (worker, lease) = (holding.worker.clone(), holding.lease);
        if holding.assigned && holding.told.replace(reason) != Some(reason) {
            self.stop(&worker, lease, &JobId::new(queue, key.clone()), reason);
        }
        if reason == StopReason::Superseded {
            self.held.remove(key);
        }
    }

    pub fn stop(&mut self, worker: &Arc<Worker>, lease: u64, id: &JobId, reason: StopReason) {
        self.mail(worker).stops.push(Stop { token: Token::text(lease, id), reason: reason.into() });
    }

    pub fn acknowledge(&mut self, worker: &Arc<Worker>, receipt: Receipt, share: Option<Share>) {
        let mail = self.mail(worker);
        mail.receipts.push(receipt);
        mail.shares.extend(share);
    }

    /// Sends what has gathered, and returns the assignments whose worker has gone.
    pub fn flush(&mut self) -> Vec<Arc<Job>> {
        let undelivered = self.outgoing.drain(..).filter_map(|(worker, mail)| worker.send(mail).err());
        undelivered.flat_map(|mail| mail.assignments).collect()
    }

    fn mail(&mut self, worker: &Arc<Worker>) -> &mut Mail {
        let place = self.outgoing.iter().rposition(|(other, _)| Arc::ptr_eq(other, worker)).unwrap_or_else(|| {
            self.outgoing.push((worker.clone(), Mail::default()));
            self.outgoing.len() - 1
        });
        &mut self.outgoing[place].1
    }
}
