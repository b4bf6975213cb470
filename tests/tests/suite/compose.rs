//! What the Compose file gives its services, tried without Docker.

use retake_client::{Client, Code, NewJob, Server};
use retake_proto::JobState;
use retake_tests::{Orchestrator, Process, Redis, within};

/// The value of an environment entry, with a secret made from its name for each `${VARIABLE}`.
fn entry(name: &str) -> String {
    let mut lines = include_str!("../../../compose.yaml").lines();
    let value = lines.find_map(|line| line.trim().strip_prefix(name)?.strip_prefix(": ")).unwrap();
    let fill = |piece: &str| match piece.split_once('}') {
        Some((variable, rest)) => secret(variable.split(':').next().unwrap()) + rest,
        None => piece.to_owned(),
    };
    value.split("${").map(fill).collect()
}

fn secret(variable: &str) -> String {
    format!("{variable}-0123456789abcdef")
}

#[tokio::test]
async fn the_workers_token_runs_playbooks_and_cannot_submit() {
    let redis = Redis::start().await;
    let server = Orchestrator::start_with(&redis.url(), |it| _ = it.env("RETAKE_TOKENS", entry("RETAKE_TOKENS"))).await;
    let client = |token: String| Client::lazy(Server::new(server.url()).token(token)).unwrap();
    let refusal = client(entry("RETAKE_TOKEN")).submit(NewJob::handler("q")).await.unwrap_err();
    assert_eq!(refusal.code(), Some(Code::PermissionDenied));

    let _worker = Process::spawn(server.command(&["worker"]).env("RETAKE_TOKEN", entry("RETAKE_TOKEN")));
    let admin = client(secret("RETAKE_TOKEN"));
    let id = admin.submit(NewJob::playbook("steps: [retry: {attempts: 1, body: [log: hi]}]")).await.unwrap().id;
    assert_eq!(within("the playbook", admin.wait(&id)).await.unwrap().state(), JobState::Succeeded);
}
