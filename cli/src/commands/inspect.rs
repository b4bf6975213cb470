//! `get` and `logs`.

use clap::Args;

use crate::{
    exit::Exit,
    flags::ClientFlags,
    show::{job::print_details, print, print_message, text},
};

#[derive(Args)]
pub struct Get {
    /// The job's id
    id: String,
    #[command(flatten)]
    client: ClientFlags,
}

impl Get {
    pub async fn run(self) -> anyhow::Result<Exit> {
        let job = self.client.connect().await?.get(&self.id).await?;
        if self.client.json {
            print_message("Job", &job)?;
        } else {
            print_details(&job)?;
        }
        Ok(Exit::Success)
    }
}

#[derive(Args)]
pub struct Logs {
    /// The job's id
    id: String,
    #[command(flatten)]
    client: ClientFlags,
}

impl Logs {
    pub async fn run(self) -> anyhow::Result<Exit> {
        for line in self.client.connect().await?.log(&self.id).await? {
            if self.client.json {
                print_message("GetJobLogResponse.Line", &line)?;
            } else {
                let time = text::time(line.time);
                print(format_args!("{time}  {}", text::lines(&line.text, &" ".repeat(time.len() + 2))))?;
            }
        }
        Ok(Exit::Success)
    }
}
