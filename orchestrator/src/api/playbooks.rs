//! `PlaybookService`.

use retake_proto::{
    DeletePlaybookRequest, DeletePlaybookResponse, GetPlaybookRequest, GetPlaybookResponse, ListPlaybooksRequest,
    ListPlaybooksResponse, Playbook, PutPlaybookRequest, PutPlaybookResponse, limits,
    playbook_service_server::PlaybookService,
};
use tonic::{Request, Status};

use super::{Api, Rpc};
use crate::admission::check_playbook;

const PAGE: usize = 1_000;

#[tonic::async_trait]
impl PlaybookService for Api {
    async fn put_playbook(&self, request: Request<PutPlaybookRequest>) -> Rpc<PutPlaybookResponse> {
        let PutPlaybookRequest { name, text } = request.into_inner();
        limits::check_name("name", &name)?;
        limits::check_size("text", text.len(), limits::PAYLOAD)?;
        check_playbook("text", &text).await?;
        let full =
            || Status::resource_exhausted("Redis is full (maxmemory), so no playbook is stored until it has room");
        self.answer(async {
            Ok(PutPlaybookResponse { version: self.replica.store.put_playbook(&name, &text).await.ok_or_else(full)? })
        })
        .await
    }

    async fn get_playbook(&self, request: Request<GetPlaybookRequest>) -> Rpc<GetPlaybookResponse> {
        let GetPlaybookRequest { name, version } = request.into_inner();
        limits::check_name("name", &name)?;
        self.answer(async {
            let (version, text) =
                self.replica.store.playbook(&name, version).await.ok_or_else(|| not_found(&name, version))?;
            Ok(GetPlaybookResponse { playbook: Some(Playbook { name, version, text }) })
        })
        .await
    }

    async fn list_playbooks(&self, request: Request<ListPlaybooksRequest>) -> Rpc<ListPlaybooksResponse> {
        let ListPlaybooksRequest { page_token } = request.into_inner();
        self.answer(async {
            let mut rest = self.replica.store.playbooks().await.split_off(&page_token).into_iter();
            let listed = |(name, version)| Playbook { name, version, text: String::new() };
            let playbooks = rest.by_ref().take(PAGE).map(listed).collect();
            Ok(ListPlaybooksResponse {
                playbooks,
                next_page_token: rest.next().map(|(name, _)| name).unwrap_or_default(),
            })
        })
        .await
    }

    async fn delete_playbook(&self, request: Request<DeletePlaybookRequest>) -> Rpc<DeletePlaybookResponse> {
        let DeletePlaybookRequest { name } = request.into_inner();
        limits::check_name("name", &name)?;
        self.answer(async {
            let existed = self.replica.store.delete_playbook(&name).await;
            existed.then_some(DeletePlaybookResponse {}).ok_or_else(|| not_found(&name, 0))
        })
        .await
    }
}

fn not_found(name: &str, version: u32) -> Status {
    match version {
        0 => Status::not_found(format!("no playbook is stored as {name}")),
        _ => Status::not_found(format!("no version {version} of the playbook {name} is stored")),
    }
}
