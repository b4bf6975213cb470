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
            let ranges: Vec<_> = states.iter().flat_map(|&state| ranges(state, survey.time)).collect();
            for (stage, range) in ranges.into_iter().enumerate().skip(after.map_or(0, |after| after.stage)) {
                let after = after.filter(|after| after.stage == stage);
                if survey.size(range.table) > 0 && self.scan(filter, (&queue, stage, range), after, page).await {
                    return;
                }
            }
        }
    }

    /// Returns whether the page is full.
    async fn scan(
        &self,
        filter: &JobFilter,
        index: (&str, usize, Range),
        after: Option<&Cursor>,
        page: &mut Page,
    ) -> bool {
        let (store, (queue, stage, mut range)) = (&self.replica.store, index);
        let backwards = range.to < range.from;
        if let Some(after) = after {
            range.from = if backwards { after.score.max(range.to) } else { after.score.clamp(range.from, range.to) };
        }
        // Equal scores are in order of key.
        let is_new = |key: &Key, score| {
            after
                .is_none_or(|after| score != after.score || if backwards { *key < after.key } else { *key > after.key })
        };
        loop {
            let chunk = if range.skip == 0 { page.size + 2 } else { LARGEST_PAGE };
            let members = store.range(queue, range, chunk).await;
            range.skip += chunk;
            let is_last = members.len() < chunk;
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

/// Jobs that have yet to end come in order of due time, those with a group or a priority apart, and the rest latest first.
fn ranges(state: JobState, now: Micros) -> impl Iterator<Item = Range> {
    let (from, to) = match state {
        JobState::Ready => (0, now),
        JobState::Scheduled => (now + 1, LATEST_SCORE),
        _ if state.has_ended() => (LATEST_SCORE, 0),
        _ => (0, LATEST_SCORE),
    };
    let ranked = (Table::of(state) == Table::Queued).then_some(Table::Ranked);
    [Table::of(state)].into_iter().chain(ranked).map(move |table| Range::new(table, from, to))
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
