//! Runs one benchmark scenario and prints one JSON line. See bench/README.md.

mod crew;
mod figures;
mod jobs;
mod redis_meter;
mod rig;
mod scenarios;
mod worker;

use std::{num::NonZeroUsize, process::ExitCode, time::Duration};

use anyhow::{Context, Result};
use clap::{Args, Parser};
use rig::Rig;
use scenarios::Scenario;
use serde::Serialize;
use serde_json::{Value, json};
use tokio::{runtime::Builder, time::timeout};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const LONGEST_RUN: Duration = Duration::from_mins(10);

#[derive(Parser)]
#[command(bin_name = "bench/run")]
pub struct Plan {
    /// An empty Redis database
    redis_url: String,
    scenario: Scenario,
    /// How many jobs [default: the scenario's own]
    #[arg(long)]
    jobs: Option<NonZeroUsize>,
    #[command(flatten)]
    knobs: Knobs,
    /// Makes this process a worker of the orchestrator at that URL
    #[arg(long, hide = true)]
    work_for: Option<String>,
}

#[derive(Args, Serialize)]
pub struct Knobs {
    #[arg(long, env = "BENCH_WORKERS", default_value = "1")]
    workers: NonZeroUsize,
    #[arg(long, env = "BENCH_SLOTS", default_value_t = 2_000)]
    slots: u32,
    #[arg(long, env = "BENCH_LANES", default_value = "4")]
    lanes: NonZeroUsize,
    #[arg(long, env = "BENCH_THREADS", default_value = "1")]
    threads: NonZeroUsize,
    #[arg(long, env = "BENCH_SERVER_THREADS", default_value = "1")]
    server_threads: NonZeroUsize,
    #[arg(long, env = "BENCH_GROUPS", default_value = "10000")]
    groups: NonZeroUsize,
    #[arg(long, env = "BENCH_LOG_LEVEL", default_value = "error")]
    log_level: String,
    #[arg(long, env = "BENCH_METRICS", default_value_t = true, action = clap::ArgAction::Set)]
    metrics: bool,
    #[arg(long, env = "BENCH_TRACE_SHARE")]
    trace_share: Option<f64>,
}

impl Plan {
    fn jobs(&self) -> usize {
        self.jobs.map_or(self.scenario.default_jobs(), NonZeroUsize::get)
    }
}

fn main() -> Result<ExitCode> {
    let mut plan = Plan::parse();
    if plan.scenario == Scenario::Cancel {
        plan.knobs.slots = plan.knobs.slots.max(plan.jobs().try_into()?);
    }
    let threads = plan.knobs.threads.get();
    let mut builder = if threads == 1 { Builder::new_current_thread() } else { Builder::new_multi_thread() };
    let runtime = builder.worker_threads(threads).enable_all().build()?;
    if let Some(server) = &plan.work_for {
        runtime.block_on(worker::work(&plan, server))?;
        return Ok(ExitCode::SUCCESS);
    }

    let measured = runtime.block_on(measure(&plan));
    let exit = if measured.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE };
    let mut line = measured.unwrap_or_else(|error| json!({ "error": format!("{error:#}") }));
    line["peer"] = json!("retake");
    line["version"] = json!(env!("CARGO_PKG_VERSION"));
    line["scenario"] = json!(plan.scenario);
    line["jobs"] = json!(plan.jobs());
    line["tuning"] = json!(plan.knobs);
    println!("{line}");
    Ok(exit)
}

async fn measure(plan: &Plan) -> Result<Value> {
    let run = async { plan.scenario.run(&mut Rig::start(plan).await?).await };
    timeout(LONGEST_RUN, run).await.context("the run took too long")?
}
