//! How fast jobs go in, with no worker running.

use anyhow::Result;
use futures_util::{StreamExt, TryStreamExt, stream};
use retake_client::JobState;
use serde_json::Value;

use crate::{jobs::numbered, rig::Rig};

const SINGLES_IN_FLIGHT: usize = 64;

pub async fn bulk(rig: &mut Rig<'_>) -> Result<Value> {
    measure(rig, async |rig| rig.fill(numbered).await.map(drop)).await
}

pub async fn single(rig: &mut Rig<'_>) -> Result<Value> {
    measure(rig, async |rig| {
        let submits = stream::iter(0..rig.jobs).map(|i| rig.client.submit(numbered(i)));
        Ok(submits.buffer_unordered(SINGLES_IN_FLIGHT).map_ok(drop).try_collect().await?)
    })
    .await
}

async fn measure<'a>(rig: &mut Rig<'a>, submit: impl AsyncFnOnce(&mut Rig<'a>) -> Result<()>) -> Result<Value> {
    let figures = rig.rate("jobs_per_s", rig.jobs, submit).await?;
    rig.check_counts(JobState::Ready).await?;
    Ok(figures)
}
