//! How late scheduled jobs start.

use anyhow::Result;
use retake_client::JobState;
use serde_json::{Value, json};

use crate::{
    contender::Contender,
    figures::{now_ms, percentiles},
    load::Load,
    rig::Rig,
};

/// A prime, so that jobs do not fall due in the order of their submission.
const STRIDE: usize = 7_919;

pub async fn run(rig: &mut Rig<'_, impl Contender>) -> Result<Value> {
    rig.crew.add_idle(rig.knobs.workers.get()).await?;
    let (first_ms, jobs) = (now_ms() as u64 + 500, rig.jobs);
    let due_ms = |i: usize| first_ms + (2_000 * (i * STRIDE % jobs) / jobs) as u64;
    rig.client.submit_load(&Load { due_ms: (0..jobs).map(due_ms).collect(), ..rig.load() }).await?;

    let mut lateness = Vec::with_capacity(jobs);
    while lateness.len() < jobs {
        let start = rig.crew.next_start().await?;
        lateness.push(start.at_ms - due_ms(start.job) as f64);
    }
    rig.verify(JobState::Succeeded, 1).await?;
    let mut figures = percentiles(&mut lateness);
    figures["early"] = json!(lateness.partition_point(|&ms| ms < -1.0));
    Ok(figures)
}
