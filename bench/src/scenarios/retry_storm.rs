//! How fast attempts go round when every job fails twice.

use std::time::Duration;

use anyhow::Result;
use retake_client::Retry;
use serde_json::Value;

use crate::{jobs::numbered, rig::Rig};

pub async fn run(rig: &mut Rig<'_>) -> Result<Value> {
    rig.fill(|i| numbered(i).retry(Retry::attempts(3).delay(Duration::from_millis(10)))).await?;
    rig.work_off("attempts_per_s", 3).await
}
