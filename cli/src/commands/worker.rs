use clap::Args;
use retake_worker::Worker;

use super::traced::traced;
use crate::{
    exit::Exit,
    flags::{PoolFlags, ProcessFlags, ServerFlags},
};

#[derive(Args)]
pub struct Work {
    #[command(flatten)]
    pool: PoolFlags,
    #[command(flatten)]
    servers: ServerFlags,
    #[command(flatten)]
    pub process: ProcessFlags,
}

impl Work {
    pub async fn run(self) -> anyhow::Result<Exit> {
        let (first, others) = self.servers.servers()?;
        let worker = self.pool.apply(others.into_iter().fold(Worker::new(first), Worker::or_server))?;
        traced(worker.run()).await?;
        Ok(Exit::Success)
    }
}
