//! Another job queue in the rig, through its driver.

mod facts;

use std::{collections::HashMap, path::PathBuf};

use anyhow::{Context, Result};
use clap::Args;
use facts::{Peer, Tuning};
use retake_client::JobState;
use serde_json::json;
use tokio::process::Command;

use crate::{
    Plan,
    contender::{Contender, SAMPLE},
    crew::Crew,
    driver::Driver,
    jobs::input,
    load::Load,
    redis_meter::RedisMeter,
    rig::Rig,
    scenarios::{Scenario, retry_storm},
};

#[derive(Args)]
#[command(next_help_heading = "Another queue in Retake's place")]
pub struct PeerFlags {
    #[arg(long, requires = "driver")]
    pub peer: Option<Peer>,
    /// The program that `bench/peers/build PEER` names
    #[arg(long, requires = "peer")]
    driver: Option<PathBuf>,
    #[arg(long, env = "PEER_WORKERS")]
    peer_workers: Option<usize>,
    #[arg(long, env = "PEER_SLOTS")]
    peer_slots: Option<u32>,
    #[arg(long, env = "PEER_LANES")]
    peer_lanes: Option<usize>,
}

impl PeerFlags {
    pub fn tuning(&self, scenario: Scenario) -> Option<Tuning> {
        let best = self.peer?.tuning(scenario);
        Some(Tuning {
            workers: self.peer_workers.unwrap_or(best.workers),
            slots: self.peer_slots.unwrap_or(best.slots),
            lanes: self.peer_lanes.unwrap_or(best.lanes),
        })
    }
}

pub struct PeerClient {
    peer: Peer,
    driver: Driver,
    /// Jobs are counted from here, so that polling takes nothing from the peer's processes.
    redis: RedisMeter,
}

pub async fn rig(plan: &Plan, peer: Peer) -> Result<Rig<'_, PeerClient>> {
    let redis = RedisMeter::of_empty_database(&plan.redis_url).await?;
    let program = plan.other.driver.as_ref().context("no driver")?;
    let setup = json!({
        "url": plan.redis_url,
        "jobs": plan.jobs(),
        "slots": plan.knobs.slots,
        "tells": matches!(plan.scenario, Scenario::Latency | Scenario::Timer | Scenario::Crash),
        "hangs": plan.scenario == Scenario::Crash,
        "succeeds_at": if plan.scenario == Scenario::RetryStorm { retry_storm::ATTEMPTS } else { 1 },
    });
    let driver = Driver::start(Command::new(program).arg("client").arg(setup.to_string())).await?;
    Ok(Rig {
        jobs: plan.jobs(),
        scheduled: 0,
        knobs: &plan.knobs,
        plan,
        url: plan.redis_url.clone(),
        client: PeerClient { peer, driver, redis: redis.clone() },
        redis,
        crew: Crew::new(program.clone(), vec![vec!["worker".into(), setup.to_string().into()]]),
        orchestrators: Vec::new(),
    })
}

impl Contender for PeerClient {
    fn process_id(&self) -> Option<u32> {
        self.driver.process_id()
    }

    async fn submit_load(&self, load: &Load) -> Result<()> {
        self.driver.ask(json!({ "load": load })).await
    }

    /// The driver reads the clock itself, and keeps quiet until the effect has come.
    async fn submit_and<T>(&self, i: usize, effect: impl Future<Output = Result<T>>) -> Result<(f64, T)> {
        self.driver.tell(json!({ "submit": input(i) })).await?;
        let effect = effect.await?;
        Ok((self.driver.ask(json!({ "when": true })).await?, effect))
    }

    async fn prepare(&self) -> Result<()> {
        self.driver.ask(json!({ "prepare": true })).await
    }

    async fn count(&self, _: &str, state: JobState) -> Result<u64> {
        let mut count = 0;
        for [_, command, key] in self.peer.counters().iter().filter(|[name, ..]| *name == state.name()) {
            count += self.redis.count(command, key).await?;
        }
        Ok(count)
    }

    async fn counts(&self, _: &str) -> Result<HashMap<String, u64>> {
        let mut counts = HashMap::new();
        for &[name, command, key] in self.peer.counters() {
            *counts.entry(name.to_owned()).or_default() += self.redis.count(command, key).await?;
        }
        Ok(counts)
    }

    async fn sample(&self, _: &str, _: JobState, _: u32) -> Result<Option<Vec<[usize; 2]>>> {
        self.driver.ask(json!({ "sample": SAMPLE })).await
    }
}
