//! How fast attempts go round when every job fails twice.

use anyhow::Result;
use serde_json::Value;

use crate::{
    contender::Contender,
    load::{FixedRetry, Load},
    rig::Rig,
};

pub const ATTEMPTS: u32 = 3;

pub async fn run(rig: &mut Rig<'_, impl Contender>) -> Result<Value> {
    let retry = Some(FixedRetry { attempts: ATTEMPTS, delay_ms: 10 });
    rig.client.submit_load(&Load { retry, ..rig.load() }).await?;
    rig.work_off("attempts_per_s", ATTEMPTS).await
}
