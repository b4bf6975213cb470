//! What the rest of the orchestrator can ask of a queue's runner.

use std::{
    collections::VecDeque,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use bytes::Bytes;
use parking_lot::Mutex;
use retake_proto::QueueSettings;
use tokio::sync::{OwnedSemaphorePermit, mpsc, oneshot};

use crate::{
    job::{Job, Key, Token},
    rules::{Event, Refusal, Report},
    store::{Hint, Stream},
    workers::Worker,
};

#[derive(Clone)]
pub struct QueueHandle {
    pub(super) inbox: mpsc::UnboundedSender<Message>,
    /// Apart from the inbox, so that abandoned ones can be dropped while the runner waits for Redis.
    pub(super) submits: Arc<Mutex<VecDeque<Request>>>,
    pub(super) is_restricted: Arc<AtomicBool>,
}

pub enum Message {
    Requests(Vec<Request>),
    /// A worker serves this queue, and already holds these of its jobs.
    Attach(Arc<Worker>, Vec<Token>),
    /// Slots that the runner was waiting for.
    Slots(Stream, u32),
    Hint(Hint),
    /// Something may have been missed: look at everything.
    Audit,
    /// Redis does not list the queue, as after it has lost its data.
    Register,
    Delivered {
        letter: u64,
    },
    Configure(Box<QueueSettings>, oneshot::Sender<()>),
}

pub struct Request {
    pub key: Key,
    pub action: Action,
    pub reply: Reply,
    pub share: Option<Share>,
    /// The job as the sender has read it, which saves the runner a read unless it has changed since.
    pub known: Option<Arc<Job>>,
}

/// A part of the sender's memory budget, which is what bounds a runner's inbox.
pub type Share = Arc<OwnedSemaphorePermit>;

pub enum Action {
    Create {
        job: NewJob,
        /// Keys are nearly always new, so Redis is read for one only after it has proved taken.
        look_first: bool,
    },
    Apply(Event),
}

pub struct NewJob {
    pub job: Arc<Job>,
    /// The content of the input and the playbook, where they are stored apart.
    pub input: Bytes,
    pub playbook: Bytes,
}

/// Who hears of a request's result, once it is stored.
pub enum Reply {
    Nobody,
    Caller(oneshot::Sender<Answer>),
    Receipt {
        worker: Arc<Worker>,
        token: String,
        sequence: u32,
    },
    /// Send the assignment, if the job is still the worker's.
    Assign {
        worker: Arc<Worker>,
        lease: u64,
    },
    /// Look after an assignment that the worker got on an earlier stream.
    Adopt {
        worker: Arc<Worker>,
        lease: u64,
    },
}

pub type Answer = Result<Applied, Refusal>;

pub struct Applied {
    pub job: Arc<Job>,
    /// The job to create was there already.
    pub duplicate: bool,
}

impl QueueHandle {
    /// A runner stops only with the process, and then nobody needs an answer.
    pub fn send(&self, message: Message) {
        _ = self.inbox.send(message);
    }

    pub fn submit(&self, requests: Vec<Request>) {
        let mut submits = self.submits.lock();
        if submits.is_empty() {
            self.send(Message::Requests(Vec::new()));
        }
        submits.extend(requests);
    }

    /// Frees the memory of the oldest submits, as far as their callers have given up.
    pub fn drop_abandoned(&self) {
        let mut submits = self.submits.lock();
        while submits.pop_front_if(|request| request.is_abandoned()).is_some() {}
    }

    /// False if the queue is known to have no limits, which spares asking Redis what holds a job.
    pub fn may_be_restricted(&self) -> bool {
        self.is_restricted.load(Relaxed)
    }
}

impl Action {
    pub fn create(job: NewJob) -> Self {
        Self::Create { job, look_first: false }
    }
}

impl Request {
    pub fn new(key: Key, event: Event, reply: Reply) -> Self {
        Self { key, action: Action::Apply(event), reply, share: None, known: None }
    }

    /// A request, and its answer.
    pub fn ask(key: Key, action: Action, share: Option<Share>) -> (Self, impl Future<Output = Answer>) {
        let (caller, answer) = oneshot::channel();
        let answer = async { answer.await.unwrap_or(Err(Refusal::Closing)) };
        (Self { key, action, reply: Reply::Caller(caller), share, known: None }, answer)
    }

    /// Ends a job's assignment on its worker's behalf.
    pub fn report_for(job: &Job, report: Report) -> Option<Self> {
        let event = Event::Report { lease: job.state.claim.as_ref()?.lease, report, news: None };
        Some(Self::new(job.id.key.clone(), event, Reply::Nobody))
    }

    /// A caller that has given up was told that the call failed, so it had better not take effect.
    pub(super) fn is_abandoned(&self) -> bool {
        matches!(&self.reply, Reply::Caller(caller) if caller.is_closed())
    }

    /// About how many bytes it adds to a commit.
    pub(super) fn weight(&self) -> usize {
        match &self.action {
            Action::Create { job, .. } => job.weight(),
            Action::Apply(event) => event.weight(),
        }
    }
}

impl NewJob {
    pub fn weight(&self) -> usize {
        prost::Message::encoded_len(&*self.job.spec) + self.input.len() + self.playbook.len()
    }
}
