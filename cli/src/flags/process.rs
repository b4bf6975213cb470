use std::{num::NonZeroUsize, thread};

use clap::Args;
use tokio::runtime::Builder;

use super::log::LogFlags;
use crate::exit::Exit;

/// For the commands that keep running.
#[derive(Args, Clone)]
#[command(next_help_heading = "Process")]
pub struct ProcessFlags {
    #[command(flatten)]
    log: LogFlags,
    /// Threads that do the work [default: one for each core]
    #[arg(long, env = "RETAKE_THREADS", value_name = "N")]
    threads: Option<NonZeroUsize>,
}

impl ProcessFlags {
    pub fn run(self, command: impl Future<Output = anyhow::Result<Exit>>) -> anyhow::Result<Exit> {
        let _log = self.log.start();
        block_on(self.threads.or_else(|| thread::available_parallelism().ok()).map_or(1, NonZeroUsize::get), command)
    }
}

pub fn block_on(threads: usize, command: impl Future<Output = anyhow::Result<Exit>>) -> anyhow::Result<Exit> {
    let mut builder = if threads == 1 { Builder::new_current_thread() } else { Builder::new_multi_thread() };
    let runtime = builder.worker_threads(threads).enable_all().build()?;
    let ended = runtime.block_on(command);
    // A name lookup that hangs must not hold up the exit.
    runtime.shutdown_timeout(std::time::Duration::from_millis(200));
    ended
}
