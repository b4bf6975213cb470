//! Reads a worker's messages and hands them to the runners of their queues.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use prost::Message as _;
use retake_proto::{Receipt, WorkRequest};
use tokio::{sync::Semaphore, time::timeout};
use tonic::Streaming;

use super::{
    Mail, report,
    session::{Ending, Session},
};
use crate::{
    admission::Admission,
    job::Token,
    queue::{Message, QueueHandle, Reply, Request, Share},
    rules::Event,
};

/// Bytes of one worker's messages that may await their receipts. Past it, the stream is not read.
const BUDGET: u32 = 32 << 20;
/// What a report or an update costs in memory, beyond its bytes.
const OVERHEAD: usize = 512;
/// No real token is longer, and a receipt must fit a message.
const LONGEST_TOKEN: usize = 1 << 10;

/// One message's requests, in order, and what needs no runner.
struct Sorting<'a> {
    session: &'a Session,
    share: Share,
    runs: Vec<(&'a QueueHandle, Vec<Request>)>,
    stale: Vec<Receipt>,
}

impl Session {
    pub(super) async fn read(&self, first: WorkRequest, requests: &mut Streaming<WorkRequest>) -> Ending {
        let budget = Arc::new(Semaphore::new(BUDGET as usize));
        let mut message = first;
        loop {
            let weight = message.encoded_len() + OVERHEAD * (message.updates.len() + message.reports.len());
            let Ok(share) = budget.clone().acquire_many_owned(weight.min(BUDGET as usize) as u32).await else {
                return Ending::Broken;
            };
            self.take(message, Arc::new(share)).await;
            message = match timeout(self.replica.settings.lease, requests.message()).await {
                Ok(Ok(Some(message))) => message,
                Ok(Ok(None)) => break,
                Ok(Err(status)) => return Ending::Unreadable(status),
                Err(_) => return Ending::Silent,
            };
        }
        // The worker has said all it will, but may still want its receipts.
        self.worker.stop_accepting();
        _ = timeout(self.replica.settings.lease, budget.acquire_many(BUDGET)).await;
        Ending::Broken
    }

    async fn take(&self, message: WorkRequest, share: Share) {
        self.worker.draining.fetch_or(message.draining, Relaxed);
        let freed = self.vacate(message.reports.iter().map(|report| report.token.as_str()));
        let mut sorting = Sorting { session: self, share, runs: Vec::new(), stale: Vec::new() };

        for mut update in message.updates {
            let text = std::mem::take(&mut update.token);
            let receipt = update.checkpoint.is_some().then_some(update.sequence);
            let Some((token, queue)) = sorting.route(&text, receipt) else { continue };
            match report::of_update(update) {
                Ok(news) => {
                    let event = Event::Update { lease: token.lease, news };
                    sorting.push(queue, token, event, receipt.map(|sequence| (text, sequence)));
                }
                Err(invalid) => {
                    let failure = report::refuse(token.lease, &invalid);
                    sorting.push(queue, token, failure, None);
                    // The worker must not go on as if its checkpoint were stored.
                    sorting.stale.extend(receipt.map(|sequence| Receipt { token: text, sequence, stale: true }));
                }
            }
        }
        let mut admission = Admission::for_children(&self.replica.store);
        for mut report in message.reports {
            let text = std::mem::take(&mut report.token);
            let Some((token, queue)) = sorting.route(&text, Some(0)) else { continue };
            let event = report::of_report(token.lease, report, &mut admission).await;
            sorting.push(queue, token, event, Some((text, 0)));
        }

        sorting.runs.into_iter().for_each(|(queue, requests)| queue.send(Message::Requests(requests)));
        // After the reports, so that one commit both stores them and fills their slots.
        self.worker.give_slots(freed);
        if !sorting.stale.is_empty() {
            _ = self.worker.send(Mail { receipts: sorting.stale, shares: vec![sorting.share], ..Mail::default() });
        }
    }
}

impl<'a> Sorting<'a> {
    /// A token that names no job of the worker's queues is stale from the start.
    fn route(&mut self, text: &str, receipt: Option<u32>) -> Option<(Token, &'a QueueHandle)> {
        let queues = &self.session.queues;
        let route = Token::parse(text).and_then(|token| Some((queues.get(token.job.queue.as_str())?, token)));
        if let (None, Some(sequence)) = (&route, receipt) {
            let token = text[..text.floor_char_boundary(LONGEST_TOKEN)].to_owned();
            self.stale.push(Receipt { token, sequence, stale: true });
        }
        route.map(|(queue, token)| (token, queue))
    }

    fn push(&mut self, queue: &'a QueueHandle, token: Token, event: Event, receipt: Option<(String, u32)>) {
        let receipt_for = |(token, sequence)| Reply::Receipt { worker: self.session.worker.clone(), token, sequence };
        let reply = receipt.map_or(Reply::Nobody, receipt_for);
        let request = Request { share: Some(self.share.clone()), ..Request::new(token.job.key, event, reply) };
        match self.runs.last_mut() {
            Some((last, requests)) if std::ptr::eq(*last, queue) => requests.push(request),
            _ => self.runs.push((queue, vec![request])),
        }
    }
}
