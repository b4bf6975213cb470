//! What a million scheduled jobs cost an orchestrator: memory, time to start, and the rate of its other jobs.

use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tokio::{process::Command, time::sleep};

use crate::{figures::rounded, jobs::numbered, rig::Rig};

pub async fn run(rig: &mut Rig<'_>) -> Result<Value> {
    // In the queue that is drained, where they could be most in the way.
    let jobs = std::mem::replace(&mut rig.jobs, rig.knobs.scheduled);
    rig.fill(|i| numbered(i).delay(Duration::from_hours(24))).await?;
    (rig.jobs, rig.scheduled) = (jobs, rig.knobs.scheduled);
    let filled = resident_mb(rig).await?;

    let start_ms = rounded(rig.restart_orchestrator().await?.as_secs_f64() * 1_000.0, 1);
    sleep(Duration::from_secs(2)).await;
    let idle = resident_mb(rig).await?;

    rig.fill(numbered).await?;
    rig.redis.compact_log().await?;
    let mut figures = rig.work_off("jobs_per_s", 1).await?;
    figures["start_ms"] = json!(start_ms);
    figures["resident_mb"] = json!({ "filled": filled, "restarted": idle, "drained": resident_mb(rig).await? });
    Ok(figures)
}

async fn resident_mb(rig: &Rig<'_>) -> Result<f64> {
    let id = rig.orchestrators[0].1.id().context("the orchestrator has exited")?;
    let listing = Command::new("ps").args(["-o", "rss=", "-p", &id.to_string()]).output().await?;
    Ok(rounded(String::from_utf8(listing.stdout)?.trim().parse::<f64>()? * 1_024.0 / 1e6, 1))
}
