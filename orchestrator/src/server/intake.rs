//! Bounds the requests that are in memory at once, however many callers send them.

use std::sync::Arc;

use axum::{
    body::Body,
    extract::{Request, State},
    middleware::Next,
    response::Response,
};
use futures_util::StreamExt;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tonic::Status;

use super::weigh::{API, Scales};
use crate::access::Caller;

const BUDGET: usize = 64 << 20;
/// A request this small is not charged, so that a flood of submits cannot keep a cancel out.
const FREE: usize = 2 << 10;

/// What a call holds of the budget. It is in the request's extensions.
#[derive(Clone, Default)]
pub struct Charges(Arc<Mutex<Vec<OwnedSemaphorePermit>>>);

impl Charges {
    /// For a call that lasts, once it is done with its request.
    pub fn release(&self) {
        self.0.lock().clear();
    }
}

pub fn budget() -> Arc<Semaphore> {
    Arc::new(Semaphore::new(BUDGET))
}

/// Charges each chunk of a body as it arrives, until the call has been answered.
pub async fn meter(State(budget): State<Arc<Semaphore>>, mut request: Request, next: Next) -> Response {
    let method = API.methods.get(request.uri().path());
    let mut scales = method.map(Scales::new);
    // A stream of requests lasts, and has bounds of its own. A stranger can only send a short form, and must not be
    // able to use up the budget with many.
    let is_stranger = request.extensions().get::<Caller>().is_none();
    let mut free = if is_stranger || method.is_some_and(|method| method.streams_in) { usize::MAX } else { FREE };
    let charges = Charges::default();
    request.extensions_mut().insert(charges.clone());
    let account = charges.clone();

    let charge = move |chunk: Result<bytes::Bytes, axum::Error>| {
        let chunk = chunk.map_err(|error| Status::from_error(error.into_inner()))?;
        let weight = chunk.len() + scales.as_mut().map_or(Ok(0), |scales| scales.weigh(&chunk))?;
        if weight > free {
            let overloaded =
                |_| Status::resource_exhausted("the orchestrator is reading all the requests that it can; try again");
            account.0.lock().push(budget.clone().try_acquire_many_owned(weight as u32).map_err(overloaded)?);
        }
        free = free.saturating_sub(weight);
        Ok::<_, Status>(chunk)
    };
    let response = next.run(request.map(|body| Body::from_stream(body.into_data_stream().map(charge)))).await;
    drop(charges);
    response
}
