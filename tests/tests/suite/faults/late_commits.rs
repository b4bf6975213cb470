//! Copies of a commit that reach Redis late or twice. No proxy can time these, so the script is called directly.

use redis::Value;
use retake_tests::Redis;

const COMMIT: &str = include_str!("../../../../orchestrator/src/store/lua/commit.lua");
const KEYS: [&str; 8] = ["callers", "queued", "running", "specs", "states", "turns", "timers", "meta"];

/// Sends a commit that counts its runs, unless `meta` has the field `obstacle`. Gives the verdict and the count.
async fn send(redis: &Redis, sequence: u8, mode: &str) -> (String, u32) {
    let sequence = format!("{sequence:016}");
    let header = ["caller", &sequence, mode, "hints", "", "", "revision", ""];
    let guard = ["GUARD", "8", "1", "EACH", "obstacle", "\0\0\0\0\0\0\0\0\x01\0"];
    let write = ["HINCRBY", "8", "2", "EACH", "runs", "1"];
    let mut answer: Vec<Value> =
        redis.query(&[&["EVAL", COMMIT, "8"][..], &KEYS, &header, &guard, &write].concat()).await;
    let runs: Option<u32> = redis.query(&["HGET", "meta", "runs"]).await;
    (redis::from_redis_value(answer.swap_remove(1)).unwrap(), runs.unwrap_or(0))
}

async fn expect(redis: &Redis, steps: &[(u8, &str, &str, u32)]) {
    for &(sequence, mode, verdict, runs) in steps {
        assert_eq!(send(redis, sequence, mode).await, (verdict.into(), runs), "commit {sequence} in mode `{mode}`");
    }
}

#[tokio::test]
async fn a_follower_runs_only_right_behind_its_leader_and_either_may_be_sent_again() {
    let (redis, behind_first) = (Redis::start().await, "behind0000000000000001");
    expect(&redis, &[(2, behind_first, "wait", 0), (1, "", "done", 1), (2, behind_first, "done", 2)]).await;
    expect(&redis, &[(1, "", "done", 2), (2, "", "done", 2), (2, "replay", "done", 2)]).await;
    expect(&redis, &[(3, behind_first, "wait", 2), (4, "", "done", 3), (3, "", "skipped", 3)]).await;
}

#[tokio::test]
async fn a_refused_commit_never_runs() {
    let redis = Redis::start().await;
    redis.query::<()>(&["HSET", "meta", "obstacle", "in the way"]).await;
    expect(&redis, &[(1, "", "conflict", 0)]).await;
    redis.query::<()>(&["HDEL", "meta", "obstacle"]).await;
    expect(&redis, &[(1, "", "conflict", 0), (2, "replay", "skipped", 0), (2, "", "conflict", 0)]).await;
    expect(&redis, &[(1, "", "skipped", 0), (3, "", "done", 1)]).await;
}
