//! A call to Redis that has been sent, and whose answer is looked at later.

use std::{pin::Pin, task::Poll};

use futures_util::{
    future::{MaybeDone, maybe_done},
    poll,
};
use tokio_util::task::AbortOnDropHandle;

pub struct Pending<T>(MaybeDone<AbortOnDropHandle<T>>);

impl<T: Send + 'static> Pending<T> {
    /// Calls reach Redis in the order in which they are started, unless the connection fails or is crowded.
    pub async fn start(call: impl Future<Output = T> + Send + 'static) -> Self {
        let mut call = Box::pin(call);
        // A task sees it through: one that nobody polled could hold a place in the connection's buffer for ever.
        let task = match poll!(&mut call) {
            Poll::Ready(answer) => tokio::spawn(async { answer }),
            Poll::Pending => tokio::spawn(call),
        };
        Self(maybe_done(AbortOnDropHandle::new(task)))
    }

    pub fn has_arrived(&self) -> bool {
        !matches!(&self.0, MaybeDone::Future(task) if !task.is_finished())
    }

    pub async fn arrival(&mut self) {
        (&mut self.0).await;
    }

    pub async fn answer(&mut self) -> T {
        self.arrival().await;
        match Pin::new(&mut self.0).take_output().expect("an answer is taken once") {
            Ok(answer) => answer,
            // The runtime is shutting down.
            Err(error) if error.is_cancelled() => std::future::pending().await,
            Err(error) => std::panic::resume_unwind(error.into_panic()),
        }
    }
}
