//! The `retake` command: as a worker that runs a program for each job, and how long it takes to answer.

use std::time::Instant;

use anyhow::{Result, ensure};
use retake_client::JobState;
use retake_worker::process::Group;
use serde_json::{Value, json};

use crate::{
    figures::percentiles,
    jobs::{HANDLER, numbered},
    rig::{Rig, retake},
};

pub async fn exec(rig: &mut Rig<'_>) -> Result<Value> {
    rig.fill(numbered).await?;
    let mut worker = retake()?;
    // Renaming the input's `i` makes it the right output.
    worker.args(["worker", "--server", &rig.url, "--exec", &format!("{HANDLER}=sed s/i/ok/")]);
    worker.args(["--slots", &rig.knobs.slots.to_string(), "--log-level", &rig.knobs.log_level]);
    let work = async |rig: &mut Rig| {
        let (_group, mut child) = Group::spawn(&mut worker)?;
        tokio::select! {
            done = rig.until_all(JobState::Succeeded) => done,
            status = child.wait() => anyhow::bail!("the worker ended with {}", status?),
        }
    };
    let figures = rig.rate("jobs_per_s", rig.jobs, work).await?;
    rig.check_jobs(JobState::Succeeded, 1).await?;
    Ok(figures)
}

/// `jobs` is the number of runs of each command.
pub async fn start(rig: &mut Rig<'_>) -> Result<Value> {
    let id = rig.client.submit(numbered(0)).await?.id;
    let version = time(rig.jobs, &["--version"]).await?;
    Ok(json!({ "version_flag": version, "get": time(rig.jobs, &["get", &id, "--server", &rig.url]).await? }))
}

async fn time(runs: usize, arguments: &[&str]) -> Result<Value> {
    let mut samples = Vec::with_capacity(runs);
    for _ in 0..runs {
        let start = Instant::now();
        let output = retake()?.args(arguments).output().await?;
        samples.push(start.elapsed().as_secs_f64() * 1_000.0);
        ensure!(output.status.success(), "retake failed: {}", String::from_utf8_lossy(&output.stderr));
    }
    Ok(percentiles(&mut samples))
}
