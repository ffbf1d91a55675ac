//! Carrying out a client's operations, in order.

use felix_broker::Caller;
use felix_broker::subscribe::AllowedPattern;
use felix_fila_wire::felix::error::{Code, RequestError};
use felix_fila_wire::nats::error_line;
use felix_fila_wire::nats::op::{self, Op, Parsed};
use tokio::io::AsyncRead;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};

use super::Parts;
use super::end::{End, violation};
use super::input::Input;
use super::outbox::Outbox;
use super::publishes::Publishes;
use super::source::Source;
use crate::limits::NATS_PING;

pub(super) struct Reader<'a> {
    pub(super) parts: &'a Parts,
    /// The connection's.
    pub(super) id: u64,
    pub(super) caller: &'a Caller,
    pub(super) outbox: &'a Outbox,
    /// Told of each `PING`, once the outbox has its `PONG`.
    pub(super) pinged: &'a Notify,
    pub(super) publishes: Publishes<'a>,
    pub(super) is_verbose: bool,
    pub(super) max_payload: usize,
}

impl Reader<'_> {
    /// Reads until the connection ends or the broker stops. What came before that is still published.
    pub(super) async fn run(
        &mut self,
        mut input: Input,
        from: &mut (impl AsyncRead + Unpin),
    ) -> End {
        let Err(end) = self.read(&mut input, from).await;
        self.publishes.settle().await.err().unwrap_or(end)
    }

    async fn read(
        &mut self,
        input: &mut Input,
        from: &mut (impl AsyncRead + Unpin),
    ) -> Result<std::convert::Infallible, End> {
        let mut stopping = Box::pin(self.parts.shutdown.stopping.cancelled());
        let (mut timer, (interval, most_pings)) = (Box::pin(sleep(NATS_PING.0)), NATS_PING);
        // How many times the timer has run out since the client last sent anything.
        let mut silences = 0;
        loop {
            let (need, is_full) = (self.carry_out(input).await?, self.publishes.is_full());
            tokio::select! {
                biased;
                () = &mut stopping => return Err(End::Shutdown),
                Some(outcome) = self.publishes.next_outcome() => outcome?,
                read = input.fill(from, need), if !is_full => silences = read.map(|()| 0)?,
                () = &mut timer => {
                    if silences > most_pings {
                        return Err(End::error("Stale Connection"));
                    } else if silences > 0 {
                        self.outbox.say("PING\r\n");
                    }
                    silences += 1;
                    input.shrink();
                    self.publishes.shrink();
                    timer.as_mut().reset(Instant::now() + interval);
                }
            }
        }
    }

    /// Does all the whole operations of `input`, and gives the size of the next if that is known.
    async fn carry_out(&mut self, input: &mut Input) -> Result<usize, End> {
        let mut done = 0;
        let need = loop {
            let (op, len) = match op::parse(&input.bytes()[done..], self.max_payload)? {
                Parsed::Whole(op, len) => (op, len),
                Parsed::Partial(need) => break need,
            };
            done += len;
            if !matches!(&op, Op::Pub(message) if !self.is_verbose && self.publishes.try_add(message))
            {
                self.apply(op).await?;
            }
        };
        self.publishes.send().await?;
        input.consume(done);
        self.outbox.room_for_answers().await;
        Ok(need)
    }

    async fn apply(&mut self, op: Op<'_>) -> Result<(), End> {
        self.publishes.send().await?;
        let is_done = match op {
            Op::Pub(message) => self.publishes.add(&message).await?,
            Op::Sub { subject, group, sid } => {
                self.publishes.settle().await?;
                self.subscribe(subject, group, sid).await?
            }
            Op::Unsub { sid, max } => {
                self.publishes.settle().await?;
                self.outbox.unsubscribe(sid, max);
                true
            }
            Op::Ping => {
                self.publishes.settle().await?;
                self.outbox.pong();
                self.pinged.notify_one();
                return Ok(());
            }
            Op::Pong => return Ok(()),
            Op::Connect(_) => true,
        };
        if is_done && self.is_verbose {
            self.outbox.say("+OK\r\n");
        }
        Ok(())
    }

    /// Tells whether it has. As in NATS, an id that is in use changes nothing.
    async fn subscribe(
        &mut self,
        subject: &[u8],
        group: Option<&[u8]>,
        sid: &[u8],
    ) -> Result<bool, End> {
        if self.outbox.has(sid) {
            return Ok(true);
        }
        if self.outbox.is_full(self.parts.config.max_subscriptions_per_conn) {
            self.outbox.say(&error_line("maximum subscriptions exceeded"));
            return Ok(false);
        }
        let refusal = match self.open(subject, group).await {
            Ok((allowed, source)) => {
                self.outbox.add(sid, allowed, source);
                // A grant may have gone while the owner was asked.
                self.outbox.recheck_one(sid, self.caller);
                return Ok(true);
            }
            Err(why)
                if matches!(
                    why.code,
                    Code::Denied | Code::Invalid | Code::LimitReached | Code::Internal
                ) =>
            {
                violation("Subscription", subject, why)
            }
            Err(_) => return Err(End::Broken),
        };
        self.outbox.say(&refusal);
        Ok(false)
    }

    async fn open(
        &mut self,
        subject: &[u8],
        group: Option<&[u8]>,
    ) -> Result<(AllowedPattern, Source), RequestError> {
        let text = |name| {
            str::from_utf8(name)
                .map_err(|_| RequestError::refused(Code::Invalid, "a name is not UTF-8"))
        };
        let allowed = AllowedPattern::new(self.caller, text(subject)?)?;
        let allowed = allowed.in_group(self.caller, group.map(text).transpose()?)?;
        let source = Source::open(self.parts, &allowed, self.id).await?;
        Ok((allowed, source))
    }
}
