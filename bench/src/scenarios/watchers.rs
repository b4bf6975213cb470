//! How soon many watchers hear of an end: all on one job, then each on its own. `jobs` is their number.

use anyhow::{Result, ensure};
use futures_util::{TryStreamExt, future::try_join_all, stream::BoxStream};
use retake_client::{Client, Job, JobState};
use serde_json::{Value, json};

use crate::{
    figures::{now_ms, percentiles},
    jobs::numbered,
    rig::Rig,
};

type Watch = BoxStream<'static, retake_client::Result<Job>>;

pub async fn run(rig: &mut Rig<'_>) -> Result<Value> {
    let id = rig.client.submit(numbered(0).queue("unserved")).await?.id;
    let watches = try_join_all((0..rig.jobs).map(|_| open(&rig.client, &id))).await?;
    let cancel = async { Ok(rig.client.cancel(&id, "").await.map(drop)?) };
    let one_job = time(watches, JobState::Cancelled, cancel).await?;

    let ids = rig.fill(numbered).await?;
    let watches = try_join_all(ids.iter().map(|id| open(&rig.client, id))).await?;
    rig.crew.hire(rig.knobs.workers.get()).await?;
    let own_jobs = time(watches, JobState::Succeeded, rig.crew.start()).await?;
    rig.verify(JobState::Succeeded, 1).await?;
    Ok(json!({ "one_job": one_job, "own_jobs": own_jobs }))
}

async fn open(client: &Client, id: &str) -> Result<Watch> {
    let mut watch = client.watch(id);
    watch.try_next().await?;
    Ok(watch)
}

/// From the start of `cause` until each watcher has seen its job end in `state`.
async fn time(watches: Vec<Watch>, state: JobState, cause: impl Future<Output = Result<()>>) -> Result<Value> {
    let start = now_ms();
    let hear = async |watch: Watch| -> Result<f64> {
        let last = watch.try_fold(None, async |_, job| Ok(Some(job.state()))).await?;
        ensure!(last == Some(state), "a watch ended in {last:?}");
        Ok(now_ms() - start)
    };
    let ((), mut samples) = tokio::try_join!(cause, try_join_all(watches.into_iter().map(hear)))?;
    Ok(percentiles(&mut samples))
}
