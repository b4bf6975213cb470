//! Everything in one process, for trying Retake and for developing against it.

mod demo;
mod redis;

use std::{path::PathBuf, time::Duration};

use anyhow::Context;
use clap::Args;
use retake_orchestrator::Settings;
use retake_worker::{Signals, Worker, playbook::Network};
use tokio_util::sync::CancellationToken;

use self::redis::PrivateRedis;
use super::serve::{ListenFlag, announce};
use super::traced::traced;
use crate::{
    exit::Exit,
    flags::{AccessFlags, PoolFlags, ProcessFlags},
};

/// Short, since the person who pressed Ctrl-C is waiting.
const GRACE: Duration = Duration::from_secs(1);

#[derive(Args)]
pub struct Dev {
    #[command(flatten)]
    listen: ListenFlag,
    /// Where the jobs are kept between runs [default: retake/dev in the user's data directory]
    #[arg(long, env = "RETAKE_DATA_DIR", value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// The Redis program to run [default: redis-server or valkey-server, from PATH]
    #[arg(long, env = "RETAKE_REDIS_SERVER", value_name = "PROGRAM")]
    redis_server: Option<PathBuf>,
    #[command(flatten)]
    pool: PoolFlags,
    #[command(flatten)]
    access: AccessFlags,
    #[command(flatten)]
    pub process: ProcessFlags,
}

impl Dev {
    pub async fn run(mut self) -> anyhow::Result<Exit> {
        let mut signals = Signals::listen()?;
        let data_dir = self.data_dir.or_else(|| Some(dirs::data_local_dir()?.join("retake/dev")));
        let data_dir = data_dir.context("this user has no home directory: give --data-dir")?;
        let starting = async {
            let redis = PrivateRedis::start(self.redis_server, &data_dir).await?;
            anyhow::Ok((self.listen.open(Settings::new(redis.url())).await?, redis))
        };
        let ((orchestrator, listener), mut redis) = tokio::select! {
            started = starting => started?,
            () = signals.next() => return Ok(Exit::Success),
        };
        let address = listener.local_addr()?;
        let worker = Worker::new(self.access.server(&address.to_string())?).grace(GRACE);
        self.pool.allow_net.extend(Network::local());
        let worker = self.pool.apply(demo::offer(worker))?;
        tracing::info!("Keeping jobs in {}", data_dir.display());
        announce("http", address);

        // Each part outlives the one that needs it: first the worker ends, then the orchestrator, then Redis.
        let drained = CancellationToken::new();
        let working = async {
            traced(worker.run_until(signals.next())).await?;
            drained.cancel();
            Ok(())
        };
        tokio::select! {
            ended = async { tokio::try_join!(working, orchestrator.serve(listener, drained.clone())) } => ended.map(drop)?,
            error = redis.keep_running() => return Err(error),
        }
        redis.stop().await;
        Ok(Exit::Success)
    }
}
