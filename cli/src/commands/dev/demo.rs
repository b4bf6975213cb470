//! The handlers that `retake dev` offers.

use std::time::Duration;

use retake_worker::{Context, Failure, Worker};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::Instant;

pub fn offer(worker: Worker) -> Worker {
    worker.raw_handler("echo", echo).handler("sleep", sleep).handler("flaky", flaky)
}

async fn echo(context: Context) -> Result<String, Failure> {
    Ok(context.input_json().to_owned())
}

#[derive(Deserialize)]
struct Sleep {
    seconds: Option<f64>,
}

async fn sleep(context: Context, input: Option<Sleep>) -> Result<Value, Failure> {
    let seconds = input.and_then(|input| input.seconds).unwrap_or(5.0);
    let length =
        Duration::try_from_secs_f64(seconds).map_err(|error| Failure::business(format!("seconds: {error}")))?;
    let start = Instant::now();
    while let Some(left) = length.checked_sub(start.elapsed()) {
        context.sleep(left.min(Duration::from_secs(1))).await?;
        context.progress(start.elapsed().div_duration_f64(length));
    }
    Ok(json!({ "slept": seconds }))
}

#[derive(Deserialize)]
struct Flaky {
    failures: Option<u32>,
}

async fn flaky(context: Context, input: Option<Flaky>) -> Result<Value, Failure> {
    let (attempt, failures) = (context.attempt(), input.and_then(|input| input.failures).unwrap_or(2));
    if attempt <= failures {
        return Err(Failure::transient(format!("planned failure {attempt} of {failures}")));
    }
    Ok(json!({ "attempt": attempt }))
}
