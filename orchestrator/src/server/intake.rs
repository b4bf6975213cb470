//! Bounds the request bodies that are in memory at once, however many callers send them.

use std::sync::Arc;

use axum::{
    body::Body,
    extract::{Request, State},
    middleware::Next,
    response::Response,
};
use futures_util::StreamExt;
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tonic::Status;

const BUDGET: usize = 64 << 20;

pub fn budget() -> Arc<Semaphore> {
    Arc::new(Semaphore::new(BUDGET))
}

/// Charges each chunk of a body as it arrives, until the call has been answered.
pub async fn meter(State(budget): State<Arc<Semaphore>>, request: Request, next: Next) -> Response {
    let charges = Arc::new(Mutex::new(Vec::new()));
    let account = charges.clone();
    let charge = move |chunk: Result<bytes::Bytes, axum::Error>| {
        let chunk = chunk.map_err(|error| Status::from_error(error.into_inner()))?;
        let overloaded =
            |_| Status::resource_exhausted("the orchestrator is reading all the requests that it can; try again");
        account.lock().push(budget.clone().try_acquire_many_owned(chunk.len() as u32).map_err(overloaded)?);
        Ok::<_, Status>(chunk)
    };
    let response = next.run(request.map(|body| Body::from_stream(body.into_data_stream().map(charge)))).await;
    drop(charges);
    response
}
