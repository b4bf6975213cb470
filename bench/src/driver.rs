//! A client in another process, which takes orders as JSON lines. See bench/peers/README.md.

use std::process::Stdio;

use anyhow::{Context, Result};
use retake_worker::process::Group;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::Value;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines},
    process::{Child, ChildStdin, ChildStdout, Command},
    sync::Mutex,
};

pub struct Driver {
    process: (Group, Child),
    orders: Mutex<ChildStdin>,
    answers: Mutex<Lines<BufReader<ChildStdout>>>,
}

impl Driver {
    /// Returns once the driver has connected.
    pub async fn start(command: &mut Command) -> Result<Self> {
        let spawned = Group::spawn(command.stdin(Stdio::piped()).stdout(Stdio::piped()));
        let (group, mut child) = spawned.with_context(|| format!("cannot run {:?}", command.as_std().get_program()))?;
        let orders = child.stdin.take().context("no stdin")?.into();
        let answers = BufReader::new(child.stdout.take().context("no stdout")?).lines().into();
        let driver = Self { process: (group, child), orders, answers };
        driver.answer::<IgnoredAny>().await?;
        Ok(driver)
    }

    pub fn process_id(&self) -> Option<u32> {
        self.process.1.id()
    }

    pub async fn tell(&self, order: Value) -> Result<()> {
        Ok(self.orders.lock().await.write_all(format!("{order}\n").as_bytes()).await?)
    }

    pub async fn ask<T: DeserializeOwned>(&self, order: Value) -> Result<T> {
        self.tell(order).await?;
        self.answer().await
    }

    async fn answer<T: DeserializeOwned>(&self) -> Result<T> {
        let line = self.answers.lock().await.next_line().await?;
        Ok(serde_json::from_str(&line.context("the driver exited")?)?)
    }
}
