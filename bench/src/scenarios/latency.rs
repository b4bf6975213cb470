//! From a submit to its handler's start, on an idle system.

use std::time::Duration;

use anyhow::Result;
use retake_client::JobState;
use serde_json::Value;
use tokio::time::sleep;

use crate::{
    figures::{now_ms, percentiles},
    jobs::numbered,
    rig::Rig,
};

pub async fn run(rig: &mut Rig<'_>) -> Result<Value> {
    rig.crew.add_idle(rig.knobs.workers.get()).await?;
    let mut samples = Vec::with_capacity(rig.jobs);
    for (i, pause_ms) in (0..rig.jobs).zip((5..10).cycle()) {
        let asked = now_ms();
        rig.client.submit(numbered(i)).await?;
        samples.push(rig.crew.next_start().await?.at_ms - asked);
        // Uneven, so that no periodic task falls into step with the submits.
        sleep(Duration::from_millis(pause_ms)).await;
    }
    rig.verify(JobState::Succeeded, 1).await?;
    Ok(percentiles(&mut samples))
}
