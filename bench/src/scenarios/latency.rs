//! From a submit to its handler's start, on an idle system.

use std::time::Duration;

use anyhow::Result;
use retake_client::JobState;
use serde_json::Value;
use tokio::time::sleep;

use crate::{contender::Contender, figures::percentiles, rig::Rig};

pub async fn run(rig: &mut Rig<'_, impl Contender>) -> Result<Value> {
    rig.crew.add_idle(rig.knobs.workers.get()).await?;
    let mut samples = Vec::with_capacity(rig.jobs);
    for (i, pause_ms) in (0..rig.jobs).zip((5..10).cycle()) {
        let (asked_ms, start) = rig.client.submit_and(i, rig.crew.next_start()).await?;
        samples.push(start.at_ms - asked_ms);
        // Uneven, so that no periodic task falls into step with the submits.
        sleep(Duration::from_millis(pause_ms)).await;
    }
    rig.verify(JobState::Succeeded, 1).await?;
    Ok(percentiles(&mut samples))
}
