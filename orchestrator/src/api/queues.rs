//! `QueueService`.

use std::time::Duration;

use retake_proto::{
    GetQueueRequest, GetQueueResponse, JobState, Queue, QueueSettings, UpdateQueueRequest, UpdateQueueResponse, limits,
    queue_service_server::QueueService, time,
};
use tokio::sync::oneshot;
use tonic::{Request, Status};

use super::{Api, Rpc};
use crate::{
    queue::{DEFAULT_RETENTION, Message},
    rules::Refusal,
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
        check(&settings)?;
        self.answer(async {
            let (done, stored) = oneshot::channel();
            self.replica.queue(&name).send(Message::Configure(Box::new(settings), done));
            stored.await.map_err(|_| Refusal::Closing)?;
            Ok(UpdateQueueResponse { queue: Some(self.describe(name).await) })
        })
        .await
    }
}

impl Api {
    pub(crate) async fn describe(&self, name: String) -> Queue {
        let survey = self.replica.store.survey(&name).await;
        let counts = JobState::ALL.map(|state| (state.name().to_owned(), survey.count(state))).into();
        let mut settings = survey.settings;
        settings.retention.get_or_insert(time::to_proto(Duration::from_micros(DEFAULT_RETENTION)));
        Queue { name, settings: Some(settings), counts }
    }
}

fn check(settings: &QueueSettings) -> Result<(), Status> {
    for (field, duration) in [("retention", settings.retention), ("failed_retention", settings.failed_retention)] {
        duration.map(|duration| time::checked(field, duration)).transpose().map_err(|it| it.within("settings"))?;
    }
    if (QueueSettings { retention: None, failed_retention: None, ..*settings }) != QueueSettings::default() {
        return Err(Status::unimplemented("settings: only retention and failed_retention can be set"));
    }
    Ok(())
}
