use std::{env, io, io::IsTerminal, num::NonZeroUsize, thread};

use clap::Args;
use tokio::runtime::Builder;
use tracing_subscriber::{filter::Targets, layer::SubscriberExt, util::SubscriberInitExt};

use crate::exit::Exit;

/// For the commands that keep running.
#[derive(Args, Clone)]
#[command(next_help_heading = "Process")]
pub struct ProcessFlags {
    /// error, warn, info, debug or trace; or by module, as in warn,retake_worker=debug
    #[arg(long, env = "RETAKE_LOG_LEVEL", value_name = "LEVEL", default_value = "info", value_parser = log_level)]
    log_level: Targets,
    /// Threads that do the work [default: one for each core]
    #[arg(long, env = "RETAKE_THREADS", value_name = "N")]
    threads: Option<NonZeroUsize>,
}

impl ProcessFlags {
    pub fn run(self, command: impl Future<Output = anyhow::Result<Exit>>) -> anyhow::Result<Exit> {
        let colours = io::stderr().is_terminal() && env::var_os("NO_COLOR").is_none();
        let lines = tracing_subscriber::fmt::layer()
            .with_writer(io::stderr)
            .with_ansi(colours)
            .with_target(false)
            .log_internal_errors(false);
        tracing_subscriber::registry().with(self.log_level).with(lines).init();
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

fn log_level(text: &str) -> Result<Targets, String> {
    let targets = text.parse::<Targets>().map_err(|error| error.to_string())?;
    // A misspelt level would otherwise pass for a module's name, and silence the log.
    if targets.default_level().is_none() && !text.contains('=') {
        return Err("expected error, warn, info, debug or trace".into());
    }
    Ok(targets)
}
