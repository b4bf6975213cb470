//! A worker with one handler. Run `retake dev`, then this, then `retake run greet --input '"Ada"'`.

use retake_worker::{Context, Failure, Worker};

async fn greet(_: Context, name: String) -> Result<String, Failure> {
    if name.is_empty() {
        return Err(Failure::business("nobody to greet"));
    }
    Ok(format!("Hello, {name}"))
}

#[tokio::main]
async fn main() -> Result<(), retake_worker::Error> {
    Worker::new("127.0.0.1:7711").handler("greet", greet).run().await
}

#[cfg(test)]
use retake_worker::{Outcome, TestJob};

#[tokio::test]
async fn an_empty_name_is_not_retried() {
    let context = TestJob::new().attempt(2).context();
    let failure = greet(context.clone(), String::new()).await.unwrap_err();
    assert_eq!(failure.outcome(), Outcome::Business);
    assert!(TestJob::news(&context).log_lines.is_empty());
}
