//! `JobService`.

use std::sync::Arc;

use futures_util::{StreamExt, future::try_join_all, stream::BoxStream};
use retake_proto::{
    self as proto, CancelJobRequest, CancelJobResponse, ChangeJobsRequest, ChangeJobsResponse, DeleteJobRequest,
    DeleteJobResponse, GetJobLogRequest, GetJobLogResponse, GetJobRequest, GetJobResponse, GetJobStepsRequest,
    GetJobStepsResponse, Invalid, JobAction, ListFailuresRequest, ListFailuresResponse, ListJobsRequest,
    ListJobsResponse, RetryJobRequest, RetryJobResponse, RunJobNowRequest, RunJobNowResponse, SkipStepRequest,
    SkipStepResponse, SubmitJobRequest, SubmitJobResponse, SubmitJobsRequest, SubmitJobsResponse, WatchJobRequest,
    WatchJobResponse, get_job_log_response::Line, job_service_server::JobService, json, limits,
};
use tonic::{Request, Response, Status};

use super::{Api, Rpc, submit::with_trace_context, watch::Watch};
use crate::{
    access::Caller,
    clock::{Micros, timestamp},
    job::{Job, JobId, Payload, log},
    queue::Applied,
    rules::{Event, Refusal},
    server::Charges,
};

#[tonic::async_trait]
impl JobService for Api {
    async fn submit_job(&self, request: Request<SubmitJobRequest>) -> Rpc<SubmitJobResponse> {
        let request = with_trace_context(request, |message| message.job.as_mut_slice());
        let charges = request.extensions().get::<Charges>().cloned();
        let (caller, SubmitJobRequest { job, wait }) = Caller::of(request);
        let spec = job.ok_or_else(|| Invalid::new("job", "is missing"))?;
        let mut results = self.replica.promptly(self.submit_each(&caller, vec![spec])).await?;
        let Applied { mut job, duplicate } = results.swap_remove(0)?;
        if wait && !job.has_ended() {
            charges.iter().for_each(Charges::release);
            job = Arc::new(Box::pin(Watch::new(self, job.id.clone())?.until_ended()).await?);
        }
        self.answer(async { Ok(SubmitJobResponse { job: Some(self.whole(&job).await), duplicate }) }).await
    }

    async fn submit_jobs(&self, request: Request<SubmitJobsRequest>) -> Rpc<SubmitJobsResponse> {
        let request = with_trace_context(request, |message| &mut message.jobs);
        let (caller, SubmitJobsRequest { jobs }) = Caller::of(request);
        Ok(Response::new(SubmitJobsResponse { results: self.submit_batch(&caller, jobs, limits::BATCH).await? }))
    }

    async fn get_job(&self, request: Request<GetJobRequest>) -> Rpc<GetJobResponse> {
        let id = request.get_ref().id.parse()?;
        self.answer(async {
            let job = self.read(&id).await?;
            let actions = actions(&job, self.replica.store.clock.now());
            Ok(GetJobResponse { job: Some(self.whole(&job).await), actions })
        })
        .await
    }

    type WatchJobStream = BoxStream<'static, Result<WatchJobResponse, Status>>;

    async fn watch_job(&self, request: Request<WatchJobRequest>) -> Rpc<Self::WatchJobStream> {
        Ok(Response::new(Watch::new(self, request.get_ref().id.parse()?)?.into_stream().boxed()))
    }

    async fn list_jobs(&self, request: Request<ListJobsRequest>) -> Rpc<ListJobsResponse> {
        self.answer(self.list(request.into_inner())).await
    }

    async fn get_job_log(&self, request: Request<GetJobLogRequest>) -> Rpc<GetJobLogResponse> {
        let id = request.get_ref().id.parse()?;
        self.answer(async {
            let stream = self.replica.store.log(&self.root_of(&id).await?).await;
            let line = |(time, text): (_, &str)| Line { time: Some(timestamp(time)), text: text.to_owned() };
            Ok(GetJobLogResponse { lines: log::lines(&stream).into_iter().map(line).collect() })
        })
        .await
    }

    async fn get_job_steps(&self, request: Request<GetJobStepsRequest>) -> Rpc<GetJobStepsResponse> {
        let id = request.get_ref().id.parse()?;
        self.answer(async { Ok(GetJobStepsResponse { steps: self.steps(&self.read(&id).await?).await }) }).await
    }

    async fn cancel_job(&self, request: Request<CancelJobRequest>) -> Rpc<CancelJobResponse> {
        let (caller, CancelJobRequest { id, mut reason }) = Caller::of(request);
        let id: JobId = id.parse()?;
        limits::cut(&mut reason, limits::ERROR_TEXT);
        self.answer(async {
            let root = if id.key.starts_with(JobId::CHILD_MARK) { self.root_of(&id).await?.id } else { id };
            let cancel = Event::Cancel { by: caller.name, reason };
            let job = self.change(&root, cancel.clone()).await?;
            self.cancel_descendants(&job, &cancel).await?;
            Ok(CancelJobResponse { job: Some(self.whole(&job).await) })
        })
        .await
    }

    async fn retry_job(&self, request: Request<RetryJobRequest>) -> Rpc<RetryJobResponse> {
        let (caller, RetryJobRequest { id, from_start, expected_attempt }) = Caller::of(request);
        let job = self.operate(&id, Event::Retry { by: caller.name, from_start, expected_attempt }).await?;
        Ok(Response::new(RetryJobResponse { job: Some(job) }))
    }

    async fn skip_step(&self, request: Request<SkipStepRequest>) -> Rpc<SkipStepResponse> {
        let (caller, SkipStepRequest { id, output, expected_attempt }) = Caller::of(request);
        json::check("output", &output)?;
        let job =
            self.operate(&id, Event::Skip { by: caller.name, output: Payload::new(output), expected_attempt }).await?;
        Ok(Response::new(SkipStepResponse { job: Some(job) }))
    }

    async fn run_job_now(&self, request: Request<RunJobNowRequest>) -> Rpc<RunJobNowResponse> {
        let (caller, RunJobNowRequest { id }) = Caller::of(request);
        Ok(Response::new(RunJobNowResponse { job: Some(self.operate(&id, Event::RunNow { by: caller.name }).await?) }))
    }

    async fn delete_job(&self, request: Request<DeleteJobRequest>) -> Rpc<DeleteJobResponse> {
        let (caller, DeleteJobRequest { id }) = Caller::of(request);
        let id = id.parse()?;
        self.replica.promptly(self.change(&id, Event::Delete)).await?;
        // The job's own log has gone with it.
        tracing::info!(job = %id, by = caller.name.as_deref(), "Deleted");
        Ok(Response::new(DeleteJobResponse {}))
    }

    async fn list_failures(&self, request: Request<ListFailuresRequest>) -> Rpc<ListFailuresResponse> {
        self.failures(request.into_inner().filter.unwrap_or_default()).await.map(Response::new)
    }

    type ChangeJobsStream = BoxStream<'static, Result<ChangeJobsResponse, Status>>;

    async fn change_jobs(&self, request: Request<ChangeJobsRequest>) -> Rpc<Self::ChangeJobsStream> {
        let (caller, request) = Caller::of(request);
        Box::pin(self.bulk(caller.name, request)).await.map(Response::new)
    }
}

impl Api {
    pub(super) async fn read(&self, id: &JobId) -> Result<Job, Status> {
        self.replica.store.job(id).await.ok_or_else(|| not_found(id))
    }

    async fn root_of(&self, id: &JobId) -> Result<Job, Status> {
        let job = self.read(id).await?;
        match job.root_id() {
            Some(root) => self.read(&root).await,
            None => Ok(job),
        }
    }

    /// Applies an operator's event, and shows the job as that leaves it.
    async fn operate(&self, id: &str, event: Event) -> Result<proto::Job, Status> {
        let id = id.parse()?;
        self.replica.promptly(async { Ok(self.whole(&*self.change(&id, event).await?).await) }).await
    }

    async fn change(&self, id: &JobId, event: Event) -> Result<Arc<Job>, Status> {
        if !self.replica.has_queue(&id.queue) {
            // A mistyped id must not bring a queue into being.
            self.read(id).await?;
        }
        self.change_if_there(id.clone(), event).await?.ok_or_else(|| not_found(id))
    }

    async fn change_if_there(&self, id: JobId, event: Event) -> Result<Option<Arc<Job>>, Refusal> {
        match self.replica.apply(&id, event).await {
            Err(Refusal::NotFound) => Ok(None),
            answer => answer.map(|applied| Some(applied.job)),
        }
    }

    /// The outbox would get there too, but a cancel promises that it has by the time it returns.
    pub(super) async fn cancel_descendants(&self, root: &Arc<Job>, cancel: &Event) -> Result<(), Status> {
        let mut parents = vec![root.clone()];
        while !parents.is_empty() {
            let ids = parents.iter().flat_map(|parent| parent.live_children()).flat_map(|child| child.id.parse());
            let cancels: Vec<_> = ids.map(|id| self.change_if_there(id, cancel.clone())).collect();
            parents = try_join_all(cancels).await?.into_iter().flatten().collect();
        }
        Ok(())
    }
}

/// Asks the rules, so that no client has to know them.
fn actions(job: &Job, now: Micros) -> Vec<i32> {
    let retry = |from_start| Event::Retry { by: None, from_start, expected_attempt: 0 };
    let candidates = [
        Some((JobAction::RunNow, Event::RunNow { by: None })),
        Some((JobAction::Retry, retry(false))),
        (job.is_playbook() || job.state.checkpoint.is_some()).then(|| (JobAction::RetryFromStart, retry(true))),
        Some((JobAction::SkipStep, Event::Skip { by: None, output: Payload::new(String::new()), expected_attempt: 0 })),
        Some((JobAction::Cancel, Event::Cancel { by: None, reason: String::new() })),
        Some((JobAction::Delete, Event::Delete)),
    ];
    let legal = candidates.into_iter().flatten().filter(|(_, event)| job.would_change(event, now));
    legal.map(|(action, _)| action.into()).collect()
}

fn not_found(id: &JobId) -> Status {
    Status::not_found(format!("there is no job {id}"))
}
