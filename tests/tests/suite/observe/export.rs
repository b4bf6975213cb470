//! Spans on their way to a collector.

use retake_client::NewJob;
use retake_tests::{Process, Signal, Stack, free_port, report, retake};
use tokio::net::TcpListener;

use super::{Collector, metrics::until_metric};

#[tokio::test]
async fn jobs_go_on_while_the_collector_says_nothing_and_what_overflows_is_counted() {
    let silent = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let endpoint = format!("http://{}", silent.local_addr().unwrap());
    let for_ever = ("OTEL_EXPORTER_OTLP_TIMEOUT", "3600000");
    let variables = [("OTEL_EXPORTER_OTLP_ENDPOINT", &*endpoint), for_ever, ("OTEL_BSP_MAX_QUEUE_SIZE", "10")];
    let mut stack = Stack::with_variables(&variables).await;
    let mut worker = stack.server.puppet("q", 1).await;
    for _ in 0..30 {
        stack.submit(NewJob::handler("q")).await;
        worker.answer(report::success("1")).await;
    }
    // One batch is on its way, and ten spans wait.
    until_metric(&stack, r#"retake_spans_total{result="dropped"}"#, |dropped| dropped >= 40.0).await;
    stack.server.process.signal(Signal::TERM);
    assert!(stack.server.process.exit().await.success());
}

#[tokio::test]
async fn spans_that_cannot_be_delivered_are_counted_and_complained_of() {
    let endpoint = format!("http://127.0.0.1:{}", free_port());
    let stack = Stack::with_variables(&[("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", &endpoint)]).await;
    stack.submit(NewJob::handler("q")).await;
    stack.server.process.stderr_line("Spans are being dropped (1 so far)").await;
    until_metric(&stack, r#"retake_spans_total{result="dropped"}"#, |dropped| dropped == 1.0).await;
}

#[tokio::test]
async fn shutdown_sends_the_spans_that_wait() {
    let collector = Collector::start().await;
    let stack = Stack::with_variables(&[collector.variable(), ("OTEL_BSP_SCHEDULE_DELAY", "3600000")]).await;
    let id = stack.submit(NewJob::handler("q")).await;
    collector.named("send q").await;
    let trace = stack.client.cancel(&id, "").await.unwrap().trace_id;
    stack.server.process.signal(Signal::TERM);
    collector.expect(&trace, &["send q", "  cancel"]).await;
}

#[tokio::test]
async fn an_endpoint_that_is_no_url_is_refused_at_the_start() {
    let mut command = retake(&["serve", "--redis", &format!("redis://127.0.0.1:{}", free_port())]);
    let mut server = Process::spawn(command.env("OTEL_EXPORTER_OTLP_ENDPOINT", "http://not a url"));
    assert!(!server.exit().await.success());
    assert!(server.stderr().contains("OTEL_EXPORTER_OTLP_ENDPOINT"), "{}", server.stderr());
}
