//! Carries letters between jobs. A letter stays in Redis until it has been delivered whole, so any
//! of its messages may come twice.

use std::sync::Arc;

use futures_util::future::try_join_all;

use crate::{
    job::{
        Job, JobId,
        record::{
            Letter, Message, Standing,
            message::{Content, Notice},
        },
    },
    queue::{Action, NewJob},
    replica::Replica,
    rules::{Event, Refusal},
    store,
};

/// Fails only when the orchestrator shuts down first.
pub async fn deliver(replica: &Arc<Replica>, letter: Letter) -> Result<(), Refusal> {
    let deliveries =
        letter.messages.into_iter().map(async |message| match deliver_one(replica, &letter.from, message).await {
            Some(Refusal::Closing) => Err(Refusal::Closing),
            _ => Ok(()),
        });
    try_join_all(deliveries).await.map(drop)
}

async fn deliver_one(replica: &Arc<Replica>, sender: &str, message: Message) -> Option<Refusal> {
    let (from, to): (JobId, JobId) = (sender.parse().ok()?, message.to.parse().ok()?);
    let cancel = || Event::Cancel { by: None, reason: "its parent no longer waits for it".to_owned() };
    let answer = match message.content? {
        Content::Birth(birth) => {
            let job = Arc::new(Job::new(to.clone(), store::stamp(), birth.spec?));
            let job = NewJob { job, input: birth.input.into(), playbook: birth.playbook.into() };
            replica.ask(&to, Action::create(job)).await
        }
        Content::Log(lines) => replica.apply(&to, Event::Log(lines)).await,
        Content::Notice(notice) => match Notice::try_from(notice).ok()? {
            Notice::Born => {
                let parent = replica.store.job(&to).await;
                let known = parent.iter().flat_map(Job::children).find(|child| child.id == sender);
                let event = match known.map(|child| child.standing()) {
                    Some(Standing::Open) => Event::Confirmed,
                    Some(_) => cancel(),
                    None => Event::Disowned,
                };
                replica.apply(&from, event).await
            }
            Notice::Ended => replica.apply(&to, Event::ChildEnded { id: sender.to_owned() }).await,
            Notice::Cancel => match replica.apply(&to, cancel()).await {
                // Should it be born after all, it will not be confirmed.
                Err(Refusal::NotFound) => replica.apply(&from, Event::ChildEnded { id: message.to }).await,
                answer => answer,
            },
            Notice::Delete => replica.apply(&to, Event::Disowned).await,
        },
    };
    answer.err()
}
