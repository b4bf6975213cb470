//! How fast jobs go in, with no worker running.

use std::env;

use anyhow::Result;
use futures_util::{StreamExt, TryStreamExt, stream};
use retake_client::{
    JobState,
    proto::{SubmitJobRequest, job_service_client::JobServiceClient},
};
use serde_json::{Value, json};
use tokio::process::Command;

use crate::{contender::Contender, driver::Driver, load::Load, rig::Rig};

pub async fn bulk(rig: &mut Rig<'_, impl Contender>) -> Result<Value> {
    measure(rig, async |rig| rig.client.submit_load(&rig.load()).await).await
}

pub async fn single(rig: &mut Rig<'_, impl Contender>) -> Result<Value> {
    let load = Load::singly(rig.jobs, rig.knobs);
    measure(rig, async |rig| rig.client.submit_load(&load).await).await
}

/// One `SubmitJob` call for each job, where the library would merge them.
pub async fn unary(rig: &mut Rig<'_>) -> Result<Value> {
    let (load, service) = (Load::singly(rig.jobs, rig.knobs), JobServiceClient::new(rig.client.channel()));
    let submit = async |i: usize| -> Result<()> {
        let job = Some(load.placed(i, load.job(i)).into_spec()?);
        service.clone().submit_job(SubmitJobRequest { job, wait: false }).await?;
        Ok(())
    };
    let submits = stream::iter(0..load.jobs).map(submit).buffer_unordered(load.lanes);
    measure(rig, async |_| submits.try_collect().await).await
}

pub async fn python(rig: &mut Rig<'_>) -> Result<Value> {
    let mut python = Command::new(env::var_os("BENCH_PYTHON").unwrap_or("python3".into()));
    let driver = Driver::start(python.args([concat!(env!("CARGO_MANIFEST_DIR"), "/unary.py"), &rig.url])).await?;
    let order = json!({ "load": Load::singly(rig.jobs, rig.knobs) });
    let mut figures = measure(rig, async |_| driver.ask(order).await).await?;
    // It is this process's, which only waited.
    figures["client_cpu_us_per_job"] = Value::Null;
    Ok(figures)
}

async fn measure<'a, C: Contender>(
    rig: &mut Rig<'a, C>,
    submit: impl AsyncFnOnce(&mut Rig<'a, C>) -> Result<()>,
) -> Result<Value> {
    let figures = rig.rate("jobs_per_s", rig.jobs, submit).await?;
    rig.check_counts(JobState::Ready).await?;
    Ok(figures)
}
