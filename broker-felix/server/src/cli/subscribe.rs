//! `felix sub`.

use std::time::Duration;

use anyhow::Result;
use felix_fila::felix::{Client, Gap, Position, Received, Subscription};
use felix_fila_cli::{Output, note, parse_duration};
use felix_server::event_json::EventJson;
use serde::Serialize;
use tokio::time::timeout;

/// How long an interrupted command waits for stdout to take what is buffered.
const LAST_FLUSH: Duration = Duration::from_millis(500);

#[derive(Debug, clap::Args)]
pub(super) struct Sub {
    /// A stream, or a pattern in which * is one part and a final > is the rest (quote it)
    pattern: String,
    /// Share the events with the others that name this group
    #[arg(long, value_name = "NAME")]
    group: Option<String>,
    /// Exit after this many events
    #[arg(long, value_name = "N")]
    count: Option<u64>,
    /// Exit after this long without an event, such as 2s
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    idle: Option<Duration>,
    /// Where to start: latest, earliest, or EPOCH:SEQ of one stream
    #[arg(long, value_name = "PLACE", default_value = "latest", value_parser = parse_place)]
    from: Place,
    /// Print events and gaps as JSON lines; otherwise gaps go to stderr
    #[arg(long)]
    json: bool,
}

#[derive(Debug, Clone, Copy)]
enum Place {
    Latest,
    Earliest,
    At(Position),
}

fn parse_place(text: &str) -> Result<Place, &'static str> {
    let numbers = text.split_once(':').map(|(epoch, seq)| (epoch.parse(), seq.parse()));
    match (text.to_lowercase().as_str(), numbers) {
        ("latest", _) => Ok(Place::Latest),
        ("earliest", _) => Ok(Place::Earliest),
        (_, Some((Ok(epoch), Ok(seq)))) => Ok(Place::At(Position::new(epoch, seq))),
        _ => Err("expected latest, earliest or EPOCH:SEQ"),
    }
}

#[derive(Serialize)]
struct GapLine<'a> {
    stream: Option<&'a str>,
    gap: Option<u64>,
}

impl Sub {
    pub(super) async fn run(self, client: &Client) -> Result<()> {
        let subscribe = client.subscribe(&self.pattern);
        let subscribe = self.group.iter().fold(subscribe, |it, group| it.group(group));
        let subscription = match self.from {
            Place::Latest => subscribe.await?,
            Place::Earliest => subscribe.from_earliest().await?,
            Place::At(position) => subscribe.from(position).await?,
        };
        let interrupted = felix_fila_cli::shutdown_signal()?;
        note("subscribed");
        let mut output = Output::stdout()?;
        tokio::select! {
            biased;
            outcome = self.print(subscription, &mut output) => outcome.and(Ok(output.flush().await?)),
            () = interrupted => Ok(timeout(LAST_FLUSH, output.flush()).await.unwrap_or(Ok(()))?),
        }
    }

    async fn print(&self, mut subscription: Subscription, output: &mut Output) -> Result<()> {
        let mut printed = 0;
        while self.count != Some(printed) {
            let Some(received) = output.flush_while_idle(self.next(&mut subscription)).await??
            else {
                break;
            };
            match &received {
                Received::Event(event) if self.json => {
                    let (stream, at) = (event.stream(), event.position());
                    output
                        .json(&EventJson::new(stream, at, event.headers(), event.payload()))
                        .await?;
                }
                Received::Event(event) => output.line(event.payload()).await?,
                Received::Gap(gap) if self.json => {
                    output.json(&GapLine { stream: gap.stream(), gap: gap.missed() }).await?;
                }
                Received::Gap(gap) => {
                    output.flush().await?;
                    note(describe(gap, &self.pattern));
                }
            }
            printed += u64::from(matches!(received, Received::Event(_)));
        }
        Ok(())
    }

    /// The next item, unless the subscription has been idle for long enough.
    async fn next(&self, subscription: &mut Subscription) -> Result<Option<Received>> {
        let Some(idle) = self.idle else { return Ok(subscription.next().await.transpose()?) };
        // Counted in steps, so that time spent stopped or suspended is not taken for silence.
        let mut left = idle;
        loop {
            let step = left.min(Duration::from_millis(100));
            if let Ok(item) = timeout(step, subscription.next()).await {
                return Ok(item.transpose()?);
            }
            left -= step;
            if left.is_zero() {
                return Ok(None);
            }
        }
    }
}

pub(super) fn describe(gap: &Gap, pattern: &str) -> String {
    let stream = gap.stream().unwrap_or(pattern);
    match gap.missed() {
        Some(count) => format!("gap: missed {count} events of {stream}"),
        None => format!("gap: missed an unknown number of events of {stream}"),
    }
}
