//! Logs on stderr, one line of text or JSON for each event.

use std::fmt::{self, Write};
use std::io::IsTerminal;
use std::net::SocketAddr;

use tracing::level_filters::LevelFilter;
use tracing::{Subscriber, field::Field};
use tracing_subscriber::field::MakeExt;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::MakeWriter;
use tracing_subscriber::fmt::format::{Writer, debug_fn};
use tracing_subscriber::layer::{Layer, SubscriberExt};

use crate::log_queue::{LogGuard, LogQueue};

/// Consensus logs each routine step, and each message to a node that is down, for every queue.
const DEFAULT_FILTER: &str = "info,openraft=off";

felix_fila_config::choice! {
    /// How a log line is written.
    pub enum LogFormat {
        /// For people, in colour on a terminal.
        Text = "text",
        /// An object with `timestamp`, `level`, `message`, the event's fields and `target`.
        Json = "json",
    }
}

/// Sends a client's logs to stderr, filtered by `RUST_LOG` (`debug`, `warn,fila_server=trace`).
/// Later calls do nothing.
pub fn init_logs() {
    init(LogFormat::Text, std::io::stderr);
}

/// The same for a server, which never waits for stderr.
pub fn init_server_logs(format: LogFormat) -> std::io::Result<LogGuard> {
    let queue = LogQueue::start(std::io::stderr())?;
    init(format, queue.clone());
    Ok(LogGuard(queue))
}

fn init(format: LogFormat, writer: impl for<'a> MakeWriter<'a> + Send + Sync + 'static) {
    let wanted = std::env::var("RUST_LOG").unwrap_or_default();
    let (filter, complaint) = filter(&wanted);
    let colour = std::io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
    let subscriber = subscriber(filter, format, colour, writer);
    if tracing::subscriber::set_global_default(subscriber).is_ok()
        && let Some(why) = complaint
    {
        tracing::warn!("RUST_LOG={wanted} is ignored: {why}");
    }
}

/// Logs the address that the listener configured by `key` really has, which tells the port when
/// `key` asked for port 0. Tools wait for this line: `listening key=quic_bind addr=127.0.0.1:5000`.
pub fn listening(key: &str, addr: SocketAddr) {
    tracing::info!(target: "listening", key = %key, %addr, "listening");
}

/// What `wanted` does not mention still logs its warnings, so a misspelt level hides no fault.
fn filter(wanted: &str) -> (Targets, Option<String>) {
    let default = || DEFAULT_FILTER.parse().expect("a valid filter");
    let directives: Vec<_> = wanted.split(',').map(str::trim).filter(|d| !d.is_empty()).collect();
    if directives.is_empty() {
        return (default(), None);
    }
    match directives.join(",").parse::<Targets>() {
        Ok(filter) if filter.default_level().is_some() => (filter, None),
        Ok(filter) => (filter.with_default(LevelFilter::WARN), None),
        Err(error) => (default(), Some(error.to_string())),
    }
}

fn subscriber(
    filter: Targets,
    format: LogFormat,
    colour: bool,
    writer: impl for<'a> MakeWriter<'a> + Send + Sync + 'static,
) -> impl Subscriber + Send + Sync {
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(writer)
        // Reporting a closed stderr on stderr would panic.
        .log_internal_errors(false);
    let lines = match format {
        LogFormat::Text => {
            let fields = debug_fn(write_field).delimited(" ");
            lines.with_ansi(colour).with_target(false).fmt_fields(fields).boxed()
        }
        LogFormat::Json => lines.json().flatten_event(true).with_span_list(false).boxed(),
    };
    tracing_subscriber::registry().with(filter).with(lines)
}

fn write_field(line: &mut Writer<'_>, field: &Field, value: &dyn fmt::Debug) -> fmt::Result {
    if field.name() != "message" {
        write!(line, "{field}=")?;
    }
    write!(Escaped(line), "{value:?}")
}

/// Escapes control characters, so that users' text cannot forge a line or drive a terminal.
struct Escaped<W>(W);

impl<W: Write> Write for Escaped<W> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        text.chars().try_for_each(|c| {
            if c.is_control() {
                write!(self.0, "{}", c.escape_default())
            } else {
                self.0.write_char(c)
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Mutex;

    use super::*;

    fn written(format: LogFormat, events: impl FnOnce()) -> String {
        let (reader, writer) = std::io::pipe().unwrap();
        let subscriber = subscriber(filter("").0, format, false, Mutex::new(writer));
        tracing::subscriber::with_default(subscriber, events);
        std::io::read_to_string(reader).unwrap()
    }

    #[test]
    fn each_event_is_one_json_object() {
        let name = "a\"\n\x1b[2J";
        let text = written(LogFormat::Json, || tracing::warn!(queue = %name, depth = 3, "full"));
        assert_eq!(text.lines().count(), 1);
        let line: serde_json::Value = serde_json::from_str(&text).unwrap();
        assert_eq!([&line["level"], &line["message"], &line["queue"]], ["WARN", "full", name]);
        assert_eq!(line["depth"], 3);
        assert!(line["timestamp"].as_str().unwrap().ends_with('Z'));
    }

    #[test]
    fn each_event_is_one_line_of_plain_text() {
        let text = written(LogFormat::Text, || {
            let name = "a\nERROR b\x1b[2J";
            tracing::warn!(queue = %name, "no {name}");
            tracing::debug!("hidden");
            listening("quic_bind", ([127, 0, 0, 1], 5000).into());
        });
        let lines: Vec<_> = text.lines().map(|l| l.split_once(' ').unwrap().1.trim()).collect();
        assert_eq!(
            lines,
            [
                r"WARN no a\nERROR b\u{1b}[2J queue=a\nERROR b\u{1b}[2J",
                "INFO listening key=quic_bind addr=127.0.0.1:5000"
            ]
        );
    }

    #[test]
    fn tools_find_a_listener_in_either_format() {
        let addr = "[::1]:5000".parse().unwrap();
        for format in [LogFormat::Text, LogFormat::Json] {
            let line = written(format, || listening("quic_bind", addr));
            assert_eq!(felix_fila_harness::parse_listening(&line), Some(("quic_bind", addr)));
        }
    }

    #[test]
    fn a_slip_in_the_filter_hides_no_warning() {
        for wanted in ["inof", "app=loud", " , "] {
            assert!(filter(wanted).0.would_enable("app", &tracing::Level::WARN), "{wanted}");
        }
        assert!(filter("warn, app=debug").0.would_enable("app", &tracing::Level::DEBUG));
        assert!(!filter("error").0.would_enable("app", &tracing::Level::WARN));
    }
}
