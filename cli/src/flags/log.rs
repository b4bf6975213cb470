//! The log of a command that keeps running.

use std::{env, io, io::IsTerminal, thread, time::Duration};

use clap::{Args, ValueEnum};
use tracing_appender::non_blocking::{ErrorCounter, NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::{Layer, filter::Targets, layer::SubscriberExt, util::SubscriberInitExt};

/// Lines that may wait for a slow reader. Any more are dropped, since jobs must not wait.
const BACKLOG: usize = 16_384;

#[derive(Args, Clone)]
pub struct LogFlags {
    /// error, warn, info, debug or trace; or by module, as in warn,retake_worker=debug
    #[arg(long, env = "RETAKE_LOG_LEVEL", value_name = "LEVEL", default_value = "info", value_parser = log_level)]
    log_level: Targets,
    /// text for people, or json with one object a line
    #[arg(long, env = "RETAKE_LOG_FORMAT", value_name = "FORMAT", default_value = "text", hide_possible_values = true)]
    log_format: Format,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Text,
    Json,
}

impl LogFlags {
    /// Dropping the guard writes what is left, for a second at most.
    pub fn start(self) -> WorkerGuard {
        let (writer, guard) = NonBlockingBuilder::default().buffered_lines_limit(BACKLOG).finish(io::stderr());
        let dropped = writer.error_counter();
        let lines = tracing_subscriber::fmt::layer().with_writer(writer).with_target(false).log_internal_errors(false);
        let lines = match self.log_format {
            Format::Text => lines.with_ansi(io::stderr().is_terminal() && env::var_os("NO_COLOR").is_none()).boxed(),
            Format::Json => lines.json().flatten_event(true).with_span_list(false).boxed(),
        };
        tracing_subscriber::registry().with(self.log_level).with(lines).init();
        thread::spawn(move || report_gaps(&dropped));
        guard
    }
}

/// A report that is itself dropped raises the count, and so is made again.
fn report_gaps(dropped: &ErrorCounter) {
    let mut reported = 0;
    loop {
        thread::sleep(Duration::from_secs(1));
        if dropped.dropped_lines() > reported {
            reported = dropped.dropped_lines();
            tracing::error!("The log is not read fast enough: {reported} lines have been dropped so far");
        }
    }
}

fn log_level(text: &str) -> Result<Targets, String> {
    let targets = text.parse::<Targets>().map_err(|error| error.to_string())?;
    // A misspelt level would otherwise pass for a module's name, and silence the log.
    if targets.default_level().is_none() && !text.contains('=') {
        return Err("expected error, warn, info, debug or trace".into());
    }
    Ok(targets)
}
