//! From a cancel to its handler hearing of it, with every job running.

use anyhow::{Result, ensure};
use retake_client::JobState;
use serde_json::Value;

use crate::{
    figures::{now_ms, percentiles},
    jobs::numbered,
    rig::Rig,
};

pub async fn run(rig: &mut Rig<'_>) -> Result<Value> {
    rig.crew.add_idle(rig.knobs.workers.get()).await?;
    let ids = rig.fill(numbered).await?;
    for _ in &ids {
        rig.crew.next_start().await?;
    }
    let mut samples = Vec::with_capacity(rig.jobs);
    for (i, id) in ids.iter().enumerate() {
        let asked = now_ms();
        rig.client.cancel(id, "").await?;
        let stop = rig.crew.next_stop().await?;
        ensure!(stop.job == i, "job {} stopped when job {i} was cancelled", stop.job);
        samples.push(stop.at_ms - asked);
    }
    rig.verify(JobState::Cancelled, 1).await?;
    Ok(percentiles(&mut samples))
}
