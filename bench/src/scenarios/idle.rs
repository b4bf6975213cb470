//! What it costs to serve queues that have been worked off.

use std::time::Duration;

use anyhow::Result;
use retake_client::JobState;
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::{figures::rounded, jobs::numbered, rig::Rig};

const SETTLING: Duration = Duration::from_secs(2);
const SPAN: Duration = Duration::from_secs(10);

pub async fn run(rig: &mut Rig<'_>) -> Result<Value> {
    rig.fill(numbered).await?;
    rig.crew.add_idle(rig.knobs.workers.get()).await?;
    rig.until_all(JobState::Succeeded).await?;
    sleep(SETTLING).await;

    let (cpu, commands) = (rig.cpu().await?, rig.redis.commands().await?);
    sleep(SPAN).await;
    let per_second = |amount: f64| rounded(amount / SPAN.as_secs_f64(), 2);
    let mut figures = json!({ "redis_commands_per_s": per_second(rig.redis.commands().await? - commands) });
    for ((part, before), (_, after)) in cpu.into_iter().zip(rig.cpu().await?) {
        let percent = after.zip(before).map(|(after, before)| per_second(100.0 * (after - before)));
        figures[format!("{part}_cpu_percent")] = json!(percent);
    }
    rig.verify(JobState::Succeeded, 1).await?;
    Ok(figures)
}
