//! How fast a group of failed jobs is set going again, beside how fast the same jobs went in.

use anyhow::{Result, ensure};
use futures_util::TryStreamExt;
use retake_client::{
    JobFilter, JobState, Retry,
    proto::{ChangeJobsRequest, JobAction, error_type},
};
use serde_json::{Value, json};

use crate::{
    figures::rounded,
    jobs::{HANDLER, numbered},
    rig::Rig,
};

const UNIT: &str = "jobs_per_s";

pub async fn run(rig: &mut Rig<'_>) -> Result<Value> {
    let fill = async |rig: &mut Rig| rig.fill(|i| numbered(i).retry(Retry::attempts(1))).await.map(drop);
    let submit = rig.rate(UNIT, rig.jobs, fill).await?;
    rig.crew.hire(rig.knobs.workers.get()).await?;
    rig.crew.start().await?;
    rig.until_all(JobState::Failed).await?;
    ensure!(rig.crew.dismiss(rig.jobs).await?.iter().all(|&runs| runs == 1), "a job did not run exactly once");
    rig.redis.compact_log().await?;

    // Only its record tells a job's error type, so the time includes reading every job for the count.
    let filter = JobFilter { queue: HANDLER.into(), error_type: error_type::DEFAULT.into(), ..JobFilter::default() };
    let request = ChangeJobsRequest { filter: Some(filter), action: JobAction::Retry.into(), ..Default::default() };
    let retry = async |rig: &mut Rig| Ok(rig.client.change_all(request).try_for_each(async |_| Ok(())).await?);
    let mut figures = rig.rate(UNIT, rig.jobs, retry).await?;
    rig.check_counts(JobState::Ready).await?;
    let rate = |figures: &Value| figures[UNIT].as_f64().unwrap_or_default();
    figures["share_of_submit"] = json!(rounded(rate(&figures) / rate(&submit), 2));
    figures["submit"] = submit;
    Ok(figures)
}
