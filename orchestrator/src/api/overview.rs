//! All queues and workers at a glance, in a time that does not grow with their jobs.

use std::collections::BTreeSet;

use foldhash::HashMap;
use futures_util::{StreamExt, stream};
use prost::Message;
use retake_proto::{
    ConnectedWorker, GetThroughputRequest, GetThroughputResponse, ListQueuesRequest, ListQueuesResponse,
    ListWorkersRequest, ListWorkersResponse, get_throughput_response::Minute, limits,
};
use tonic::Status;

use super::{Api, filter::check_queue};
use crate::{
    clock::timestamp,
    store::throughput::{self, MINUTE},
};

const QUEUES_PER_PAGE: usize = 1_000;
/// Queues that Redis is asked about at once, so that a commit never has to wait behind many.
const READS_IN_FLIGHT: usize = 32;

impl Api {
    pub(super) async fn queue_page(&self, request: ListQueuesRequest) -> Result<ListQueuesResponse, Status> {
        let mut names = self.replica.store.queues().await.into_iter().filter(|name| *name >= request.page_token);
        let page: Vec<_> = names.by_ref().take(QUEUES_PER_PAGE).collect();
        let queues = stream::iter(page).map(|name| self.describe(name)).buffered(READS_IN_FLIGHT).collect().await;
        Ok(ListQueuesResponse { queues, next_page_token: names.next().unwrap_or_default() })
    }

    pub(super) async fn worker_page(&self, request: ListWorkersRequest) -> Result<ListWorkersResponse, Status> {
        let ListWorkersRequest { queue, page_token } = request;
        check_queue(&queue)?;
        let mut workers = self.replica.connected_workers().await;
        workers.retain(|(_, worker)| queue.is_empty() || worker.queues.contains(&queue));
        // Names need not be unique, and numbers are.
        let mut workers: Vec<_> =
            workers.into_iter().map(|(number, it)| (format!("{} {number}", it.name), number, it)).collect();
        workers.retain(|(place, ..)| *place >= page_token);
        workers.sort_by(|(one, ..), (other, ..)| one.cmp(other));

        let running =
            self.jobs_by_worker(workers.iter().flat_map(|(.., worker)| worker.queues.clone()).collect()).await;
        let (mut response, mut bytes) = (ListWorkersResponse::default(), 0);
        for (place, number, worker) in workers {
            if bytes > limits::MESSAGE / 2 {
                response.next_page_token = place;
                break;
            }
            bytes += worker.encoded_len();
            let running = running.get(&number).copied().unwrap_or_default();
            response.workers.push(ConnectedWorker {
                name: worker.name,
                queues: worker.queues,
                slots: worker.slots,
                running,
            });
        }
        Ok(response)
    }

    async fn jobs_by_worker(&self, queues: BTreeSet<String>) -> HashMap<u64, u32> {
        let survey = |queue: String| async move { self.replica.store.survey(&queue).await };
        let (mut surveys, mut running) =
            (stream::iter(queues).map(survey).buffered(READS_IN_FLIGHT), HashMap::default());
        while let Some(survey) = surveys.next().await {
            survey.holders.into_iter().for_each(|(number, jobs)| *running.entry(number).or_default() += jobs as u32);
        }
        running
    }

    pub(super) async fn throughput(&self, request: GetThroughputRequest) -> Result<GetThroughputResponse, Status> {
        check_queue(&request.queue)?;
        let (store, now) = (&self.replica.store, self.replica.store.clock.now());
        let blank = |minute| Minute { start_time: Some(timestamp(minute * MINUTE)), ..Minute::default() };
        let mut minutes: Vec<_> = throughput::last_hour(now).map(blank).collect();
        let read = |queue: String| async move { store.throughput(&queue, now).await };
        let mut queues = stream::iter(self.queues_of(&request.queue).await?).map(read).buffered(READS_IN_FLIGHT);
        while let Some(counts) = queues.next().await {
            for (minute, [succeeded, failed, cancelled]) in minutes.iter_mut().zip(counts) {
                minute.succeeded += succeeded;
                minute.failed += failed;
                minute.cancelled += cancelled;
            }
        }
        Ok(GetThroughputResponse { minutes })
    }
}
