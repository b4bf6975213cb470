//! Traces, metrics and logs.

mod collector;
mod export;
mod logs;
mod metrics;
mod propagation;
mod traces;

use collector::Collector;
use retake_client::NewJob;
use retake_proto::JobSpec;
use retake_tests::Stack;

const CALLERS_TRACE: &str = "4bf92f3577b34da6a3ce929d0e0e4736";
const CALLERS_SPAN: &str = "00f067aa0ba902b7";

async fn traced_stack() -> (Stack, Collector) {
    let collector = Collector::start().await;
    (Stack::with_variables(&[collector.variable()]).await, collector)
}

fn callers_context(flags: &str) -> String {
    format!("00-{CALLERS_TRACE}-{CALLERS_SPAN}-{flags}")
}

fn under(traceparent: &str, job: NewJob) -> JobSpec {
    JobSpec { traceparent: traceparent.into(), ..job.into_spec().unwrap() }
}
