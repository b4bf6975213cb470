//! Merges submits into batches: those that arrive while earlier ones are in flight go out together.

use std::sync::Arc;

use tokio::{
    sync::{Semaphore, mpsc, oneshot},
    time::Instant,
};

use crate::{
    Error, Result, Submitted,
    batch::{Batch, Keyed},
    resend::Caller,
};

/// Batches in flight. With two, one travels while Redis works on the other; more would only be smaller.
const LANES: usize = 2;
/// Past this many, a submit waits for room.
const BACKLOG: usize = 4_096;

struct Waiting {
    job: Keyed,
    since: Instant,
    reply: oneshot::Sender<Result<Submitted>>,
}

pub(crate) struct Merger(mpsc::Sender<Waiting>);

impl Merger {
    /// Its task ends when it is dropped.
    pub fn start(caller: Arc<Caller>) -> Self {
        let (sender, backlog) = mpsc::channel(BACKLOG);
        tokio::spawn(merge(caller, backlog));
        Self(sender)
    }

    pub async fn submit(&self, job: Keyed) -> Result<Submitted> {
        let (reply, answer) = oneshot::channel();
        // A failed send drops `reply`, which is reported below.
        _ = self.0.send(Waiting { job, since: Instant::now(), reply }).await;
        answer.await.unwrap_or_else(|_| {
            Err(Error::Refused { code: tonic::Code::Cancelled, message: "the client's runtime has stopped".into() })
        })
    }
}

async fn merge(caller: Arc<Caller>, mut backlog: mpsc::Receiver<Waiting>) {
    let lanes = Arc::new(Semaphore::new(LANES));
    let mut next = None;
    while let Ok(lane) = lanes.clone().acquire_owned().await {
        if next.is_none() {
            next = backlog.recv().await;
        }
        let Some(since) = next.as_ref().map(|oldest| oldest.since) else { return };
        let (mut batch, mut replies) = (Batch::default(), Vec::new());
        while let Some(waiting) = next.take().or_else(|| backlog.try_recv().ok()) {
            if let Some(job) = batch.offer(waiting.job) {
                next = Some(Waiting { job, ..waiting });
                break;
            }
            replies.push(waiting.reply);
        }
        let caller = caller.clone();
        tokio::spawn(async move {
            for (reply, result) in replies.into_iter().zip(batch.send(&caller, since).await) {
                _ = reply.send(result);
            }
            drop(lane);
        });
    }
}
