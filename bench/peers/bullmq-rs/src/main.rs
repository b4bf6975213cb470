//! BullMQ's official Rust crate.

#[path = "../../protocol.rs"]
mod protocol;

use bullmq::{
    BulkJob, Job, JobOptions, Queue, QueueOptions, Worker, WorkerOptions, options::RedisConnectionOptions,
    types::BackoffStrategy, worker::CancellationToken,
};
use protocol::{NewJob, Peer, Result, Setup, now_ms};
use serde_json::Value;

struct BullMq(Queue);

fn connection(setup: &Setup) -> RedisConnectionOptions {
    RedisConnectionOptions { url: setup.url.clone(), ..Default::default() }
}

fn options(job: &NewJob) -> JobOptions {
    let timestamp = job.due_ms.map(|_| now_ms() as u64);
    JobOptions {
        attempts: job.retry.map(|(attempts, _)| attempts as _),
        backoff: job.retry.map(|(_, delay_ms)| BackoffStrategy::Fixed(delay_ms)),
        delay: job.due_ms.zip(timestamp).map(|(due_ms, now_ms)| due_ms.saturating_sub(now_ms)),
        timestamp,
        ..JobOptions::default()
    }
}

impl Peer for BullMq {
    async fn connect(setup: &Setup) -> Result<Self> {
        Ok(Self(Queue::with_options("bench", QueueOptions::new().connection(connection(setup))).await?))
    }

    async fn submit(&self, job: NewJob) -> Result<()> {
        self.0.add("job", &job.input).options(options(&job)).await?;
        Ok(())
    }

    async fn submit_bulk(&self, jobs: Vec<NewJob>) -> Result<()> {
        self.0
            .add_bulk(jobs.iter().map(|job| BulkJob::with_options("job", &job.input, options(job))).collect())
            .await?;
        Ok(())
    }

    async fn sample(&self, size: usize) -> Result<Vec<[Value; 2]>> {
        let pair =
            |job: &Job| Ok([job.data()["i"].clone(), serde_json::from_str::<Value>(job.returnvalue())?["ok"].take()]);
        self.0.get_completed(0, (size - 1) as _).await?.iter().map(pair).collect()
    }

    async fn work(setup: &'static Setup) -> Result<()> {
        let handler = move |job: Job, _: CancellationToken| async move {
            let outcome = setup.handle(job.data(), job.attempts_made() as usize + 1).await;
            outcome.map_err(|error| bullmq::Error::ProcessingError(error.to_string()))
        };
        let options = WorkerOptions { connection: connection(setup), concurrency: setup.slots, ..Default::default() };
        let worker = Worker::with_options("bench", handler, options).await?;
        // Unread events would pile up without limit.
        while worker.next_event().await.is_some() {}
        Ok(())
    }
}

fn main() -> Result<()> {
    protocol::main::<BullMq>()
}
