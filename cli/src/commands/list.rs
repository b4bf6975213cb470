use clap::{
    Args,
    builder::{PossibleValuesParser, TypedValueParser},
};
use futures_util::TryStreamExt;
use retake_proto::{JobFilter, JobState};

use crate::{
    exit::Exit,
    flags::{ClientFlags, label},
    show::{job::print_list, note, print_message},
};

#[derive(Args)]
pub struct List {
    /// Only jobs in this queue
    #[arg(long, env = "RETAKE_QUEUE", value_name = "NAME")]
    queue: Option<String>,
    /// Only jobs in this state
    #[arg(long, env = "RETAKE_STATE", value_parser = state())]
    state: Option<JobState>,
    /// Only jobs of this group
    #[arg(long, env = "RETAKE_GROUP")]
    group: Option<String>,
    /// Only jobs with this label. May be repeated
    #[arg(long, env = "RETAKE_LABEL", value_name = "NAME=VALUE", value_parser = label)]
    label: Vec<(String, String)>,
    /// Only jobs whose last error has this type
    #[arg(long, env = "RETAKE_ERROR_TYPE", value_name = "TYPE")]
    error_type: Option<String>,
    /// The children of this job, which are otherwise left out
    #[arg(long, env = "RETAKE_PARENT", value_name = "ID")]
    parent: Option<String>,
    /// The most jobs to list, or 0 for all
    #[arg(long, env = "RETAKE_LIMIT", value_name = "N", default_value_t = 100)]
    limit: usize,
    #[command(flatten)]
    client: ClientFlags,
}

impl List {
    pub async fn run(self) -> anyhow::Result<Exit> {
        let mut jobs = self.client.connect().await?.list(JobFilter {
            queue: self.queue.unwrap_or_default(),
            state: self.state.unwrap_or_default().into(),
            group: self.group.unwrap_or_default(),
            labels: self.label.into_iter().collect(),
            error_type: self.error_type.unwrap_or_default(),
            parent_id: self.parent.unwrap_or_default(),
        });
        let (mut table, mut count, mut more) = (Vec::new(), 0, false);
        while let Some(job) = jobs.try_next().await? {
            more = self.limit > 0 && count == self.limit;
            if more {
                break;
            }
            count += 1;
            if self.client.json {
                print_message("Job", &job)?;
            } else {
                table.push(job);
            }
        }
        if !table.is_empty() {
            print_list(&table)?;
        } else if !self.client.json {
            note("No jobs match.");
        }
        if more {
            note(format_args!("More than {count} jobs match. Use --limit 0 to list them all."));
        }
        Ok(Exit::Success)
    }
}

fn state() -> impl TypedValueParser<Value = JobState> {
    PossibleValuesParser::new(JobState::ALL.map(JobState::name))
        .map(|name| JobState::ALL.into_iter().find(|state| state.name() == name).unwrap_or_default())
}
