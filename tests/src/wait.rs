//! Waiting for events. The limit only turns a hang into a failure.

use std::time::Duration;

const LIMIT: Duration = Duration::from_secs(90);

pub async fn within<T>(what: &str, event: impl Future<Output = T>) -> T {
    tokio::time::timeout(LIMIT, event).await.unwrap_or_else(|_| panic!("waited in vain for {what}"))
}

/// For a change that nothing announces: asks until `probe` has an answer.
pub async fn eventually<T>(what: &str, mut probe: impl AsyncFnMut() -> Option<T>) -> T {
    within(what, async {
        loop {
            match probe().await {
                Some(answer) => return answer,
                None => tokio::time::sleep(Duration::from_millis(10)).await,
            }
        }
    })
    .await
}
