//! How long the console's pages take to come, with the jobs stored and nothing else going on.

use std::time::Instant;

use anyhow::{Result, ensure};
use retake_client::JobState;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use crate::{
    figures::percentiles,
    jobs::{HANDLER, numbered},
    rig::Rig,
};

const LOADS: usize = 300;

pub async fn run(rig: &mut Rig<'_>) -> Result<Value> {
    rig.fill(numbered).await?;
    let ready = pages(rig, JobState::Ready).await?;
    rig.work_off("jobs_per_s", 1).await?;
    Ok(json!({ "ready": ready, "succeeded": pages(rig, JobState::Succeeded).await? }))
}

/// With every job in `state`.
async fn pages(rig: &Rig<'_>, state: JobState) -> Result<Value> {
    let overview = time(rig, "/", &format!("/jobs?queue={HANDLER}&#38;state={state}")).await?;
    let list = time(rig, &format!("/jobs?queue={HANDLER}&state={state}"), &format!("/jobs/{HANDLER}:")).await?;
    Ok(json!({ "overview": overview, "job_list": list }))
}

/// Each load has a connection of its own, and must show `link`.
async fn time(rig: &Rig<'_>, path: &str, link: &str) -> Result<Value> {
    let (request, mut samples) = (format!("GET {path} HTTP/1.0\r\nHost: localhost\r\n\r\n"), Vec::new());
    for _ in 0..LOADS {
        let (start, mut page) = (Instant::now(), String::new());
        let mut socket = TcpStream::connect(rig.url.trim_start_matches("http://")).await?;
        socket.write_all(request.as_bytes()).await?;
        socket.read_to_string(&mut page).await?;
        samples.push(start.elapsed().as_secs_f64() * 1_000.0);
        ensure!(page.contains(link), "{path} has no link to {link}");
    }
    Ok(percentiles(&mut samples))
}
