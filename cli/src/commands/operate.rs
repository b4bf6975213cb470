//! `cancel`, `retry`, `skip` and `delete`.

use clap::{Args, builder::FalseyValueParser};
use retake_client::{Client, Error};
use retake_proto::Job;

use crate::{
    exit::{self, Exit},
    flags::ClientFlags,
    show::{print, print_message, text},
};

#[derive(Args)]
struct Targets {
    /// The jobs' ids
    #[arg(required = true, value_name = "ID")]
    ids: Vec<String>,
    #[command(flatten)]
    client: ClientFlags,
}

impl Targets {
    /// Prints what became of each job: `act` gives `None` for one that is gone. One refusal does not stop the rest.
    async fn each(&self, act: impl AsyncFn(&Client, &str) -> Result<Option<Job>, Error>) -> anyhow::Result<Exit> {
        let client = self.client.connect().await?;
        let mut exit = Exit::Success;
        for id in &self.ids {
            // A reader that has gone away is no reason to leave the other jobs as they are.
            match act(&client, id).await {
                Ok(Some(job)) if self.client.json => _ = print_message("Job", &job),
                Ok(Some(job)) => _ = print(format_args!("{} {}", text::line(&job.id), job.state())),
                Ok(None) if self.client.json => _ = print_message("Job", &Job { id: id.clone(), ..Job::default() }),
                Ok(None) => _ = print(format_args!("{} deleted", text::line(id))),
                Err(error @ Error::Unavailable { .. }) => return Err(error.into()),
                Err(error) if self.ids.len() == 1 => return Err(error.into()),
                Err(error) => exit = exit::report(&anyhow::Error::new(error).context(id.clone())),
            }
        }
        Ok(exit)
    }
}

#[derive(Args)]
pub struct Cancel {
    /// Why, for the job's record
    #[arg(long, env = "RETAKE_REASON", value_name = "TEXT")]
    reason: Option<String>,
    #[command(flatten)]
    targets: Targets,
}

impl Cancel {
    pub async fn run(self) -> anyhow::Result<Exit> {
        let reason = self.reason.unwrap_or_default();
        self.targets.each(async |client, id| client.cancel(id, &reason).await.map(Some)).await
    }
}

#[derive(Args)]
pub struct Retry {
    /// Run a playbook from its first step, not from the one that failed
    #[arg(long, env = "RETAKE_FROM_START", value_parser = FalseyValueParser::new())]
    from_start: bool,
    #[command(flatten)]
    targets: Targets,
}

impl Retry {
    pub async fn run(self) -> anyhow::Result<Exit> {
        let retry = async |client: &Client, id: &str| {
            if self.from_start { client.retry_from_start(id).await } else { client.retry(id).await }.map(Some)
        };
        self.targets.each(retry).await
    }
}

#[derive(Args)]
pub struct Skip {
    /// What stands in for the step's output
    #[arg(long, env = "RETAKE_OUTPUT", value_name = "JSON", default_value = "null", allow_negative_numbers = true)]
    output: String,
    #[command(flatten)]
    targets: Targets,
}

impl Skip {
    pub async fn run(self) -> anyhow::Result<Exit> {
        self.targets.each(async |client, id| client.skip(id, &self.output).await.map(Some)).await
    }
}

#[derive(Args)]
pub struct Delete {
    #[command(flatten)]
    targets: Targets,
}

impl Delete {
    pub async fn run(self) -> anyhow::Result<Exit> {
        self.targets.each(async |client, id| client.delete(id).await.map(|()| None)).await
    }
}
