//! Makes a claimed job into what its worker gets.

use futures_util::future::join_all;
use prost::Message;
use retake_proto::{Assignment, Cause, ChildResult, JobState, assignment::Body, limits};

use crate::{
    job::{
        Job, JobId, Part, Token,
        record::{Blob, Child, Standing},
        text,
    },
    store::Store,
};

/// Kept free in a message for tags and lengths.
const MARGIN: usize = 16 << 10;

/// The assignment as far as the job's own records give it.
pub fn outline(job: &Job) -> Assignment {
    let chosen_key = job.spec.options.as_ref().map(|options| &options.idempotency_key).filter(|key| !key.is_empty());
    let cause = if job.state.cause() == Cause::Unspecified { Cause::Start } else { job.state.cause() };
    let mut assignment = Assignment {
        token: Token::text(job.state.claim.as_ref().map_or(0, |claim| claim.lease), &job.id),
        job_id: job.id.text(),
        body: (!job.is_playbook()).then(|| Body::Handler(job.handler().to_owned())),
        attempt: job.attempt_count(),
        last_error: job.last_error().cloned(),
        cause: cause.into(),
        idempotency_key: chosen_key.cloned().unwrap_or_else(|| job.unique_name()),
        root_id: job.spec.parent.as_ref().map(|parent| parent.root_id.clone()).unwrap_or_default(),
        traceparent: job.traceparent().unwrap_or_default(),
        scheduled_time: job.scheduled_time(),
        ..Assignment::default()
    };
    blobs(job).for_each(|(part, blob)| fill(&mut assignment, part, blob.inline.clone()));
    assignment
}

pub fn needs_reads(job: &Job) -> bool {
    blobs(job).any(|(_, blob)| blob.is_apart()) || ended_children(job).next().is_some()
}

pub fn rough_size(job: &Job) -> usize {
    blobs(job).map(|(_, blob)| blob.content_len()).sum::<usize>() + ended_children(job).count() * limits::ERROR_TEXT
}

/// Adds what is stored elsewhere. `None` if some of it is gone, as when the job has moved on.
pub async fn complete(store: &Store, job: &Job, assignment: &mut Assignment) -> Option<()> {
    for part in Part::ALL {
        if job.blob(part).is_some_and(Blob::is_apart) {
            fill(assignment, part, store.content(job, part).await?);
        }
    }
    let children: Vec<_> = ended_children(job).collect();
    let reads: Vec<_> = children.iter().map(|child| read(store, child)).collect();
    let ended = join_all(reads).await;
    let room = |assignment: &Assignment| limits::MESSAGE.saturating_sub(assignment.encoded_len() + MARGIN);
    let share = room(assignment) / children.len().max(1);
    assignment.children = children.iter().zip(&ended).map(|(child, job)| result(child, job.as_ref(), share)).collect();

    let mut room = room(assignment);
    for (result, child) in assignment.children.iter_mut().zip(&ended) {
        if let Some(child) = child
            && let Some(left) = child.blob(Part::Output).and_then(|output| room.checked_sub(output.content_len() + 8))
        {
            (result.output, room) = (store.content(child, Part::Output).await.map(text), left);
        }
    }
    Some(())
}

async fn read(store: &Store, child: &Child) -> Option<Job> {
    store.job(&child.id.parse::<JobId>().ok()?).await
}

/// A child's result without its output, with its texts cut if it would be larger than `share`.
fn result(child: &Child, job: Option<&Job>, share: usize) -> ChildResult {
    let mut result = ChildResult {
        id: child.id.clone(),
        key: child.key.clone(),
        state: job.map_or(JobState::Cancelled, |job| job.state.parked()).into(),
        error: job.and_then(Job::error).cloned(),
        message: job.map(|job| job.state.message.clone()).unwrap_or_default(),
        output: None,
    };
    if result.encoded_len() > share {
        let each = share.saturating_sub(3 * limits::KEY) / 2;
        limits::cut(&mut result.message, each);
        if let Some(error) = &mut result.error {
            error.details.clear();
            limits::cut(&mut error.message, each);
        }
    }
    result
}

fn fill(assignment: &mut Assignment, part: Part, content: Vec<u8>) {
    match part {
        Part::Input => assignment.input = text(content),
        Part::Playbook => assignment.body = Some(Body::Playbook(text(content))),
        Part::Checkpoint => assignment.checkpoint = content,
        Part::SkipOutput => assignment.skip_output = text(content),
        Part::Output => {}
    }
}

fn blobs(job: &Job) -> impl Iterator<Item = (Part, &Blob)> {
    Part::ALL.into_iter().filter_map(|part| Some((part, job.blob(part)?)))
}

fn ended_children(job: &Job) -> impl Iterator<Item = &Child> {
    job.children().iter().filter(|child| child.standing() == Standing::Ended)
}
