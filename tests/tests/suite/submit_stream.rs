//! `SubmitService`, and how the Rust client moves between it and single calls.

use std::time::Duration;

use futures_util::{FutureExt, StreamExt, future::try_join_all, stream};
use retake_client::{Client, Code, NewJob};
use retake_proto::{JobSpec, JobState, SubmitRequest, SubmitResponse, submit_service_client::SubmitServiceClient};
use retake_tests::{Proxy, Signal, Stack, eventually, within};
use tonic::{Status, Streaming};

const PLACES: usize = 256;

fn job(key: impl ToString) -> NewJob {
    NewJob::handler("q").key(key.to_string())
}

fn spec(key: impl ToString) -> JobSpec {
    job(key).into_spec().unwrap()
}

/// Sends `batches`, and leaves the stream open.
async fn open(stack: &Stack, batches: Vec<Vec<JobSpec>>) -> Result<Streaming<SubmitResponse>, Status> {
    let requests = stream::iter(batches).map(|jobs| SubmitRequest { jobs }).chain(stream::pending());
    Ok(SubmitServiceClient::new(stack.client.channel()).submit(requests).await?.into_inner())
}

/// Takes `count` places, which must be all that are left.
async fn fill(stack: &Stack, count: usize) -> Vec<Streaming<SubmitResponse>> {
    let streams = try_join_all((0..count).map(|_| open(stack, Vec::new()))).await.unwrap();
    assert_eq!(open(stack, Vec::new()).await.unwrap_err().code(), Code::ResourceExhausted);
    streams
}

/// Submits enough for the client to have opened its stream.
async fn warm_up(client: &Client) {
    for _ in 0..10 {
        client.submit(NewJob::handler("warm")).await.unwrap();
    }
}

#[tokio::test]
async fn a_stream_answers_each_batch_in_turn_until_one_is_over_a_limit() {
    let stack = Stack::start().await;
    let broken = JobSpec { input: "{".into(), ..spec("broken") };
    let batches = vec![vec![spec("a"), broken], vec![spec("a")], (0..256).map(spec).collect(), vec![spec("b"); 257]];
    let mut answers = open(&stack, batches).await.unwrap();
    let mut next = async || {
        let results = answers.message().await?.unwrap().results.into_iter();
        Ok::<Vec<_>, Status>(results.map(|it| (it.id, it.duplicate, Code::from(it.code))).collect())
    };
    assert_eq!(next().await.unwrap(), [("q:a".into(), false, Code::Ok), (String::new(), false, Code::InvalidArgument)]);
    assert_eq!(next().await.unwrap(), [("q:a".into(), true, Code::Ok)]);
    assert_eq!(next().await.unwrap()[255].0, "q:255");
    assert_eq!(next().await.unwrap_err().message(), "jobs: 257 entries is over the limit of 256");

    let large = job("large").input("x".repeat(64 << 10)).into_spec().unwrap();
    let refusal = open(&stack, vec![vec![large]]).await.unwrap().message().await.unwrap_err();
    assert_eq!((refusal.code(), stack.count("q", JobState::Ready).await), (Code::OutOfRange, 257));
}

#[tokio::test]
async fn a_client_needs_no_stream_and_one_that_is_dropped_makes_room() {
    let stack = Stack::start().await;
    let first = stack.server.client();
    warm_up(&first).await;
    let mut streams = fill(&stack, PLACES - 1).await;
    warm_up(&stack.client).await;
    drop(first);
    eventually("a place", async || open(&stack, Vec::new()).await.ok()).await;
    assert!(streams[0].message().now_or_never().is_none(), "only their lifetime made room");
}

#[tokio::test]
async fn a_busy_client_loses_no_try_to_the_end_of_its_stream_or_to_jobs_of_any_size() {
    let stack = Stack::start().await;
    let client = stack.server.client().patience(Duration::ZERO);
    warm_up(&client).await;
    // These were opened later, so they end later.
    let mut others = fill(&stack, PLACES - 1).await;
    let mut count = 0;
    let mut submit = async |size| {
        assert!(!client.submit(job(count).input("x".repeat(size))).await.unwrap().duplicate);
        count += 1;
    };
    // Around the size at which a job no longer fits the stream.
    for size in (64 << 10) - 40..64 << 10 {
        submit(size).await;
    }
    let until_the_end = async {
        while others[0].message().now_or_never().is_none() {
            submit(1).await;
        }
    };
    within("the streams to end", until_the_end).await;
    submit(1).await;
    assert_eq!(stack.count("q", JobState::Ready).await, count);
}

#[tokio::test]
async fn a_stream_that_ended_with_its_orchestrator_costs_the_next_submit_nothing() {
    let mut stack = Stack::start().await;
    let client = stack.server.client().patience(Duration::ZERO);
    for signal in [Signal::TERM, Signal::KILL] {
        warm_up(&client).await;
        let mut other = open(&stack, Vec::new()).await.unwrap();
        stack.server.process.signal(signal);
        assert_eq!(within("its end", other.message()).await.is_ok(), signal == Signal::TERM);
        stack.server.process.exit().await;
        stack.server.revive().await;
        client.submit(NewJob::handler("q")).await.unwrap();
    }
}

#[tokio::test]
async fn a_streamed_submit_whose_answer_is_lost_stores_one_job() {
    let stack = Stack::start().await;
    let proxy = Proxy::to(stack.server.port).await;
    let client = Client::lazy(proxy.url("http")).unwrap();
    warm_up(&client).await;
    let _others = fill(&stack, PLACES - 1).await;
    let lost = proxy.lose_reply_to(b"doomed");
    assert!(client.submit(job("doomed")).await.unwrap().duplicate, "the resend found the first try's job");
    lost.await;
    assert_eq!(stack.count("q", JobState::Ready).await, 1);
}
