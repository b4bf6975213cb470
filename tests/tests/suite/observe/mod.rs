//! Traces, metrics and logs.

mod collector;
mod export;
mod logs;
mod metrics;
mod propagation;
mod traces;

use collector::Collector;
use retake_client::NewJob;
use retake_proto::{Job, JobSpec};
use retake_tests::{Orchestrator, Redis, Stack, within};

const CALLERS_TRACE: &str = "4bf92f3577b34da6a3ce929d0e0e4736";
const CALLERS_SPAN: &str = "00f067aa0ba902b7";

async fn stack_with(variables: &[(&str, &str)]) -> Stack {
    let redis = Redis::start().await;
    let server = Orchestrator::start_with(&redis.url(), |command| _ = command.envs(variables.iter().copied())).await;
    Stack { client: server.client(), server, redis }
}

async fn traced_stack() -> (Stack, Collector) {
    let collector = Collector::start().await;
    (stack_with(&[collector.variable()]).await, collector)
}

fn callers_context(flags: &str) -> String {
    format!("00-{CALLERS_TRACE}-{CALLERS_SPAN}-{flags}")
}

fn under(traceparent: &str, job: NewJob) -> JobSpec {
    JobSpec { traceparent: traceparent.into(), ..job.into_spec().unwrap() }
}

async fn end_of(stack: &Stack, id: &str) -> Job {
    within("a job to end", stack.client.wait(id)).await.unwrap()
}
