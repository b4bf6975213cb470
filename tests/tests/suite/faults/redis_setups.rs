//! Logins, TLS and prefixes, and the servers and data that an orchestrator refuses.

use retake_client::{Code, NewJob};
use retake_tests::{Certificate, Orchestrator, Redis, Script, Signal, Stack, Witness, free_port};

use super::{a_new_job_runs, once, refusal_to_serve, serve, succeeded};

const PASSWORD: (&str, &str) = ("hunter2,@/", "hunter2%2C%40%2F");

async fn assert_works(server: &Orchestrator) {
    let _witness = Witness::start("witness", &[server.url()]).await;
    a_new_job_runs(&server.client()).await;
}

#[tokio::test]
async fn a_password_lets_it_in_and_is_never_logged_whatever_goes_wrong() {
    let mut redis = Redis::start_with(&["--requirepass", PASSWORD.0]).await;
    let port = redis.port;
    let url = |password: &str| format!("redis://:{password}@127.0.0.1:{port}");
    let verbose = ["--log-level", "trace"];
    let mut server = Orchestrator::start(&url(PASSWORD.1), &verbose).await;
    assert_works(&server).await;

    let mut said = String::new();
    for (url, cause) in [(url("hunter2"), "WRONGPASS"), (url(PASSWORD.0), "%-encoded"), (redis.url(), "NOAUTH")] {
        let refusal = refusal_to_serve(&url, &verbose).await;
        assert!(refusal.contains(cause), "{refusal}");
        said += &refusal;
    }
    redis.process.kill().await;
    server.process.stderr_line("trying again").await;
    server.process.signal(Signal::TERM);
    server.process.exit().await;
    said += &(server.process.stdout() + &server.process.stderr());
    assert!(!said.contains("hunter2"));
}

#[tokio::test]
async fn the_documented_acl_rules_are_enough_and_confine_it_to_its_prefix() {
    let manual = include_str!("../../../../docs/operations.md");
    let rules = manual.split("\n```").find_map(|block| block.trim().strip_prefix("ACL SETUSER")).unwrap();
    let [redis, _replica] = Redis::pair().await;
    redis.query::<()>(&["ACL", "SETUSER"].into_iter().chain(rules.split_whitespace()).collect::<Vec<_>>()).await;
    let url = format!("redis://retake:PASSWORD@127.0.0.1:{}/3", redis.port);
    let server = Orchestrator::start(&url, &[]).await;
    let (client, _witness) = (server.client(), Witness::start("witness", &[server.url()]).await);

    client.put_playbook("p", "steps: [log: hi, call: {handler: act, input: {}}]").await.unwrap();
    let limits = retake_proto::QueueSettings { retention: Some(Default::default()), ..Default::default() };
    client.update_queue("north", limits).await.unwrap();
    for job in [NewJob::stored_playbook("p"), once(Script::default()).group("g").priority(1)] {
        let id = client.submit(job).await.unwrap().id;
        succeeded(&client, &id, 1).await;
        client.log(&id).await.unwrap();
        client.list_page(Default::default()).await.unwrap();
        client.delete(&id).await.unwrap();
    }
    let denied: Vec<std::collections::HashMap<String, String>> = redis.query(&["ACL", "LOG"]).await;
    assert!(denied.is_empty(), "{denied:?}");

    let refusal = refusal_to_serve(&url, &["--prefix", "other"]).await;
    assert!(refusal.contains("permissions"), "{refusal}");
}

#[tokio::test]
async fn redis_is_reached_over_tls_only_if_its_certificate_is_trusted() {
    let (certificate, stranger, port) = (Certificate::generate(), Certificate::generate(), free_port().to_string());
    let files = ["--tls-cert-file", &certificate.chain, "--tls-key-file", &certificate.key];
    let _redis = Redis::start_with(&[&files[..], &["--tls-port", &port, "--tls-auth-clients", "no"]].concat()).await;
    let url = format!("rediss://127.0.0.1:{port}");
    assert_works(&Orchestrator::start(&url, &["--redis-ca-file", &certificate.chain]).await).await;
    let distrustful = serve(&url, &["--redis-ca-file", &stranger.chain]);
    distrustful.stderr_line("invalid peer certificate").await;
    assert_eq!(distrustful.stdout(), "");
}

#[tokio::test]
async fn two_prefixes_share_a_redis_and_nothing_else() {
    let stack = Stack::start_with(&["--prefix", "ours"]).await;
    let theirs = Orchestrator::start(&stack.redis.url(), &["--prefix", "theirs"]).await;
    let id = stack.submit(once(Script::default())).await;
    assert_works(&theirs).await;
    assert_eq!(theirs.client().get(&id).await.unwrap_err().code(), Some(Code::NotFound));
    assert_eq!(stack.client.get(&id).await.unwrap().attempt_count, 0);
    let keys: Vec<String> = stack.redis.query(&["KEYS", "*"]).await;
    assert!(keys.iter().all(|key| key.starts_with("ours:") || key.starts_with("theirs:")), "{keys:?}");
}

#[tokio::test]
async fn a_redis_that_would_evict_jobs_is_refused_by_name_and_a_forgetful_one_gets_a_warning() {
    let redis = Redis::start_with(&["--maxmemory", "64mb", "--maxmemory-policy", "allkeys-lru"]).await;
    let refusal = refusal_to_serve(&redis.url(), &[]).await;
    assert!(refusal.contains("allkeys-lru") && refusal.contains("noeviction"), "{refusal}");
    redis.query::<()>(&["CONFIG", "SET", "maxmemory-policy", "volatile-lru", "appendonly", "no"]).await;
    Orchestrator::start(&redis.url(), &[]).await.process.stderr_line("appendonly yes").await;
}

#[tokio::test]
async fn data_of_a_newer_format_is_refused_by_name_at_the_start_and_when_it_appears() {
    let mut stack = Stack::start().await;
    stack.redis.query::<()>(&["HSET", "retake:{shared}:meta", "format", "99"]).await;
    assert!(!stack.server.process.exit().await.success());
    for refusal in [stack.server.process.stderr(), refusal_to_serve(&stack.redis.url(), &[]).await] {
        assert!(refusal.contains("storage format 99"), "{refusal}");
    }
}
