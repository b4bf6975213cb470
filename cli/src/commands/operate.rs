//! `cancel`, `retry`, `skip`, `run-now` and `delete`.

use clap::{Arg, Args, builder::FalseyValueParser};
use retake_client::{Client, Error};
use retake_proto::{Job, JobAction};

use super::bulk::BulkFlags;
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

fn unless_all(ids: Arg) -> Arg {
    ids.required(false).required_unless_present("all").conflicts_with_all([
        "all",
        "state",
        "error_type",
        "group",
        "label",
    ])
}

#[derive(Args)]
#[command(mut_arg("ids", unless_all))]
pub struct Cancel {
    /// Why, for the job's record
    #[arg(long, env = "RETAKE_REASON", value_name = "TEXT")]
    reason: Option<String>,
    #[command(flatten)]
    targets: Targets,
    #[command(flatten)]
    bulk: BulkFlags,
}

impl Cancel {
    pub async fn run(self) -> anyhow::Result<Exit> {
        let reason = self.reason.unwrap_or_default();
        if self.bulk.all {
            return self.bulk.run(JobAction::Cancel, reason, &self.targets.client).await;
        }
        self.targets.each(async |client, id| client.cancel(id, &reason).await.map(Some)).await
    }
}

#[derive(Args)]
#[command(mut_arg("ids", unless_all))]
pub struct Retry {
    /// Run a playbook from its first step, not from the one that failed
    #[arg(long, env = "RETAKE_FROM_START", value_parser = FalseyValueParser::new())]
    from_start: bool,
    #[command(flatten)]
    targets: Targets,
    #[command(flatten)]
    bulk: BulkFlags,
}

impl Retry {
    pub async fn run(self) -> anyhow::Result<Exit> {
        if self.bulk.all {
            let action = if self.from_start { JobAction::RetryFromStart } else { JobAction::Retry };
            return self.bulk.run(action, String::new(), &self.targets.client).await;
        }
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
#[command(mut_arg("ids", unless_all))]
pub struct Delete {
    #[command(flatten)]
    targets: Targets,
    #[command(flatten)]
    bulk: BulkFlags,
}

impl Delete {
    pub async fn run(self) -> anyhow::Result<Exit> {
        if self.bulk.all {
            return self.bulk.run(JobAction::Delete, String::new(), &self.targets.client).await;
        }
        self.targets.each(async |client, id| client.delete(id).await.map(|()| None)).await
    }
}

#[derive(Args)]
pub struct RunNow {
    #[command(flatten)]
    targets: Targets,
}

impl RunNow {
    pub async fn run(self) -> anyhow::Result<Exit> {
        self.targets.each(async |client, id| client.run_now(id).await.map(Some)).await
    }
}
