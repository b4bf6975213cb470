//! Runs the job that the worker library's `greet` example handles.

use std::time::Duration;

use retake_client::{Client, NewJob, Retry};

#[tokio::main]
async fn main() -> Result<(), retake_client::Error> {
    let client = Client::connect("127.0.0.1:7711").await?;
    let job = NewJob::handler("greet").input("Ada").retry(Retry::attempts(3).delay(Duration::from_secs(2)));
    let greeting: String = client.run(job).await?;
    println!("{greeting}");
    Ok(())
}
