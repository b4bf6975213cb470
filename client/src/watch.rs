//! Follows a job to its end, across broken streams.

use futures_util::{StreamExt, TryStreamExt, stream, stream::BoxStream};
use retake_proto::{Job, JobState, WatchJobRequest, WatchJobResponse, json};
use serde::de::DeserializeOwned;
use tonic::Streaming;

use crate::{Client, Error, NewJob, Result, error::required};

enum Watch {
    Closed,
    Open(Box<Streaming<WatchJobResponse>>),
    Ended,
}

impl Client {
    /// Submits the job, waits for its end and gives its output. Dropping the future does not cancel the job.
    pub async fn run<T: DeserializeOwned>(&self, job: impl Into<NewJob>) -> Result<T> {
        self.output(&self.submit(job).await?.id).await
    }

    /// Waits for the job's end and gives its output, or [`Error::Failed`] or [`Error::Cancelled`].
    pub async fn output<T: DeserializeOwned>(&self, id: &str) -> Result<T> {
        let job = Box::new(self.wait(id).await?);
        match job.state() {
            JobState::Succeeded => serde_json::from_str(json::or_null(&job.output))
                .map_err(|problem| Error::Output { job, problem: problem.to_string() }),
            JobState::Cancelled => Err(Error::Cancelled(job)),
            _ => Err(Error::Failed(job)),
        }
    }

    /// Gives the job once it has ended, however that was.
    pub async fn wait(&self, id: &str) -> Result<Job> {
        required(self.watch(id).try_fold(None, |_, job| async { Ok(Some(job)) }).await?)
    }

    /// The job now, then as it changes, until it ends. A state may be missed, or repeated after a reconnect.
    pub fn watch(&self, id: &str) -> BoxStream<'static, Result<Job>> {
        let states = stream::try_unfold((self.clone(), id.to_owned(), Watch::Closed), |(client, id, watch)| async {
            let (job, stream) = match watch {
                Watch::Ended => return Ok(None),
                Watch::Closed => client.open_watch(&id).await?,
                Watch::Open(mut stream) => match stream.message().await {
                    Ok(Some(response)) => (required(response.job)?, stream),
                    // If the reason lasts, opening the stream again reports it.
                    Ok(None) | Err(_) => client.open_watch(&id).await?,
                },
            };
            let watch = if job.state().has_ended() { Watch::Ended } else { Watch::Open(stream) };
            Ok(Some((job, (client, id, watch))))
        });
        states.boxed()
    }

    async fn open_watch(&self, id: &str) -> Result<(Job, Box<Streaming<WatchJobResponse>>)> {
        let send = || async { self.caller.jobs().watch_job(WatchJobRequest { id: id.into() }).await };
        let (first, stream) = self.caller.open(send).await?;
        Ok((required(first.job)?, Box::new(stream)))
    }
}
