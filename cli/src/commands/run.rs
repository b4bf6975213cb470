//! `run` and `watch`: follow a job to its end, and exit by its result.

use std::{pin::pin, time::Duration};

use clap::Args;
use futures_util::{StreamExt, TryStreamExt, stream};
use retake_client::Client;
use retake_proto::{JobState, json};
use retake_worker::Signals;
use tokio::time::{interval, sleep};
use tokio_util::sync::CancellationToken;

use crate::{
    exit::Exit,
    flags::{ClientFlags, JobFlags},
    show::{
        note, print_json, print_message,
        progress::{Progress, is_playbook},
        text,
    },
};

const LOG_INTERVAL: Duration = Duration::from_millis(300);

#[derive(Args)]
pub struct Run {
    #[command(flatten)]
    job: JobFlags,
    #[command(flatten)]
    client: ClientFlags,
}

impl Run {
    pub async fn run(self) -> anyhow::Result<Exit> {
        let spec = self.job.into_spec()?;
        let client = self.client.connect().await?;
        let (mut signals, cancel) = (Signals::listen()?, CancellationToken::new());
        let job = async {
            let job = client.submit(spec).await?;
            note(format_args!("{} {}", if job.duplicate { "Following" } else { "Submitted" }, text::line(&job.id)));
            follow(&client, &job.id, if self.client.json { Print::LastState } else { Print::Output }, &cancel).await
        };
        let impatience = async {
            signals.next().await;
            cancel.cancel();
            signals.next().await;
        };
        Ok(tokio::select! {
            exit = job => match exit? {
                Exit::Cancelled if cancel.is_cancelled() => Exit::Interrupted,
                exit => exit,
            },
            () = impatience => {
                note("Left before the job had stopped.");
                Exit::Interrupted
            }
        })
    }
}

#[derive(Args)]
pub struct Watch {
    /// The job's id
    id: String,
    #[command(flatten)]
    client: ClientFlags,
}

impl Watch {
    pub async fn run(self) -> anyhow::Result<Exit> {
        let client = self.client.connect().await?;
        let (mut signals, never) = (Signals::listen()?, CancellationToken::new());
        let print = if self.client.json { Print::EveryState } else { Print::Output };
        tokio::select! {
            exit = follow(&client, &self.id, print, &never) => exit,
            () = signals.next() => Ok(Exit::Interrupted),
        }
    }
}

/// What goes to stdout.
#[derive(Clone, Copy, PartialEq)]
enum Print {
    Output,
    LastState,
    EveryState,
}

async fn follow(client: &Client, id: &str, print: Print, cancel: &CancellationToken) -> anyhow::Result<Exit> {
    let mut states = client.watch(id);
    let mut progress = Progress::new();
    let mut frames = interval(Duration::from_millis(100));
    let mut logs = pin!(stream::repeat(()).then(async |()| {
        sleep(LOG_INTERVAL).await;
        client.log(id).await
    }));
    let mut cancelled = false;
    let job = loop {
        tokio::select! {
            job = states.try_next() => {
                let job = job?.expect("a watch goes on until the job has ended");
                if print != Print::EveryState {
                    if job.state().has_ended() && is_playbook(&job) {
                        progress.tell_log(client.log(id).await.unwrap_or_default());
                    }
                    progress.update(&job);
                }
                if job.state().has_ended() {
                    break job;
                }
                if print == Print::EveryState {
                    print_message("Job", &job)?;
                }
            }
            Some(Ok(log)) = logs.next(), if progress.follows_log() => progress.tell_log(log),
            _ = frames.tick(), if print != Print::EveryState => progress.tick(),
            () = cancel.cancelled(), if !cancelled => {
                progress.say("Cancelling the job. Press Ctrl-C again to leave without waiting.");
                client.cancel(id, "retake run was interrupted").await?;
                cancelled = true;
            }
        }
    };
    match print {
        Print::Output if job.state() == JobState::Succeeded => print_json(json::or_null(&job.output))?,
        Print::Output => {}
        Print::LastState | Print::EveryState => print_message("Job", &job)?,
    }
    Ok(job.state().into())
}
