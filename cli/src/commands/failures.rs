use clap::Args;
use retake_proto::{ListFailuresResponse, list_failures_response::Group};

use crate::{
    exit::Exit,
    flags::{ClientFlags, FilterFlags},
    show::{note, print_message, print_table, text},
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
        if self.client.json {
            groups.iter().try_for_each(|group| print_message("ListFailuresResponse.Group", group))?;
        } else if groups.is_empty() {
            note("No failed jobs match.");
        } else {
            let header = ["JOBS", "QUEUE", "ERROR TYPE", "LATEST", "MESSAGE"].map(String::from);
            print_table([header].into_iter().chain(groups.iter().map(row)))?;
        }
        if unexamined > 0 {
            note(format_args!("These are a sample: {unexamined} more failed jobs were not looked at."));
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
