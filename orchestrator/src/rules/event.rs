//! What can happen to a job, and what the rules answer.

use bytes::Bytes;
use prost::Message as _;
use retake_proto::{Error, JobState};

use crate::{
    clock::Micros,
    job::{
        Part, Payload,
        record::{Attempt, Message, message::Birth},
    },
};

#[derive(Clone, Debug)]
pub enum Event {
    /// This child was just stored.
    Born,
    /// Redis has given the job to a worker, which has not been told yet.
    Claimed {
        lease: u64,
    },
    Update {
        lease: u64,
        news: Box<News>,
    },
    Report {
        lease: u64,
        report: Report,
        news: Option<Box<News>>,
    },
    /// Time has passed.
    Tick,
    Cancel {
        by: Operator,
        reason: String,
    },
    Retry {
        by: Operator,
        from_start: bool,
        expected_attempt: u32,
    },
    Skip {
        by: Operator,
        output: Payload,
        expected_attempt: u32,
    },
    RunNow {
        by: Operator,
    },
    Delete,
    /// An operator's event for one of the many jobs that matched a filter at `as_of`.
    Bulk {
        event: std::sync::Arc<Event>,
        as_of: Micros,
    },
    /// Retention: delete the job if it is still as it ended at this time.
    Expire {
        ended: Micros,
    },
    /// This child's parent wants it.
    Confirmed,
    /// This child's parent is gone, or keeps it no longer.
    Disowned,
    ChildEnded {
        id: String,
    },
    /// Framed lines of a descendant's.
    Log(Vec<u8>),
}

/// The name of the caller's token, where there is one.
pub type Operator = Option<std::sync::Arc<str>>;

/// How an assignment ends.
#[derive(Clone, Debug)]
pub enum Report {
    Success(Payload),
    /// `Error.business` says which kind.
    Failure(Box<Error>),
    Cancelled(String),
    Suspend(Box<Suspension>),
    Release,
    /// The worker went away, or its shutdown cut the assignment short.
    Lost,
}

#[derive(Clone, Debug, Default)]
pub struct Suspension {
    pub delay: Option<Micros>,
    pub children: Vec<NewChild>,
    pub wake_on_any: bool,
    pub cancel_children: bool,
}

#[derive(Clone, Debug, Default)]
pub struct NewChild {
    pub key: String,
    /// Empty: the parent's.
    pub queue: String,
    pub birth: Birth,
    /// Why it cannot run as asked.
    pub refusal: Option<Error>,
}

/// What a worker says of an assignment besides how it ended.
#[derive(Clone, Debug, Default)]
pub struct News {
    pub checkpoint: Option<Payload>,
    pub sequence: u32,
    pub progress: Option<f64>,
    pub lines: Vec<String>,
    pub step: String,
    /// Replaces the job's message, if the report ends the job.
    pub message: String,
}

/// What has to be stored or told with a job's new state.
#[derive(Clone, Debug, PartialEq)]
pub enum Effect {
    /// The content of a blob that is stored apart.
    Keep(Part, Bytes),
    /// An attempt that is no longer the latest.
    Archive(Attempt),
    /// Framed lines, and how long the log was before them.
    Append {
        length: u64,
        lines: Vec<u8>,
    },
    /// A line for the server's own log.
    Announce {
        warning: bool,
        text: String,
    },
    Send(Message),
    Remove,
}

/// Why an event changed nothing.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Refusal {
    #[error("there is no such job")]
    NotFound,
    #[error("the token no longer holds the job")]
    Stale,
    #[error("the job is {state}; {needs}")]
    WrongState { state: JobState, needs: &'static str },
    #[error("this is a child job; act on its root, {0}")]
    Child(String),
    #[error("expected_attempt is {expected}, but the job has made {actual} attempts")]
    Outdated { expected: u32, actual: u32 },
    #[error("output: too large to go to a worker with this job's input, playbook and variables (limit: 4 MiB)")]
    SkipTooLarge,
    #[error("a job with this key exists, and has another spec")]
    KeyTaken,
    #[error("Redis is full (maxmemory), so no job is accepted until it has room")]
    Full,
    #[error("the orchestrator is shutting down")]
    Closing,
}

impl Event {
    /// About how many bytes of users' data it carries.
    pub fn weight(&self) -> usize {
        let of_news = |news: &News| {
            news.checkpoint.as_ref().map_or(0, |it| it.blob.content_len())
                + news.lines.iter().map(String::len).sum::<usize>()
        };
        let of_report = |report: &Report| match report {
            Report::Success(output) => output.blob.content_len(),
            Report::Failure(error) => error.encoded_len(),
            Report::Suspend(suspension) => suspension.children.iter().map(|child| child.birth.encoded_len()).sum(),
            Report::Cancelled(_) | Report::Release | Report::Lost => 0,
        };
        match self {
            Self::Update { news, .. } => of_news(news),
            Self::Report { report, news, .. } => of_report(report) + news.as_deref().map_or(0, of_news),
            Self::Skip { output, .. } => output.blob.content_len(),
            Self::Log(lines) => lines.len(),
            _ => 0,
        }
    }
}
