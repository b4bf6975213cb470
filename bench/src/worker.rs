//! A worker process. It starts at the first line on stdin, and at the second says how often it ran each job.

use std::{
    future::pending,
    sync::atomic::{AtomicU32, Ordering::Relaxed},
};

use anyhow::Result;
use retake_worker::{Context, Failure, Worker, playbook::Runner};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, BufReader, stdin};

use crate::{
    Plan,
    figures::now_ms,
    jobs::{HANDLER, Input, Output},
    scenarios::Scenario,
};

/// A line on a worker's stdout.
#[derive(Deserialize, Serialize)]
pub enum Word {
    Ready,
    Started(Moment),
    Stopped(Moment),
    Runs(Vec<u32>),
}

#[derive(Deserialize, Serialize)]
pub struct Moment {
    pub job: usize,
    pub at_ms: f64,
}

fn say(word: &Word) {
    println!("{}", serde_json::json!(word));
}

pub async fn work(plan: &Plan, server: &str) -> Result<()> {
    let scenario = plan.scenario;
    let runs: &[AtomicU32] = (0..plan.jobs()).map(|_| AtomicU32::new(0)).collect::<Vec<_>>().leak();
    let worker = Worker::new(server).slots(plan.knobs.slots).handler(HANDLER, move |context, input: Input| {
        runs[input.i].fetch_add(1, Relaxed);
        handle(scenario, context, input.i)
    });
    let worker = worker.playbooks(Runner::new(server)).queue(HANDLER);

    let mut orders = BufReader::new(stdin()).lines();
    say(&Word::Ready);
    orders.next_line().await?;
    tokio::select! {
        ended = worker.run_until(pending()) => ended?,
        _ = orders.next_line() => say(&Word::Runs(runs.iter().map(|count| count.load(Relaxed)).collect())),
    }
    Ok(())
}

async fn handle(scenario: Scenario, context: Context, job: usize) -> Result<Output, Failure> {
    let now = || Moment { job, at_ms: now_ms() };
    match scenario {
        Scenario::RetryStorm if context.attempt() < 3 => return Err(Failure::transient("not yet")),
        Scenario::BulkRetry => return Err(Failure::transient("the service is down")),
        Scenario::Latency | Scenario::Timer => say(&Word::Started(now())),
        Scenario::Cancel | Scenario::Crash => {
            say(&Word::Started(now()));
            context.token().cancelled().await;
            say(&Word::Stopped(now()));
            return Err(Failure::cancelled("as asked"));
        }
        _ => {}
    }
    Ok(Output { ok: job })
}
