//! Whether a job's attempts slow down as its history grows. `jobs` is the number of attempts.

use std::time::Duration;

use anyhow::{Result, ensure};
use retake_client::Retry;
use serde_json::{Value, json};

use crate::{figures::percentiles, jobs::numbered, rig::Rig};

/// Each figure is the median of this many gaps between starts: those around the tenth, and the last.
const WINDOW: usize = 19;

pub async fn run(rig: &mut Rig<'_>) -> Result<Value> {
    ensure!(rig.jobs > WINDOW, "--jobs must be over {WINDOW}");
    let attempts = rig.jobs.try_into()?;
    rig.crew.add_idle(1).await?;
    let id = rig.client.submit(numbered(0).retry(Retry::attempts(attempts).delay(Duration::ZERO))).await?.id;
    let mut starts = Vec::with_capacity(rig.jobs);
    while starts.len() < rig.jobs {
        starts.push(rig.crew.next_start().await?.at_ms);
    }
    let counted = rig.client.wait(&id).await?.attempt_count;
    ensure!(counted == attempts, "the job counts {counted} attempts");

    let gaps: Vec<_> = starts.windows(2).map(|pair| pair[1] - pair[0]).collect();
    let median = |first: usize| percentiles(&mut gaps[first..][..WINDOW].to_vec())["p50_ms"].take();
    Ok(json!({ "tenth_ms": median(0), "last_ms": median(gaps.len() - WINDOW) }))
}
