//! The worker processes, as the benchmark sees them.

use std::{ffi::OsString, path::PathBuf, process::Stdio, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use futures_util::{StreamExt, stream, stream::BoxStream, stream::SelectAll};
use retake_worker::process::Group;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    process::{Child, Command},
    time::{sleep, timeout},
};

use crate::worker::{Moment, Word};

/// Longer than the slowest recovery that is still worth a figure.
const PATIENCE: Duration = Duration::from_secs(100);

pub struct Crew {
    program: PathBuf,
    /// Members take these in turn.
    arguments: Vec<Vec<OsString>>,
    members: Vec<(Group, Child)>,
    /// How many of them have been told to start.
    started: usize,
    lines: SelectAll<BoxStream<'static, String>>,
    /// The time that handlers with a set length took in all. Known once the workers are dismissed.
    pub busy_seconds: f64,
}

impl Crew {
    pub fn new(program: PathBuf, arguments: Vec<Vec<OsString>>) -> Self {
        Self { program, arguments, members: Vec::new(), started: 0, lines: SelectAll::new(), busy_seconds: 0.0 }
    }

    /// Adds processes that do not connect until [`start`](Self::start).
    pub async fn hire(&mut self, count: usize) -> Result<()> {
        for _ in 0..count {
            let mut command = Command::new(&self.program);
            command.args(&self.arguments[self.members.len() % self.arguments.len()]);
            let (group, mut child) = Group::spawn(command.stdin(Stdio::piped()).stdout(Stdio::piped()))?;
            let lines = BufReader::new(child.stdout.take().context("no stdout")?).lines();
            let lines = stream::unfold(lines, async |mut lines| Some((lines.next_line().await.ok()??, lines)));
            self.lines.push(lines.boxed());
            self.members.push((group, child));
            ensure!(matches!(self.word().await?, Word::Ready), "a worker did not get ready");
        }
        Ok(())
    }

    pub async fn start(&mut self) -> Result<()> {
        let waiting = std::mem::replace(&mut self.started, self.members.len());
        order(&mut self.members[waiting..]).await
    }

    /// Adds workers, and gives them time to connect and fall idle.
    pub async fn add_idle(&mut self, count: usize) -> Result<()> {
        self.hire(count).await?;
        self.start().await?;
        sleep(Duration::from_secs(1)).await;
        Ok(())
    }

    pub fn first(&self) -> &Child {
        &self.members[0].1
    }

    pub fn process_ids(&self) -> impl Iterator<Item = Option<u32>> {
        self.members.iter().map(|(_, child)| child.id())
    }

    pub fn kill_first(&mut self) -> Result<()> {
        Ok(self.members[0].1.start_kill()?)
    }

    pub fn check_alive(&mut self) -> Result<()> {
        for (_, child) in &mut self.members {
            ensure!(child.try_wait()?.is_none(), "a worker exited");
        }
        Ok(())
    }

    pub async fn next_start(&mut self) -> Result<Moment> {
        let Word::Started(moment) = self.word().await? else { bail!("expected a job to start") };
        Ok(moment)
    }

    pub async fn next_stop(&mut self) -> Result<Moment> {
        let Word::Stopped(moment) = self.word().await? else { bail!("expected a job to stop") };
        Ok(moment)
    }

    /// Ends the workers, and gives how often each of the jobs ran in all.
    pub async fn dismiss(&mut self, jobs: usize) -> Result<Vec<u32>> {
        order(&mut self.members).await?;
        let mut totals = vec![0; jobs];
        for _ in 0..self.members.len() {
            let Word::Runs { runs, busy_seconds } = self.word().await? else {
                bail!("a job ran more often than it should")
            };
            self.busy_seconds += busy_seconds;
            totals.iter_mut().zip(runs).for_each(|(total, runs)| *total += runs);
        }
        Ok(totals)
    }

    async fn word(&mut self) -> Result<Word> {
        let line = timeout(PATIENCE, self.lines.next()).await.context("the workers are silent")?;
        Ok(serde_json::from_str(&line.context("the workers exited")?)?)
    }
}

async fn order(members: &mut [(Group, Child)]) -> Result<()> {
    for (_, child) in members {
        child.stdin.as_mut().context("no stdin")?.write_all(b"\n").await?;
    }
    Ok(())
}
