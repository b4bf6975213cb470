use std::path::PathBuf;

use clap::Args;
use retake_client::Submitted;
use retake_proto::submit_jobs_response;

use super::submit_file;
use crate::{
    exit::Exit,
    flags::{ClientFlags, JobFlags},
    show::{note, print, print_message, text},
};

#[derive(Args)]
#[command(mut_arg("body", |body| body.required(false).required_unless_present("file")))]
pub struct Submit {
    /// Submit a job for each line of this JSON Lines file, or of stdin for -. The other flags fill in what a line
    /// leaves out
    #[arg(long, env = "RETAKE_FILE", value_name = "FILE", conflicts_with_all = ["key", "input_file"])]
    file: Option<PathBuf>,
    #[command(flatten)]
    job: JobFlags,
    #[command(flatten)]
    client: ClientFlags,
}

impl Submit {
    pub async fn run(self) -> anyhow::Result<Exit> {
        let spec = self.job.into_spec()?;
        if let Some(path) = &self.file {
            return submit_file::run(path, &spec, &self.client).await;
        }
        let Submitted { id, duplicate } = self.client.connect().await?.submit(spec).await?;
        if self.client.json {
            let result = submit_jobs_response::Result { id, duplicate, ..Default::default() };
            print_message("SubmitJobsResponse.Result", &result)?;
        } else {
            if duplicate {
                note("This job had already been submitted.");
            }
            print(text::line(&id))?;
        }
        Ok(Exit::Success)
    }
}
