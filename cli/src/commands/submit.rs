use clap::Args;
use retake_client::Submitted;
use retake_proto::submit_jobs_response;

use crate::{
    exit::Exit,
    flags::{ClientFlags, JobFlags},
    show::{note, print, print_message, text},
};

#[derive(Args)]
pub struct Submit {
    #[command(flatten)]
    job: JobFlags,
    #[command(flatten)]
    client: ClientFlags,
}

impl Submit {
    pub async fn run(self) -> anyhow::Result<Exit> {
        let spec = self.job.into_spec()?;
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
