//! What the shared scenarios need from a job queue's client, and how Retake's gives it.

use std::collections::HashMap;

use anyhow::{Result, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use retake_client::{Client, JobFilter, JobState, NewJob};

use crate::{
    figures::now_ms,
    jobs::{Input, Output, numbered},
    load::Load,
};

/// How many stored jobs a run reads back.
pub const SAMPLE: usize = 100;

pub trait Contender {
    /// The process that submits.
    fn process_id(&self) -> Option<u32>;

    async fn submit_load(&self, load: &Load) -> Result<()>;

    /// Submits job `i` and awaits `effect`. Also gives the time just before the library's call.
    async fn submit_and<T>(&self, i: usize, effect: impl Future<Output = Result<T>>) -> Result<(f64, T)>;

    /// Untimed, between filling the queue and working it off.
    async fn prepare(&self) -> Result<()> {
        Ok(())
    }

    /// Cheap enough to poll.
    async fn count(&self, queue: &str, state: JobState) -> Result<u64>;

    /// By the state's name.
    async fn counts(&self, queue: &str) -> Result<HashMap<String, u64>>;

    /// The numbers in the input and the output of up to [`SAMPLE`] jobs in `state`, if outputs are stored.
    async fn sample(&self, queue: &str, state: JobState, attempts: u32) -> Result<Option<Vec<[usize; 2]>>>;
}

/// Gives the jobs' ids in order.
pub async fn submit_batches(client: &Client, load: &Load, job: impl Fn(usize) -> NewJob) -> Result<Vec<String>> {
    let size = load.batch.unwrap_or(1);
    let batch = |first: usize| client.submit_all((first..load.jobs.min(first + size)).map(|i| load.placed(i, job(i))));
    let batches = stream::iter((0..load.jobs).step_by(size)).map(batch).buffered(load.lanes);
    Ok(batches.flat_map(stream::iter).map_ok(|submitted| submitted.id).try_collect().await?)
}

impl Contender for Client {
    fn process_id(&self) -> Option<u32> {
        Some(std::process::id())
    }

    async fn submit_load(&self, load: &Load) -> Result<()> {
        if load.batch.is_some() {
            return submit_batches(self, load, |i| load.job(i)).await.map(drop);
        }
        let submits = stream::iter(0..load.jobs).map(|i| self.submit(load.placed(i, load.job(i))));
        Ok(submits.buffer_unordered(load.lanes).map_ok(drop).try_collect().await?)
    }

    async fn submit_and<T>(&self, i: usize, effect: impl Future<Output = Result<T>>) -> Result<(f64, T)> {
        let asked = now_ms();
        self.submit(numbered(i)).await?;
        Ok((asked, effect.await?))
    }

    async fn count(&self, queue: &str, state: JobState) -> Result<u64> {
        let counts = self.counts(queue).await?;
        let count = |state: JobState| counts.get(state.name()).copied().unwrap_or(0);
        ensure!(state == JobState::Failed || count(JobState::Failed) == 0, "a job failed");
        Ok(count(state))
    }

    async fn counts(&self, queue: &str) -> Result<HashMap<String, u64>> {
        Ok(self.queue(queue).await?.counts.into_iter().collect())
    }

    async fn sample(&self, queue: &str, state: JobState, attempts: u32) -> Result<Option<Vec<[usize; 2]>>> {
        let filter = JobFilter { queue: queue.into(), state: state.into(), ..JobFilter::default() };
        let mut pairs = Vec::new();
        for listed in self.list(filter).take(SAMPLE).try_collect::<Vec<_>>().await? {
            let job = self.get(&listed.id).await?;
            ensure!(job.attempt_count == attempts, "{} counts {} attempts", job.id, job.attempt_count);
            if state == JobState::Succeeded {
                let input: Input = serde_json::from_str(&job.spec.unwrap_or_default().input)?;
                pairs.push([input.i, serde_json::from_str::<Output>(&job.output)?.ok]);
            }
        }
        Ok((state == JobState::Succeeded).then_some(pairs))
    }
}
