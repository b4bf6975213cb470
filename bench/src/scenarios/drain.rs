//! How fast a full queue is worked off, and what a job costs in Redis before and after.

use anyhow::Result;
use serde_json::{Value, json};

use crate::{contender::Contender, rig::Rig};

pub async fn run(rig: &mut Rig<'_, impl Contender>) -> Result<Value> {
    if rig.knobs.skip_memory {
        rig.client.submit_load(&rig.load()).await?;
        return rig.work_off("jobs_per_s", 1).await;
    }
    let empty = rig.redis.settled_bytes().await?;
    rig.client.submit_load(&rig.load()).await?;
    let queued = rig.redis.settled_bytes().await?;
    let mut figures = rig.work_off("jobs_per_s", 1).await?;
    let finished = rig.redis.settled_bytes().await?;
    for (name, bytes) in [("bytes_per_queued_job", queued), ("bytes_per_finished_job", finished)] {
        figures[name] = json!(((bytes - empty) / rig.jobs as f64).round() as i64);
    }
    Ok(figures)
}
