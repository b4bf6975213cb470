//! `retake dev` and the Redis that it looks after.

use std::path::Path;

use retake_client::{Client, NewJob, Retry};
use retake_tests::{Process, Signal, eventually, outcome, retake, until_gone};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::process::Command;

fn command(data_dir: &Path) -> Command {
    retake(&["dev", "--listen", "127.0.0.1:0", "--data-dir", data_dir.to_str().unwrap()])
}

async fn start(data_dir: &Path) -> (Process, Client) {
    let dev = Process::spawn(&mut command(data_dir));
    let client = Client::connect(dev.announced_url().await).await.unwrap();
    (dev, client)
}

async fn stop(mut dev: Process) {
    dev.signal(Signal::TERM);
    assert_eq!(dev.exit().await.code(), Some(0));
}

/// Redis starts each line of its log with its process id.
fn redis_id(data_dir: &Path) -> Option<u32> {
    std::fs::read_to_string(data_dir.join("redis.log")).ok()?.lines().last()?.split(':').next()?.parse().ok()
}

#[tokio::test]
async fn the_demo_handlers_work_from_a_directory_too_long_for_a_socket() {
    let parent = TempDir::new().unwrap();
    let (dev, client) = start(&parent.path().join("a long, odd name #".repeat(8))).await;
    let flaky = NewJob::handler("flaky").input(json!({ "failures": 2 })).retry(Retry::attempts(3));
    assert_eq!(client.run::<Value>(flaky).await.unwrap(), json!({ "attempt": 3 }));
    let sleep = NewJob::handler("sleep").input(json!({ "seconds": 0.01 }));
    assert_eq!(client.run::<Value>(sleep).await.unwrap(), json!({ "slept": 0.01 }));
    let id = client.submit(NewJob::handler("echo").input_json(" [1.10] ")).await.unwrap().id;
    assert_eq!(client.wait(&id).await.unwrap().output, " [1.10] ");
    stop(dev).await;
}

#[tokio::test]
async fn however_dev_ends_its_redis_ends_too_and_its_jobs_are_kept() {
    let data = TempDir::new().unwrap();
    for (earlier, signal) in [Signal::KILL, Signal::INT, Signal::TERM].into_iter().enumerate() {
        let (mut dev, client) = start(data.path()).await;
        assert_eq!(client.queue("unserved").await.unwrap().counts["ready"], earlier as u64);
        client.submit(NewJob::handler("unserved")).await.unwrap();
        let redis = redis_id(data.path()).unwrap();
        dev.signal(signal);
        assert_eq!(dev.exit().await.success(), signal != Signal::KILL);
        until_gone(redis).await;
    }
}

#[tokio::test]
async fn a_second_dev_on_the_same_data_is_refused() {
    let data = TempDir::new().unwrap();
    let (dev, client) = start(data.path()).await;
    let (code, _, stderr) = outcome(&mut command(data.path())).await;
    assert!(code == 1 && stderr.contains("another retake dev"), "{code} {stderr}");
    assert_eq!(client.run::<u8>(NewJob::handler("echo").input(1)).await.unwrap(), 1);
    stop(dev).await;
}

#[tokio::test]
async fn a_redis_that_dies_is_started_again_with_its_jobs() {
    let data = TempDir::new().unwrap();
    let (dev, client) = start(data.path()).await;
    let id = client.submit(NewJob::handler("unserved")).await.unwrap().id;
    let first = redis_id(data.path()).unwrap();
    rustix::process::kill_process(rustix::process::Pid::from_raw(first as i32).unwrap(), Signal::KILL).unwrap();
    eventually("another Redis", async || redis_id(data.path()).filter(|&id| id != first)).await;
    assert_eq!(client.get(&id).await.unwrap().id, id);
    assert_eq!(client.run::<u8>(NewJob::handler("echo").input(1)).await.unwrap(), 1);
    stop(dev).await;
}

#[tokio::test]
async fn without_a_redis_program_dev_says_how_to_get_one() {
    let empty = TempDir::new().unwrap();
    let (code, _, stderr) = outcome(command(empty.path()).env("PATH", empty.path())).await;
    assert!(code == 1 && stderr.contains("install"), "{code} {stderr}");
}
