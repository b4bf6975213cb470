//! The processes under test, and the steps and checks that scenarios share.

use std::{
    env,
    process::Stdio,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use retake_client::{Client, JobFilter, JobState, NewJob};
use retake_worker::process::Group;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, Command},
    time::sleep,
};

use crate::{
    Knobs, Plan,
    crew::Crew,
    figures::rounded,
    jobs::{HANDLER, Input, Output},
    redis_meter::RedisMeter,
};

const BATCH: usize = 1_000;

pub struct Rig<'a> {
    pub jobs: usize,
    pub knobs: &'a Knobs,
    pub url: String,
    pub client: Client,
    pub redis: RedisMeter,
    pub crew: Crew,
    pub orchestrator: (Group, Child),
}

impl<'a> Rig<'a> {
    pub async fn start(plan: &'a Plan) -> Result<Self> {
        let redis = RedisMeter::of_empty_database(&plan.redis_url).await?;
        let mut serve = Command::new(env::current_exe()?.with_file_name("retake"));
        serve.args(["serve", "--listen", "127.0.0.1:0", "--log-level", &plan.knobs.log_level]);
        serve.args(["--threads", &plan.knobs.server_threads.to_string()]).env("RETAKE_REDIS", &plan.redis_url);
        crate::scenarios::observed::configure(&mut serve, &plan.knobs).await?;
        let (group, mut child) = Group::spawn(serve.stdout(Stdio::piped())).context("cannot run retake")?;
        let announcement = BufReader::new(child.stdout.take().context("no stdout")?).lines().next_line().await?;
        let url = announcement.as_deref().and_then(|line| line.rsplit(' ').next()).context("retake serve ended")?;
        let client = Client::connect(url).await?;
        let crew = Crew::new(url);
        Ok(Self {
            jobs: plan.jobs(),
            knobs: &plan.knobs,
            url: url.into(),
            client,
            redis,
            crew,
            orchestrator: (group, child),
        })
    }

    /// Submits every job in bulk, and gives their ids in order.
    pub async fn fill(&self, job: impl Fn(usize) -> NewJob) -> Result<Vec<String>> {
        let batch = |first: usize| self.client.submit_all((first..self.jobs.min(first + BATCH)).map(&job));
        let batches = stream::iter((0..self.jobs).step_by(BATCH)).map(batch).buffered(self.knobs.lanes.get());
        Ok(batches.flat_map(stream::iter).map_ok(|submitted| submitted.id).try_collect().await?)
    }

    /// Times `work`, which does `count` of something, and gives its rate under the name `unit`.
    pub async fn rate(
        &mut self,
        unit: &str,
        count: usize,
        work: impl AsyncFnOnce(&mut Self) -> Result<()>,
    ) -> Result<Value> {
        let cpu_before = self.redis.cpu_seconds().await?;
        let start = Instant::now();
        work(self).await?;
        let per_second = count as f64 / start.elapsed().as_secs_f64();
        let cpu = (self.redis.cpu_seconds().await? - cpu_before) / self.jobs as f64;
        Ok(json!({ unit: per_second.round() as u64, "redis_cpu_us_per_job": rounded(cpu * 1e6, 1) }))
    }

    /// Starts workers on the full queue, and gives the rate of attempts until every job has succeeded.
    pub async fn work_off(&mut self, unit: &str, attempts: u32) -> Result<Value> {
        self.crew.hire(self.knobs.workers.get()).await?;
        let work = async |rig: &mut Self| {
            rig.crew.start().await?;
            rig.until_all(JobState::Succeeded).await
        };
        let figures = self.rate(unit, self.jobs * attempts as usize, work).await?;
        self.verify(JobState::Succeeded, attempts).await?;
        Ok(figures)
    }

    pub async fn until_all(&mut self, state: JobState) -> Result<()> {
        loop {
            let counts = self.client.queue(HANDLER).await?.counts;
            let count = |state: JobState| counts.get(state.name()).copied().unwrap_or(0);
            if count(state) >= self.jobs as u64 {
                return Ok(());
            }
            ensure!(state == JobState::Failed || count(JobState::Failed) == 0, "a job failed");
            self.crew.check_alive()?;
            sleep(Duration::from_millis(5)).await;
        }
    }

    /// Every job is in `state`, and the queue has no other.
    pub async fn check_counts(&self, state: JobState) -> Result<()> {
        let mut counts = self.client.queue(HANDLER).await?.counts;
        counts.retain(|_, count| *count > 0);
        ensure!(counts == [(state.name().into(), self.jobs as u64)].into(), "wrong counts: {counts:?}");
        Ok(())
    }

    /// Waits until every job has ended in `state`, then checks the counts, the runs and a sample of the outputs.
    pub async fn verify(&mut self, state: JobState, runs_per_job: u32) -> Result<()> {
        self.until_all(state).await?;
        let wrong = self.crew.dismiss(self.jobs).await?.into_iter().filter(|&runs| runs != runs_per_job).count();
        ensure!(wrong == 0, "{wrong} jobs did not run exactly {runs_per_job} time(s)");
        self.check_jobs(state, runs_per_job).await
    }

    pub async fn check_jobs(&self, state: JobState, runs_per_job: u32) -> Result<()> {
        self.check_counts(state).await?;

        let filter = JobFilter { queue: HANDLER.into(), state: state.into(), ..JobFilter::default() };
        let sample: Vec<_> = self.client.list(filter).take(100).try_collect().await?;
        ensure!(sample.len() == self.jobs.min(100), "only {} jobs are listed", sample.len());
        for listed in sample {
            let job = self.client.get(&listed.id).await?;
            ensure!(job.attempt_count == runs_per_job, "{} counts {} attempts", job.id, job.attempt_count);
            if state == JobState::Succeeded {
                let input: Input = serde_json::from_str(&job.spec.unwrap_or_default().input)?;
                ensure!(serde_json::from_str::<Output>(&job.output)?.ok == input.i, "{} has a wrong output", job.id);
            }
        }
        Ok(())
    }
}
