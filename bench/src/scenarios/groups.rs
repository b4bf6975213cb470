//! How fast a queue of many groups is worked off under a group limit.

use anyhow::Result;
use retake_client::QueueSettings;
use serde_json::Value;

use crate::{
    jobs::{HANDLER, numbered},
    rig::Rig,
};

pub async fn run(rig: &mut Rig<'_>) -> Result<Value> {
    let groups = rig.knobs.groups.get();
    rig.client.update_queue(HANDLER, QueueSettings { group_concurrency: Some(2), ..QueueSettings::default() }).await?;
    rig.fill(|i| numbered(i).group(format!("tenant-{}", i % groups))).await?;
    rig.work_off("jobs_per_s", 1).await
}
