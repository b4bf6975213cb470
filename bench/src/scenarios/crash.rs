//! From killing a job's worker to another one starting it.

use anyhow::Result;
use serde_json::{Value, json};

use crate::{
    contender::Contender,
    figures::{now_ms, rounded},
    load::Load,
    rig::Rig,
};

pub async fn run(rig: &mut Rig<'_, impl Contender>) -> Result<Value> {
    rig.client.submit_load(&Load::singly(1, rig.knobs)).await?;
    rig.crew.hire(1).await?;
    rig.crew.start().await?;
    rig.crew.next_start().await?;
    rig.crew.add_idle(1).await?;

    rig.crew.kill_first()?;
    let killed = now_ms();
    let seconds = rig.crew.next_start().await.ok().map(|start| rounded((start.at_ms - killed) / 1_000.0, 2));
    Ok(json!({ "recovered": seconds.is_some(), "seconds": seconds }))
}
