use clap::Args;
use retake_proto::{ListFailuresResponse, list_failures_response::Group};

use crate::{
    exit::Exit,
    flags::{ClientFlags, FilterFlags},
    show::{note, print_rows, text},
};

#[derive(Args)]
#[command(mut_arg("state", |state| state.hide(true)))]
pub struct Failures {
    #[command(flatten)]
    filter: FilterFlags,
    #[command(flatten)]
    client: ClientFlags,
}

impl Failures {
    pub async fn run(self) -> anyhow::Result<Exit> {
        let ListFailuresResponse { groups, unexamined } =
            self.client.connect().await?.failures(self.filter.filter()).await?;
        let table = (["JOBS", "QUEUE", "ERROR TYPE", "LATEST", "MESSAGE"], row);
        print_rows(self.client.json.then_some("ListFailuresResponse.Group"), &groups, table, "No failed jobs match.")?;
        if unexamined > 0 {
            note(format_args!("These are of the latest failures: {unexamined} older failed jobs were not looked at."));
        }
        Ok(Exit::Success)
    }
}

fn row(group: &Group) -> [String; 5] {
    [
        group.count.to_string(),
        text::line(&group.queue),
        text::line(&group.error_type),
        text::time(group.last_time),
        text::short(&group.last_message, 80),
    ]
}
