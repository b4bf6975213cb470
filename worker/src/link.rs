//! One `Work` stream, from dialling to its end.

use std::time::Duration;

use futures_util::{StreamExt, TryFutureExt, stream::BoxStream};
use retake_client::Endpoint;
use retake_proto::{WorkRequest, WorkResponse, worker_service_client::WorkerServiceClient};
use tokio::{
    sync::mpsc,
    time::{Instant, sleep},
};
use tokio_stream::wrappers::ReceiverStream;
use tonic::Status;

/// The orchestrator speaks every 2 s. This leaves time to try several others within the worker's lease of 15 s.
const SILENCE: Duration = Duration::from_secs(5);
const LONGEST_DIAL: Duration = Duration::from_secs(10);

pub(crate) struct Link {
    /// Holds one message, so that reports gather in the pool while the stream is busy.
    pub requests: mpsc::Sender<WorkRequest>,
    pub responses: BoxStream<'static, Result<WorkResponse, Status>>,
    /// The orchestrator has answered the hello.
    pub accepted: bool,
    /// When to give the stream up, unless something is heard first.
    pub deadline: Instant,
}

impl Link {
    /// Dials as its responses are polled, after a pause that suits the number of `failures` in a row.
    pub fn open(endpoint: &Endpoint, hello: WorkRequest, failures: u32) -> Self {
        let (requests, outgoing) = mpsc::channel(1);
        let pause = pause(failures).mul_f64(rand::random_range(0.5..1.0));
        // A connection of its own, since the last one may be open and dead.
        let mut client = WorkerServiceClient::new(endpoint.channel());
        let responses = async move {
            sleep(pause).await;
            let outgoing = tokio_stream::once(hello).chain(ReceiverStream::new(outgoing));
            Ok(client.work(outgoing).await?.into_inner())
        };
        // Short at first, to leave time for another server within the orchestrator's 3 s.
        let patience = Duration::from_secs(2).saturating_mul(failures.max(1)).min(LONGEST_DIAL);
        let deadline = Instant::now() + pause + patience;
        Self { requests, responses: responses.try_flatten_stream().boxed(), accepted: false, deadline }
    }

    pub fn heard(&mut self) {
        (self.accepted, self.deadline) = (true, Instant::now() + SILENCE);
    }
}

/// Brisk for the first seconds, while running attempts can still be kept, and then gentle.
fn pause(failures: u32) -> Duration {
    Duration::from_millis(match failures {
        0 => 0,
        1..=5 => 5 << failures,
        6..=30 => 250,
        _ => 2_000,
    })
}
