//! One subscriber's way through one topic: by its own reads while it is behind, and then by the feed.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use felix_fila_wire::felix::error::{Code, RequestError};
use felix_fila_wire::name::Pattern;
use felix_fila_wire::topic::{ClaimedTopic, Gap, PAGE_RECORDS, Page, Read, Run, Seek};
use tokio::time::{sleep, timeout};

use super::feed::{Taken, Tap};
use super::{Control, DurableFrame, Topics};
use crate::limits::{CATCH_UP_BYTES, CURSOR_INTERVAL, TOPIC_RETRY};

pub(super) struct Tail {
    topics: Arc<Topics>,
    /// With only the claims that the pattern touches.
    topic: ClaimedTopic,
    pattern: Pattern,
    control: Arc<Control>,
    tap: Tap,
    /// What its next read asks for.
    from: Seek,
    /// The position that it goes on from, or 0 until that is known.
    next: u64,
}

/// What comes next of one topic.
pub(super) struct Step {
    /// The topic's epoch.
    pub(super) epoch: u64,
    pub(super) gap: Option<Gap>,
    pub(super) frames: Vec<Arc<DurableFrame>>,
    /// The position after them.
    pub(super) next: u64,
    /// For one stream, the sequence number after them, if that is known.
    pub(super) next_seq: Option<u64>,
}

impl Tail {
    pub(super) fn new(
        topics: Arc<Topics>,
        topic: ClaimedTopic,
        control: Arc<Control>,
        from: Seek,
    ) -> Self {
        let pattern = control.pattern().clone();
        let tap = topics.feed(&topic).tap(pattern.clone());
        let next = if let Seek::Position(position) = from { position } else { 0 };
        Self { topics, topic, pattern, control, tap, from, next }
    }

    /// The position that it starts at.
    pub(super) async fn locate(&mut self) -> Result<u64, RequestError> {
        if self.next == 0 {
            self.next = self.read(0, 0).await?.next;
            self.from = Seek::Position(self.next);
        }
        Ok(self.next)
    }

    /// Waits for events or a gap. A pattern also hears now and then how far it has come without any.
    pub(super) async fn step(&mut self) -> Result<Step, RequestError> {
        let mut is_due = false;
        while self.next > 0 {
            match self.tap.take(self.next, self.allowance()) {
                Taken::Behind(next) => {
                    self.advance(next, None);
                    break;
                }
                Taken::Frames(frames, next) if is_due || !frames.is_empty() => {
                    let next_seq = frames.last().map(|frame| frame.events().end().seq);
                    self.advance(next, next_seq);
                    return Ok(Step { epoch: self.topic.epoch, gap: None, frames, next, next_seq });
                }
                Taken::Frames(..) if self.pattern.stream().is_some() => self.tap.changed().await,
                Taken::Frames(..) => {
                    is_due = timeout(CURSOR_INTERVAL, self.tap.changed()).await.is_err()
                }
            }
        }
        self.catch_up().await
    }

    async fn catch_up(&mut self) -> Result<Step, RequestError> {
        let bytes = self.allowance();
        let page = self.read((bytes as u32 / 32).clamp(1, PAGE_RECORDS), bytes as u32).await?;
        let Page { epoch, next, end, next_seq, gap, runs } = page;
        let count = runs.iter().map(|run| run.records.count() as u64).sum();
        self.topics.meters.read_behind.fetch_add(count, Relaxed);
        let frame = |run: Run| {
            let claim =
                self.topic.claims.iter().find(|claim| claim.pattern.matches(&run.stream))?;
            Some(DurableFrame::new(run, (epoch, claim.epoch), &self.topics.memory))
        };
        let frames = runs.into_iter().filter_map(frame).collect();
        self.advance(next, next_seq);
        // The feed keeps what comes meanwhile, so the next read or two close the distance for good.
        if next == end {
            self.tap.open().await;
        }
        Ok(Step { epoch, gap, frames, next: self.next, next_seq })
    }

    /// One stream is read by its sequence numbers, so that a gap in it can be counted.
    fn advance(&mut self, next: u64, next_seq: Option<u64>) {
        self.next = self.next.max(next);
        self.from = match (next_seq.filter(|_| self.pattern.stream().is_some()), self.from) {
            (Some(seq), _) | (None, Seek::Seq(seq)) => Seek::Seq(seq),
            _ => Seek::Position(self.next),
        };
    }

    /// How many bytes to take at a time.
    fn allowance(&self) -> usize {
        let (least, most) = CATCH_UP_BYTES;
        if self.topics.memory.is_over(4) { least } else { self.control.credit().clamp(least, most) }
    }

    /// Reads from `from`, for as long as it takes. If the topic is gone, so will the claims be.
    async fn read(&self, max_records: u32, max_bytes: u32) -> Result<Page, RequestError> {
        // Opened first, so that one who starts at the end has nothing to read for itself.
        if self.from == Seek::Latest {
            self.tap.open().await;
        }
        let read = Read {
            topic: self.topic.name.clone(),
            stream: Some(self.pattern.as_str().into()),
            from: self.from,
            max_records,
            max_bytes,
            is_for_felix: true,
            ..Read::default()
        };
        let is_live = self.from == Seek::Latest;
        loop {
            let turn = if is_live { None } else { self.topics.catch_up.acquire().await.ok() };
            let page = self.topics.log.read(read.clone(), is_live).await;
            drop(turn);
            match page {
                Ok(page) if page.epoch == self.topic.epoch => return Ok(page),
                Err(error) if error.code == Code::Invalid => return Err(error),
                Err(error) => self.control.note_trouble(error),
                Ok(_) => {}
            }
            sleep(TOPIC_RETRY).await;
        }
    }
}
