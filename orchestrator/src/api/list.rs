//! Lists jobs by walking the indexes: queue by queue, state by state.

use prost::Message;
use retake_proto::{Invalid, JobFilter, JobState, ListJobsRequest, ListJobsResponse, limits};
use tonic::Status;

use super::{Api, filter};
use crate::{
    clock::Micros,
    job::{Job, JobId, Key},
    store::{Range, keys::Table},
};

const DEFAULT_PAGE: usize = 100;
const LARGEST_PAGE: usize = 1_000;
/// A filter that matches little ends its page early, so that no call takes long.
const MOST_SCANNED: usize = 20_000;
const LATEST_SCORE: u64 = 1 << 53;

/// What is under way comes first. `Running` stands for its whole index, cancelling jobs included.
const ORDER: [JobState; 7] = [
    JobState::Running,
    JobState::Waiting,
    JobState::Ready,
    JobState::Scheduled,
    JobState::Failed,
    JobState::Cancelled,
    JobState::Succeeded,
];

/// A job's place in the walk.
#[derive(Clone, Default)]
struct Cursor {
    queue: Key,
    stage: usize,
    score: u64,
    key: Key,
}

#[derive(Default)]
struct Page {
    response: ListJobsResponse,
    size: usize,
    bytes: usize,
    scanned: usize,
    last: Cursor,
}

impl Api {
    pub(super) async fn list(&self, request: ListJobsRequest) -> Result<ListJobsResponse, Status> {
        let filter = request.filter.unwrap_or_default();
        filter::check(&filter).map_err(|invalid| invalid.within("filter"))?;
        let size =
            match usize::try_from(request.page_size).map_err(|_| Invalid::new("page_size", "must not be negative"))? {
                0 => DEFAULT_PAGE,
                size => size.min(LARGEST_PAGE),
            };
        let after = (!request.page_token.is_empty()).then(|| Cursor::parse(&request.page_token)).transpose()?;
        let mut page = Page { size, ..Page::default() };
        if filter.parent_id.is_empty() {
            self.list_roots(&filter, after.as_ref(), &mut page).await;
        } else {
            self.list_children(&filter, after.as_ref(), &mut page).await?;
        }
        Ok(page.response)
    }

    async fn list_roots(&self, filter: &JobFilter, after: Option<&Cursor>, page: &mut Page) {
        let mut queues =
            if filter.queue.is_empty() { self.replica.store.queues().await } else { vec![filter.queue.clone()] };
        queues.retain(|queue| after.is_none_or(|after| queue.as_str() >= after.queue.as_str()));
        let states = if filter.state() == JobState::Unspecified { &ORDER[..] } else { &[filter.state()] };
        for queue in queues {
            let survey = self.replica.store.survey(&queue).await;
            let after = after.filter(|after| after.queue == queue);
            for (stage, &state) in states.iter().enumerate().skip(after.map_or(0, |after| after.stage)) {
                let (after, ranges) = (after.filter(|after| after.stage == stage), ranges(state, survey.time));
                let has_jobs = ranges.iter().any(|range| survey.size(range.table) > 0);
                if has_jobs && self.scan(filter, (&queue, stage, ranges), after, page).await {
                    return;
                }
            }
        }
    }

    /// Returns whether the page is full.
    async fn scan(
        &self,
        filter: &JobFilter,
        index: (&str, usize, Vec<Range>),
        after: Option<&Cursor>,
        page: &mut Page,
    ) -> bool {
        let (store, (queue, stage, mut ranges)) = (&self.replica.store, index);
        let Range { from, to, .. } = ranges[0];
        let backwards = to < from;
        if let Some(after) = after {
            let from = if backwards { after.score.max(to) } else { after.score.clamp(from, to) };
            ranges.iter_mut().for_each(|range| range.from = from);
        }
        // Equal scores are in order of key.
        let is_new = |key: &Key, score| {
            after
                .is_none_or(|after| score != after.score || if backwards { *key < after.key } else { *key > after.key })
        };
        let mut chunk = page.size + 2;
        loop {
            let mut members = store.merged(queue, &mut ranges, chunk).await;
            let is_last = members.len() < std::mem::replace(&mut chunk, LARGEST_PAGE);
            members.dedup();
            let (keys, scores): (Vec<_>, Vec<_>) =
                members.into_iter().filter(|(key, score)| is_new(key, *score)).unzip();
            for ((job, key), score) in store.jobs(queue, &keys).await.into_iter().zip(keys).zip(scores) {
                let cursor = Cursor { queue: queue.into(), stage, score, key };
                if !self.offer(page, filter, job.filter(|job| !job.is_child()), cursor).await {
                    return true;
                }
            }
            if is_last {
                return false;
            }
        }
    }

    async fn list_children(&self, filter: &JobFilter, after: Option<&Cursor>, page: &mut Page) -> Result<(), Status> {
        let parent = filter.parent_id.parse().map_err(|it: Invalid| Invalid::new("filter.parent_id", it.problem))?;
        for child in self.read(&parent).await?.children() {
            let id: JobId = child.id.parse()?;
            let number = id.key.rsplit('.').next().and_then(|number| number.parse().ok()).unwrap_or_default();
            let cursor = Cursor { score: number, ..Cursor::default() };
            if after.is_none_or(|after| number > after.score)
                && !self.offer(page, filter, self.replica.store.job(&id).await, cursor).await
            {
                break;
            }
        }
        Ok(())
    }

    /// Returns false, with the page's token set, if the page has no room to look at `job`.
    async fn offer(&self, page: &mut Page, filter: &JobFilter, job: Option<Job>, cursor: Cursor) -> bool {
        if page.response.jobs.len() == page.size || page.scanned == MOST_SCANNED || page.bytes > limits::MESSAGE / 2 {
            page.response.next_page_token = page.last.text();
            return false;
        }
        (page.scanned, page.last) = (page.scanned + 1, cursor);
        if let Some(job) = job.filter(|job| filter::matches(filter, job, self.replica.store.clock.now())) {
            let summary = self.summary(&job).await;
            page.bytes += summary.encoded_len();
            page.response.jobs.push(summary);
        }
        true
    }
}

/// Jobs that have yet to end come in order of due time, and the rest latest first.
fn ranges(state: JobState, now: Micros) -> Vec<Range> {
    let (from, to) = match state {
        JobState::Ready => (0, now),
        JobState::Scheduled => (now + 1, LATEST_SCORE),
        _ if state.has_ended() => (LATEST_SCORE, 0),
        _ => (0, LATEST_SCORE),
    };
    Table::all_of(state).into_iter().map(|table| Range::new(table, from, to)).collect()
}

impl Cursor {
    fn text(&self) -> String {
        format!("{}:{}:{}:{}", self.queue, self.stage, self.score, self.key)
    }

    fn parse(token: &str) -> Result<Self, Invalid> {
        let mut fields = token.splitn(4, ':');
        let mut read = || {
            let (queue, stage, score) =
                (fields.next()?.into(), fields.next()?.parse().ok()?, fields.next()?.parse().ok()?);
            Some(Self { queue, stage, score, key: fields.next()?.into() })
        };
        read().ok_or_else(|| Invalid::new("page_token", "is not one that ListJobs gave"))
    }
}
