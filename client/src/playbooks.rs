//! Stored playbooks.

use retake_proto::{
    DeletePlaybookRequest, GetPlaybookRequest, ListPlaybooksRequest, Playbook, PutPlaybookRequest,
    playbook_service_client::PlaybookServiceClient,
};
use tonic::Code;

use crate::{Channel, Client, Result, error::required};

impl Client {
    /// Checks the playbook, stores it and gives its version. The same text again is no new version.
    pub async fn put_playbook(&self, name: &str, text: &str) -> Result<u32> {
        let request = PutPlaybookRequest { name: name.into(), text: text.into() };
        Ok(self.caller.call(|| async { self.playbook_service().put_playbook(request.clone()).await }).await?.version)
    }

    /// That version of a stored playbook, or the latest.
    pub async fn playbook(&self, name: &str, version: Option<u32>) -> Result<Playbook> {
        let request = GetPlaybookRequest { name: name.into(), version: version.unwrap_or(0) };
        required(
            self.caller.call(|| async { self.playbook_service().get_playbook(request.clone()).await }).await?.playbook,
        )
    }

    /// Every stored playbook's name and latest version, in order of name.
    pub async fn playbooks(&self) -> Result<Vec<Playbook>> {
        let (mut playbooks, mut request) = (Vec::new(), ListPlaybooksRequest::default());
        loop {
            let page =
                self.caller.call(|| async { self.playbook_service().list_playbooks(request.clone()).await }).await?;
            playbooks.extend(page.playbooks);
            if page.next_page_token.is_empty() {
                return Ok(playbooks);
            }
            request.page_token = page.next_page_token;
        }
    }

    /// Removes every version. Jobs that were submitted keep their own copy.
    pub async fn delete_playbook(&self, name: &str) -> Result<()> {
        let call =
            || async { self.playbook_service().delete_playbook(DeletePlaybookRequest { name: name.into() }).await };
        match self.caller.call_noting_resend(call).await {
            (Err(error), true) if error.code() == Some(Code::NotFound) => Ok(()),
            (answer, _) => answer.map(drop),
        }
    }

    fn playbook_service(&self) -> PlaybookServiceClient<Channel> {
        PlaybookServiceClient::new(self.channel())
    }
}
