//! What a running attempt has to tell the orchestrator. It takes bounded room however long it waits.

use std::{collections::VecDeque, mem};

use retake_proto::{Update, limits};
use tokio::sync::oneshot;

/// Counted with each log line, so that empty ones are bounded too.
const LINE_OVERHEAD: usize = 8;

#[derive(Default)]
pub(crate) struct News {
    pub progress: Option<f64>,
    pub step: String,
    /// The pool already knows that there is something to send.
    pub announced: bool,
    log: VecDeque<String>,
    log_bytes: usize,
    /// The latest checkpoint, kept until its receipt.
    checkpoint: Option<Vec<u8>>,
    checkpoint_sent: bool,
    sequence: u32,
    waiting: Vec<(u32, oneshot::Sender<()>)>,
    closed: bool,
}

impl News {
    /// Drops the oldest lines past what a job's log would keep anyway.
    pub fn log(&mut self, mut line: String) {
        limits::cut(&mut line, limits::LOG / 4);
        line.shrink_to_fit();
        self.log_bytes += line.len() + LINE_OVERHEAD;
        self.log.push_back(line);
        while self.log_bytes > limits::LOG
            && let Some(oldest) = self.log.pop_front()
        {
            self.log_bytes -= oldest.len() + LINE_OVERHEAD;
        }
    }

    /// The receiver hears once this checkpoint or a later one is stored, and errs if none will be.
    pub fn save(&mut self, checkpoint: Vec<u8>) -> oneshot::Receiver<()> {
        let (stored, receiver) = oneshot::channel();
        if !self.closed {
            self.sequence += 1;
            (self.checkpoint, self.checkpoint_sent) = (Some(checkpoint), false);
            self.waiting.retain(|(_, waiter)| !waiter.is_closed());
            self.waiting.push((self.sequence, stored));
        }
        receiver
    }

    pub fn stored(&mut self, sequence: u32) {
        if sequence == self.sequence {
            self.checkpoint = None;
        }
        for (_, waiter) in self.waiting.extract_if(.., |(awaited, _)| *awaited <= sequence) {
            _ = waiter.send(());
        }
    }

    /// The token no longer holds the job, so no checkpoint can be stored.
    pub fn close(&mut self) {
        (self.closed, self.checkpoint) = (true, None);
        self.waiting.clear();
    }

    /// A new stream has to carry the checkpoint that the last one left without a receipt.
    pub fn rewind(&mut self) {
        self.checkpoint_sent = false;
    }

    /// Everything not yet sent, or `None` if there is nothing.
    pub fn take(&mut self, token: &str) -> Option<Update> {
        (self.announced, self.log_bytes) = (false, 0);
        let checkpoint = if mem::replace(&mut self.checkpoint_sent, true) { None } else { self.checkpoint.clone() };
        let update = Update {
            token: String::new(),
            sequence: if checkpoint.is_some() { self.sequence } else { 0 },
            checkpoint,
            progress: self.progress.take(),
            log_lines: mem::take(&mut self.log).into(),
            step: mem::take(&mut self.step),
        };
        (update != Update::default()).then(|| Update { token: token.to_owned(), ..update })
    }
}

#[cfg(test)]
mod tests {
    use prost::Message;
    use tokio::sync::oneshot::error::TryRecvError;

    use super::*;

    #[test]
    fn a_flood_of_log_lines_keeps_the_latest_within_the_limit() {
        let mut news = News::default();
        (0..100_000).for_each(|line| news.log(line.to_string()));
        let update = news.take("t").unwrap();
        assert!(update.encoded_len() <= limits::LOG);
        assert_eq!(update.log_lines.last().unwrap(), "99999");
    }

    #[test]
    fn a_checkpoint_goes_out_once_on_each_stream_until_its_receipt() {
        let mut news = News::default();
        let mut stored = news.save(vec![7]);
        let sent = news.take("t");
        assert_eq!(news.take("t"), None);
        news.rewind();
        assert_eq!((news.take("t"), stored.try_recv()), (sent, Err(TryRecvError::Empty)));
        news.stored(1);
        news.rewind();
        assert_eq!((news.take("t"), stored.try_recv()), (None, Ok(())));
    }

    #[test]
    fn a_receipt_answers_earlier_checkpoints_and_no_later_one() {
        let mut news = News::default();
        let mut saves = [1, 2, 3].map(|state| news.save(vec![state]));
        news.stored(2);
        assert_eq!(saves.each_mut().map(|save| save.try_recv().is_ok()), [true, true, false]);
        news.close();
        assert_eq!(saves[2].try_recv(), Err(TryRecvError::Closed));
    }
}
