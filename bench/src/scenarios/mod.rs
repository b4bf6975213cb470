mod bulk_retry;
mod cancel;
mod console;
mod crash;
mod drain;
mod groups;
mod latency;
pub mod observed;
mod playbook;
mod retry_storm;
mod submit;
mod timer;

use anyhow::Result;
use clap::ValueEnum;
use serde::Serialize;
use serde_json::Value;

use crate::rig::Rig;

#[derive(Clone, Copy, PartialEq, Serialize, ValueEnum)]
#[serde(rename_all = "snake_case")]
#[value(rename_all = "snake_case")]
pub enum Scenario {
    SubmitBulk,
    SubmitSingle,
    Drain,
    Memory,
    ObservedDrain,
    RetryStorm,
    Latency,
    Timer,
    Cancel,
    Crash,
    Groups,
    BulkRetry,
    Console,
    PlaybookDrain,
    PlaybookLoop,
    PlaybookRetryLoop,
}

impl Scenario {
    pub fn default_jobs(self) -> usize {
        match self {
            Self::SubmitBulk | Self::SubmitSingle | Self::Drain | Self::Memory | Self::PlaybookDrain => 100_000,
            Self::PlaybookLoop | Self::PlaybookRetryLoop => 10_000,
            Self::ObservedDrain => 300_000,
            Self::Groups | Self::BulkRetry => 100_000,
            Self::Console => 1_000,
            Self::RetryStorm => 20_000,
            Self::Timer => 2_000,
            Self::Latency | Self::Cancel => 500,
            Self::Crash => 1,
        }
    }

    /// Gives the scenario's figures as a JSON object.
    pub async fn run(self, rig: &mut Rig<'_>) -> Result<Value> {
        match self {
            Self::SubmitBulk => submit::bulk(rig).await,
            Self::SubmitSingle => submit::single(rig).await,
            Self::Drain | Self::Memory => drain::run(rig).await,
            Self::ObservedDrain => observed::drain(rig).await,
            Self::RetryStorm => retry_storm::run(rig).await,
            Self::Latency => latency::run(rig).await,
            Self::Timer => timer::run(rig).await,
            Self::Cancel => cancel::run(rig).await,
            Self::Crash => crash::run(rig).await,
            Self::Groups => groups::run(rig).await,
            Self::BulkRetry => bulk_retry::run(rig).await,
            Self::Console => console::run(rig).await,
            Self::PlaybookDrain => playbook::drain(rig).await,
            Self::PlaybookLoop => playbook::plain_loop(rig).await,
            Self::PlaybookRetryLoop => playbook::retry_loop(rig).await,
        }
    }
}
