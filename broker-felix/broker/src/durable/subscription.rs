//! A subscription to one durable stream, or to the durable streams of a pattern.

use std::collections::VecDeque;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use felix_fila_admission::STALL;
use felix_fila_wire::felix::Position;
use felix_fila_wire::felix::control::Origin;
use felix_fila_wire::felix::cursor::Cursor;
use felix_fila_wire::felix::delivery::{Gap, Start};
use felix_fila_wire::felix::error::{Code, RequestError};
use felix_fila_wire::topic::{ClaimedTopic, Claims, Seek};
use futures_util::StreamExt;
use futures_util::future::try_join_all;
use futures_util::stream::{BoxStream, SelectAll, unfold};
use tokio::sync::watch;
use tokio::time::timeout;

use super::tail::{Step, Tail};
use super::{Control, DurableFrame, Topics};
use crate::limits::DURABLE_START;

/// What is sent to a subscriber, in order.
pub enum Output {
    /// Where delivery begins. For one stream it may come again, if its numbers jump.
    Start(Start),
    /// For a pattern, how far it has come.
    Cursor(Cursor),
    /// Events that are gone.
    Gap(Gap),
    /// Events.
    Events(Arc<DurableFrame>),
}

/// The reading end of a subscription. It reads no faster than its client gives credit.
pub struct DurableSubscription {
    control: Arc<Control>,
    claims: watch::Receiver<Arc<Claims>>,
    reader: Reader,
}

struct Reader {
    topics: Arc<Topics>,
    control: Arc<Control>,
    /// The claims that it touches. It ends when those change.
    touched: Arc<Claims>,
    /// What was asked for, until it has started.
    from: Option<(Origin, Option<Cursor>)>,
    steps: SelectAll<BoxStream<'static, Result<Step, RequestError>>>,
    /// For a pattern, the place after all that is `ready`.
    cursor: Cursor,
    /// The same for one stream.
    position: Position,
    ready: VecDeque<Output>,
}

impl DurableSubscription {
    /// A pattern starts at `cursor` if there is one, and otherwise as `from` says.
    pub(crate) fn new(
        topics: Arc<Topics>,
        control: Arc<Control>,
        from: Origin,
        cursor: Option<Cursor>,
    ) -> Self {
        let mut claims = topics.claims.subscribe();
        let touched = claims.borrow_and_update().touching(control.pattern());
        let reader = Reader {
            topics,
            control: control.clone(),
            touched: touched.into(),
            from: Some((from, cursor)),
            steps: SelectAll::new(),
            cursor: Cursor::default(),
            position: Position::new(0, 0),
            ready: VecDeque::new(),
        };
        Self { control, claims, reader }
    }

    /// What gives it credit, and ends it.
    pub fn control(&self) -> &Arc<Control> {
        &self.control
    }

    /// Waits for something to send. At its end it gives what to tell the client, if anything. Not
    /// cancel safe.
    pub async fn next(&mut self) -> Result<Vec<Output>, Option<RequestError>> {
        let (pattern, touched) = (self.control.pattern(), self.reader.touched.clone());
        let moved = || {
            let why = format!("the topics that claim {:?} have changed", pattern.as_str());
            RequestError::redirect(Code::Moved, why, None)
        };
        let reclaimed = async {
            while self.claims.changed().await.is_ok()
                && self.claims.borrow_and_update().touching(pattern) == *touched
            {}
        };
        tokio::select! {
            biased;
            why = self.control.ended() => Err(why),
            () = reclaimed => Err(Some(moved())),
            outputs = self.reader.next() => outputs.map_err(Some),
        }
    }

    /// Awaits the `write` of what it has given. `None` says that the client must be cut off: it is slow
    /// over that, and the broker needs the memory.
    pub async fn unless_overrun<T>(&mut self, write: impl Future<Output = T>) -> Option<T> {
        let mut write = pin!(write);
        loop {
            match timeout(STALL, &mut write).await {
                Ok(written) => return Some(written),
                Err(_) if self.reader.topics.memory.is_over(4) => return None,
                Err(_) => {}
            }
        }
    }
}

impl Reader {
    async fn next(&mut self) -> Result<Vec<Output>, RequestError> {
        if let Some((from, cursor)) = self.from.take() {
            let control = self.control.clone();
            let start = async {
                match control.pattern().stream() {
                    Some(stream) => self.start_stream(stream, from).await,
                    None => self.start_pattern(from, cursor).await,
                }
            };
            timeout(DURABLE_START, start).await.map_err(|_| control.trouble())??;
        }
        loop {
            let outputs = self.take();
            if !outputs.is_empty() {
                return Ok(outputs);
            }
            self.control.wait_for_credit().await;
            if self.ready.is_empty() {
                let Some(step) = self.steps.next().await else {
                    return std::future::pending().await;
                };
                self.add(step?);
            }
        }
    }

    /// Takes what is ready, as far as the credit goes.
    fn take(&mut self) -> Vec<Output> {
        let (mut outputs, mut spent, mut events, credit) =
            (Vec::new(), 0, 0, self.control.credit());
        let is_paid =
            |output: &Output, spent| !matches!(output, Output::Events(_)) || spent < credit as u64;
        while let Some(output) = self.ready.pop_front_if(|output| is_paid(output, spent)) {
            if let Output::Events(frame) = &output {
                spent += frame.events().records.cost();
                events += frame.events().records.count() as u64;
            }
            outputs.push(output);
        }
        self.ready.shrink_to(4 * self.ready.len().max(4));
        self.control.spend(spent, events);
        self.topics.meters.replayed.fetch_add(events, Relaxed);
        outputs
    }

    /// One that comes from another epoch gets a gap, and then all of this one.
    async fn start_stream(&mut self, stream: &str, from: Origin) -> Result<(), RequestError> {
        let unclaimed =
            || RequestError::redirect(Code::Moved, "the stream is no longer durable", None);
        let (topic, epoch) = self.touched.find(stream).ok_or_else(unclaimed)?;
        let (seek, after_gap) = match from {
            Origin::Latest => (Seek::Latest, false),
            Origin::Earliest => (Seek::Earliest, false),
            Origin::Position(asked) if asked.epoch == epoch => (Seek::Seq(asked.seq.max(1)), false),
            Origin::Position(_) => (Seek::Time(epoch / 1000), true),
        };
        let mut tail = self.tail(topic.clone(), seek);
        let mut first = None;
        let seq = match seek {
            Seek::Seq(seq) => seq,
            _ => {
                let step = first.insert(tail.step().await?);
                step.gap = None;
                step.first_seq().unwrap_or(1)
            }
        };
        self.position = Position::new(epoch, seq);
        self.ready.push_back(Output::Start(Start::new(self.position, after_gap)));
        first.into_iter().for_each(|step| self.add(step));
        self.follow(tail);
        Ok(())
    }

    /// A cursor from other claims gets a gap. It then goes on where it was in each topic that it knows,
    /// and in any other from when that claimed its streams.
    async fn start_pattern(
        &mut self,
        from: Origin,
        cursor: Option<Cursor>,
    ) -> Result<(), RequestError> {
        let asked = cursor.or_else(|| matches!(from, Origin::Position(_)).then(Cursor::default));
        let tail = |topic: &ClaimedTopic| {
            let known = asked.iter().flat_map(|it| &it.topics).find(|it| it.epoch == topic.epoch);
            let claimed = topic.claims.iter().map(|claim| claim.epoch / 1000).min().unwrap_or(0);
            let seek = match (known, from) {
                (Some(known), _) => Seek::Position(known.seq.max(1)),
                _ if asked.is_some() => Seek::Time(claimed),
                (_, Origin::Earliest) => Seek::Earliest,
                _ => Seek::Latest,
            };
            self.tail(topic.clone(), seek)
        };
        let mut tails = Vec::from_iter(self.touched.0.iter().map(tail));
        let positions = try_join_all(tails.iter_mut().map(Tail::locate)).await?;
        let topics =
            self.touched.0.iter().zip(positions).map(|(it, at)| Position::new(it.epoch, at));
        self.cursor = Cursor { claims: self.touched.digest(), topics: topics.collect() };
        // No cursor may come before the gap that it has passed, lest the client resume without that.
        let has_gap = asked.as_ref().is_some_and(|asked| asked.claims != self.cursor.claims);
        self.ready.push_back(Output::Cursor(asked.unwrap_or_else(|| self.cursor.clone())));
        self.ready.push_back(Output::Start(Start::new(Position::new(0, 0), has_gap)));
        self.ready.extend(has_gap.then(|| Output::Cursor(self.cursor.clone())));
        tails.into_iter().for_each(|tail| self.follow(tail));
        Ok(())
    }

    fn tail(&self, topic: ClaimedTopic, from: Seek) -> Tail {
        Tail::new(self.topics.clone(), topic, self.control.clone(), from)
    }

    fn follow(&mut self, tail: Tail) {
        self.steps.push(unfold(tail, async |mut tail| Some((tail.step().await, tail))).boxed());
    }

    fn add(&mut self, step: Step) {
        match self.control.pattern().stream().cloned() {
            Some(stream) => self.add_of_stream(stream, step),
            None => {
                let next = Position::new(step.epoch, step.next);
                let is_news = step.frames.is_empty() && !self.cursor.topics.contains(&next);
                self.cursor.advance(next);
                self.ready.extend(step.gap.map(|_| Output::Gap(Gap::Unknown)));
                self.ready.extend(step.frames.into_iter().map(Output::Events));
                self.ready.extend(is_news.then(|| Output::Cursor(self.cursor.clone())));
            }
        }
    }

    /// The client counts events and gaps to know where it is, so it is told of any jump.
    fn add_of_stream(&mut self, stream: Arc<str>, step: Step) {
        let (first, seq) = (self.position, step.first_seq().unwrap_or(self.position.seq));
        self.position.seq = seq;
        match step.gap.map(|gap| gap.missed) {
            None if seq == first.seq => {}
            Some(Some(count)) if first.seq + count == seq => {
                self.ready.push_back(Output::Gap(Gap::Counted { stream, first, count }));
            }
            gap => self.ready.push_back(Output::Start(Start::new(self.position, gap.is_some()))),
        }
        for frame in step.frames {
            if frame.events().first != self.position {
                self.ready.push_back(Output::Start(Start::new(frame.events().first, false)));
            }
            self.position = frame.events().end();
            self.ready.push_back(Output::Events(frame));
        }
    }
}

impl Step {
    /// For one stream, the sequence number that it begins at.
    fn first_seq(&self) -> Option<u64> {
        self.frames.first().map(|frame| frame.events().first.seq).or(self.next_seq)
    }
}
