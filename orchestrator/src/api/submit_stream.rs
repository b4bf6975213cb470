//! `SubmitService`. Its streams are few and their messages small, which bounds their memory.

use std::time::Duration;

use futures_util::{StreamExt, stream::BoxStream};
use retake_proto::{SubmitRequest, SubmitResponse, limits, submit_service_server::SubmitService};
use tokio::{sync::Semaphore, time::timeout};
use tonic::{Request, Response, Status, Streaming};

use super::{Api, Rpc};
use crate::access::Caller;

/// So that idle clients make room, and a load balancer gets to move the busy ones.
const LIFETIME: Duration = Duration::from_secs(10);

static STREAMS: Semaphore = Semaphore::const_new(256);

#[tonic::async_trait]
impl SubmitService for Api {
    type SubmitStream = BoxStream<'static, Result<SubmitResponse, Status>>;

    async fn submit(&self, request: Request<Streaming<SubmitRequest>>) -> Rpc<Self::SubmitStream> {
        let no_room =
            |_| Status::resource_exhausted("the orchestrator has its limit of submit streams; use SubmitJobs");
        let place = STREAMS.try_acquire().map_err(no_room)?;
        let (api, (caller, requests)) = (self.clone(), Caller::of(request));
        let end = timeout(LIFETIME, self.replica.closing.clone().cancelled_owned());
        let answer = move |request: Result<SubmitRequest, Status>| {
            let (api, caller, _held_by_the_stream) = (api.clone(), caller.clone(), &place);
            async move {
                Ok(SubmitResponse { results: api.submit_batch(&caller, request?.jobs, limits::STREAMED_BATCH).await? })
            }
        };
        Ok(Response::new(requests.take_until(end).then(answer).boxed()))
    }
}
