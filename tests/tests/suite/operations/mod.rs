//! What the people on call use: the overview, bulk operations, the console's gate, webhooks and files of jobs.

mod bulk;
mod commands;
mod console;
mod hooks;
mod overview;
mod retention;

use futures_util::TryStreamExt;
use retake_client::{Client, NewJob, Server};
use retake_proto::{ChangeJobsRequest, ChangeJobsResponse, JobAction, JobFilter, JobState};
use retake_tests::{Orchestrator, Redis, Stack, eventually, within};
use retake_worker::{Failure, Worker};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};
use tokio_util::task::AbortOnDropHandle;

struct Answer {
    status: u16,
    head: String,
    body: String,
}

impl Answer {
    fn header(&self, name: &str) -> &str {
        self.head.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": ")).unwrap_or_default()
    }

    fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.body).unwrap_or_else(|_| panic!("{} is no JSON", self.body))
    }
}

/// Sends a request such as `GET /jobs`, with these header lines.
async fn http(server: &Orchestrator, line: &str, headers: &[&str], body: impl AsRef<[u8]>) -> Answer {
    let (body, headers) = (body.as_ref(), headers.iter().map(|header| format!("{header}\r\n")).collect::<String>());
    let head = format!("{line} HTTP/1.0\r\nHost: 127.0.0.1:{}\r\nContent-Length: {}\r\n", server.port, body.len());
    let (mut socket, mut answer) = (TcpStream::connect(("127.0.0.1", server.port)).await.unwrap(), String::new());
    socket.write_all(&[head.as_bytes(), headers.as_bytes(), b"\r\n", body].concat()).await.unwrap();
    within(line, socket.read_to_string(&mut answer)).await.unwrap();
    let (head, body) = answer.split_once("\r\n\r\n").unwrap();
    Answer { status: head[9..12].parse().unwrap(), head: head.to_owned(), body: body.to_owned() }
}

/// Each token's secret is its name, made long enough.
fn secret(name: &str) -> String {
    format!("{name}-0123456789abcdef")
}

/// `tokens` are names with their scopes. The stack's client has the first.
async fn guarded(tokens: &[(&str, &str)]) -> Stack {
    let list: Vec<_> = tokens.iter().map(|(name, scope)| format!("{name}:{scope}:{}", secret(name))).collect();
    let redis = Redis::start().await;
    let server = Orchestrator::start_with(&redis.url(), |it| _ = it.env("RETAKE_TOKENS", list.join(","))).await;
    let client = Client::lazy(Server::new(server.url()).token(secret(tokens[0].0))).unwrap();
    Stack { client, server, redis }
}

/// Fails every job of the queue `q` for good, with the error type that is its input.
fn failing_worker(stack: &Stack) -> AbortOnDropHandle<()> {
    let fail = async |_, kind: String| Err::<(), _>(Failure::business("it broke").with_type(kind));
    let worker = Worker::new(stack.server.url().as_str()).slots(500).handler("q", fail);
    AbortOnDropHandle::new(tokio::spawn(async { worker.run_until(std::future::pending()).await.unwrap() }))
}

/// Leaves the queue `q` paused, with this many failed jobs of each error type.
async fn fail_jobs(stack: &Stack, kinds: &[(&str, usize)]) {
    let jobs = kinds.iter().flat_map(|&(kind, count)| std::iter::repeat_n(NewJob::handler("q").input(kind), count));
    let submitted = stack.client.submit_all(jobs).await.len() as u64;
    let _worker = failing_worker(stack);
    until_count(stack, JobState::Failed, submitted).await;
    pause(stack, true).await;
}

async fn pause(stack: &Stack, paused: bool) {
    let settings = retake_proto::QueueSettings { paused: Some(paused), ..Default::default() };
    stack.client.update_queue("q", settings).await.unwrap();
}

async fn until_count(stack: &Stack, state: JobState, count: u64) {
    eventually(&format!("{count} {state} jobs"), async || (stack.count("q", state).await == count).then_some(())).await;
}

fn request(action: JobAction, filter: JobFilter) -> ChangeJobsRequest {
    ChangeJobsRequest { action: action.into(), filter: Some(filter), ..ChangeJobsRequest::default() }
}

/// Every response of a bulk operation.
async fn change(stack: &Stack, request: ChangeJobsRequest) -> Vec<ChangeJobsResponse> {
    within("a bulk operation", stack.client.change_all(request).try_collect()).await.unwrap()
}
