//! `QueueService`.

use std::time::Duration;

use retake_proto::{
    GetQueueRequest, GetQueueResponse, GetThroughputRequest, GetThroughputResponse, Hold, Invalid, JobState,
    ListQueuesRequest, ListQueuesResponse, ListWorkersRequest, ListWorkersResponse, Queue, QueueSettings, Rate,
    UpdateQueueRequest, UpdateQueueResponse, limits, queue_service_server::QueueService, time,
};
use tokio::sync::oneshot;
use tonic::Request;

use super::{Api, Rpc};
use crate::{
    clock::{Micros, NEVER, timestamp},
    job::Job,
    queue::{DEFAULT_RETENTION, Message},
    rules::Refusal,
    store::{Survey, keys::Table},
    turns::Limits,
};

#[tonic::async_trait]
impl QueueService for Api {
    async fn get_queue(&self, request: Request<GetQueueRequest>) -> Rpc<GetQueueResponse> {
        let GetQueueRequest { name } = request.into_inner();
        limits::check_name("name", &name)?;
        self.answer(async { Ok(GetQueueResponse { queue: Some(self.describe(name).await) }) }).await
    }

    async fn update_queue(&self, request: Request<UpdateQueueRequest>) -> Rpc<UpdateQueueResponse> {
        let UpdateQueueRequest { name, settings } = request.into_inner();
        limits::check_name("name", &name)?;
        let settings = settings.unwrap_or_default();
        check(&settings).map_err(|invalid| invalid.within("settings"))?;
        self.answer(async {
            let (done, stored) = oneshot::channel();
            self.replica.queue(&name).send(Message::Configure(Box::new(settings), done));
            stored.await.map_err(|_| Refusal::Closing)?;
            Ok(UpdateQueueResponse { queue: Some(self.describe(name).await) })
        })
        .await
    }

    async fn list_queues(&self, request: Request<ListQueuesRequest>) -> Rpc<ListQueuesResponse> {
        self.answer(self.queue_page(request.into_inner())).await
    }

    async fn list_workers(&self, request: Request<ListWorkersRequest>) -> Rpc<ListWorkersResponse> {
        self.answer(self.worker_page(request.into_inner())).await
    }

    async fn get_throughput(&self, request: Request<GetThroughputRequest>) -> Rpc<GetThroughputResponse> {
        self.answer(self.throughput(request.into_inner())).await
    }
}

impl Api {
    pub(crate) async fn describe(&self, name: String) -> Queue {
        let survey = self.replica.store.survey(&name).await;
        let counts = JobState::ALL.map(|state| (state.name().to_owned(), survey.count(state))).into();
        let mut settings = survey.meta.settings.record;
        settings.retention.get_or_insert(time::to_proto(Duration::from_micros(DEFAULT_RETENTION)));
        settings.failed_retention = settings.failed_expiry();
        let oldest = Table::all_of(JobState::Ready).into_iter().map(|it| survey.earliest(it)).fold(NEVER, Micros::min);
        let oldest_ready_time = (oldest <= survey.time).then(|| timestamp(oldest));

        let limit = queue_hold(&survey).filter(|&hold| hold == Hold::Paused || oldest_ready_time.is_some());
        let hold = match limit {
            None if !self.replica.is_served(&name).await => Hold::NoWorker,
            limit => limit.unwrap_or_default(),
        };
        let mut held_groups = Hold::OF_GROUPS.map(|hold| (hold, survey.meta.held_groups(hold)));
        if survey.earliest(Table::Queued) <= survey.time {
            // Its record knows nothing of the jobs that are in no lane.
            let (counted, current) = self.group_hold(&name, &survey, "").await;
            for (hold, count) in &mut held_groups {
                *count = (*count + u64::from(current == Some(*hold))).saturating_sub((counted == *hold).into());
            }
        }
        let held_groups = held_groups.map(|(hold, count)| (hold.name(), count)).into();
        Queue { name, settings: Some(settings), counts, hold: hold.into(), held_groups, oldest_ready_time }
    }

    /// What keeps a ready job from starting, other than a lack of free slots.
    pub(super) async fn hold(&self, job: &Job) -> Option<Hold> {
        let (queue, mut limit) = (&job.id.queue, None);
        if self.replica.queue(queue).may_be_restricted() {
            let survey = Box::pin(self.replica.store.survey(queue)).await;
            limit = queue_hold(&survey);
            if limit != Some(Hold::Paused) {
                limit = Box::pin(self.group_hold(queue, &survey, job.group())).await.1.or(limit);
            }
        }
        if limit.is_none() && !self.replica.is_served(queue).await { Some(Hold::NoWorker) } else { limit }
    }

    /// The hold that a group is counted under, and the one that it is under now.
    async fn group_hold(&self, queue: &str, survey: &Survey, name: &str) -> (Hold, Option<Hold>) {
        let limits = Limits::from(&survey.meta.settings.record);
        if !limits.restrict() {
            return (Hold::Unspecified, None);
        }
        let mut group = self.replica.store.groups(queue, &[name]).await.pop().unwrap_or_default().record;
        if name.is_empty() {
            group.running = survey.meta.ungrouped(survey.size(Table::Running) as u32);
        }
        (group.hold(), limits.for_group(&group, survey.time).held_by())
    }
}

fn queue_hold(survey: &Survey) -> Option<Hold> {
    let (meta, running) = (&survey.meta, survey.size(Table::Running) as u32);
    Limits::from(&meta.settings.record).for_queue(&meta.gate.record, running, survey.time).held_by()
}

fn check(settings: &QueueSettings) -> Result<(), Invalid> {
    for (field, duration) in [("retention", settings.retention), ("failed_retention", settings.failed_expiry())] {
        duration.map(|duration| time::checked(field, duration)).transpose()?;
    }
    let span_of = |rate: Option<Rate>| rate.filter(|rate| rate.starts > 0).map(|rate| rate.per.unwrap_or_default());
    for (field, span) in [
        ("rate.per", span_of(settings.rate)),
        ("group_rate.per", span_of(settings.group_rate)),
        ("breaker.probe_interval", settings.breaker.and_then(|breaker| breaker.probe_interval)),
    ] {
        if span.map(|span| time::checked(field, span)).transpose()?.is_some_and(|span| span.is_zero()) {
            return Err(Invalid::new(field, "must be above zero"));
        }
    }
    Ok(())
}
