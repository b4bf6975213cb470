//! The requests that go to Redis together, and what the rules make of them. No I/O.

use std::sync::Arc;

use foldhash::fast::RandomState;
use indexmap::IndexMap;

use super::{Action, Answer, Applied, NewJob, Request};
use crate::{
    clock::Micros,
    job::{Job, Key, Part, record::Letter},
    rules::{self, Effect, Event, Refusal},
    store::{self, Commit},
};

/// How long the orchestrator that wrote a letter has to deliver it, before any other may.
const DELIVERY_TIME: Micros = 2_000_000;

#[derive(Default)]
pub struct Batch {
    /// Stamps every state that the batch changes.
    revision: u64,
    pub drafts: IndexMap<Key, Draft, RandomState>,
    /// In the order in which they came.
    pub entries: Vec<Entry>,
}

/// All that a batch does to one job.
#[derive(Default)]
pub struct Draft {
    pub before: Option<Arc<Job>>,
    pub after: Option<Arc<Job>>,
    pub effects: Vec<Effect>,
    pub letter: Option<(u64, Letter)>,
    must_read: bool,
    /// Left out of the commit. Its requests are for a later batch.
    pub withdrawn: bool,
}

pub struct Entry {
    pub request: Request,
    pub draft: usize,
    /// `None` if it has to wait for a later batch.
    pub answer: Option<Answer>,
}

impl Batch {
    /// `cached` gives a job as this process last saw it. The commit's guards catch one that is out of date.
    pub fn new(requests: Vec<Request>, mut cached: impl FnMut(&Key) -> Option<Arc<Job>>) -> Self {
        let mut drafts = IndexMap::with_capacity_and_hasher(requests.len(), RandomState::default());
        let enter = |mut request: Request| {
            let known = request.known.take();
            let slot = drafts.entry(request.key.clone());
            let index = slot.index();
            let draft = slot.or_insert_with(|| Draft { before: cached(&request.key).or(known), ..Draft::default() });
            let presumed_new = matches!(request.action, Action::Create { look_first: false, .. });
            draft.must_read |= draft.before.is_none() && !presumed_new;
            Entry { request, draft: index, answer: None }
        };
        let entries = requests.into_iter().map(enter).collect();
        Self { revision: store::stamp(), drafts, entries }
    }

    pub fn keys_to_read(&self) -> Vec<Key> {
        self.drafts.iter().filter(|(_, draft)| draft.must_read).map(|(key, _)| key.clone()).collect()
    }

    /// Applies every request, given the jobs of `keys_to_read`.
    pub fn decide(&mut self, read: Vec<Option<Job>>, now: Micros) {
        let mut read = read.into_iter();
        for draft in self.drafts.values_mut() {
            if draft.must_read {
                draft.before = read.next().flatten().map(Arc::new);
            }
            draft.after.clone_from(&draft.before);
        }
        for entry in &mut self.entries {
            let draft = &mut self.drafts[entry.draft];
            entry.answer = match &entry.request.action {
                Action::Create { job, .. } => draft.create(job, self.revision, now),
                Action::Apply(event) => Some(draft.apply(event, self.revision, now)),
            };
        }
    }

    pub fn commit(&self, now: Micros) -> Commit {
        let mut commit = Commit::new(self.revision);
        for (key, draft) in self.drafts.iter().filter(|(_, draft)| !draft.withdrawn) {
            commit.expect(key, draft.before.as_deref());
            commit.write(key, draft.before.as_deref(), draft.after.as_deref(), &draft.effects);
            if let Some((number, letter)) = &draft.letter {
                commit.post(*number, letter, now + DELIVERY_TIME);
            }
        }
        commit
    }

    /// Leaves out jobs that were not as the batch took them to be.
    pub fn withdraw(&mut self, keys: &[Key]) {
        for key in keys {
            if let Some(draft) = self.drafts.get_mut(key) {
                draft.withdrawn = true;
            }
        }
    }

    /// Leaves out the jobs that are submitted, and gives up those that are known to be no duplicates.
    pub fn refuse_new_jobs(&mut self) -> Vec<Request> {
        for draft in self.drafts.values_mut() {
            draft.withdrawn |= draft.before.is_none() && draft.after.as_ref().is_some_and(|job| !job.is_child());
        }
        let is_refused = |entry: &mut Entry| {
            let draft = &self.drafts[entry.draft];
            let is_submit = matches!(&entry.request.action, Action::Create { job, .. } if !job.job.is_child());
            is_submit && draft.must_read && draft.before.is_none()
        };
        self.entries.extract_if(.., is_refused).map(|entry| entry.request).collect()
    }
}

impl Draft {
    fn create(&mut self, new: &NewJob, revision: u64, now: Micros) -> Option<Answer> {
        match (&self.before, &self.after) {
            (_, Some(job)) if job.same_submission(&new.job) => Some(Ok(Applied { job: job.clone(), duplicate: true })),
            (_, Some(_)) => Some(Err(Refusal::KeyTaken)),
            // One commit cannot both remove a job and make another of its name.
            (Some(_), None) => None,
            (None, None) => {
                let contents = [(Part::Input, &new.input), (Part::Playbook, &new.playbook)];
                let apart = contents.into_iter().filter(|(_, content)| !content.is_empty());
                self.effects = apart.map(|(part, content)| Effect::Keep(part, content.clone())).collect();
                self.after = Some(new.job.clone());
                Some(match new.job.is_child() {
                    true => self.apply(&Event::Born, revision, now),
                    false => Ok(Applied { job: new.job.clone(), duplicate: false }),
                })
            }
        }
    }

    fn apply(&mut self, event: &Event, revision: u64, now: Micros) -> Answer {
        let before = self.after.as_ref().ok_or(Refusal::NotFound)?;
        let (mut job, effects) = rules::step(before, event, now)?;
        if job.state != before.state {
            job.revision = revision;
        }
        let job = Arc::new(job);
        self.after = Some(job.clone());
        for effect in effects {
            match effect {
                Effect::Remove => self.after = None,
                Effect::Send(message) => {
                    let blank = || (store::stamp(), Letter { from: job.id.text(), messages: Vec::new() });
                    self.letter.get_or_insert_with(blank).1.messages.push(message);
                }
                effect => self.effects.push(effect),
            }
        }
        Ok(Applied { job, duplicate: false })
    }

    pub fn is_changed(&self) -> bool {
        let revision = |job: &Option<Arc<Job>>| job.as_ref().map(|job| job.revision);
        revision(&self.before) != revision(&self.after)
    }
}
