//! `fila topic`.

mod publish;
mod read;
mod report;

use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Subcommand;
use felix_fila::fila::{OnFull, Origin, TopicSettings};
use felix_fila_cli::{note, parse_duration, parse_size};

use super::Connection;

const CREATE_EXAMPLES: &str = "\
Examples:
  fila topic create audit --retention 90d --max-bytes 50GiB
  fila topic create orders --streams 'orders.*'   # Felix serves these streams from the topic";

const UPDATE_EXAMPLES: &str = "\
Examples:
  fila topic update orders --streams 'orders.*' --streams 'refunds.*'
  fila topic update orders --retention 1d   # deletes older records that no binding needs
  fila topic update orders --no-streams     # Felix keeps them in memory only from now on";

const BIND_EXAMPLES: &str = "\
Examples:
  fila topic bind orders billing
  fila topic bind orders mail --stream 'orders.eu.*' --from earliest";

#[derive(Debug, Subcommand)]
pub(super) enum Command {
    /// Make a topic: a durable log that any number of readers replay
    #[command(after_help = CREATE_EXAMPLES)]
    Create {
        /// Up to 128 letters, digits and _ - . : that no queue has as its name
        name: String,
        #[command(flatten)]
        flags: Flags,
    },
    /// Change the given settings of a topic
    #[command(after_help = UPDATE_EXAMPLES)]
    Update {
        /// The topic
        name: String,
        /// Give up all of its Felix streams
        #[arg(long, conflicts_with = "streams")]
        no_streams: bool,
        #[command(flatten)]
        flags: Flags,
    },
    /// List the topics and their counts
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Show a topic's counts and settings, and each binding's lag and loss
    Inspect {
        /// The topic
        name: String,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Add records to a topic
    Publish(publish::Args),
    /// Print a topic's records, and then each new one
    Read(read::Args),
    /// Put each record into a queue, exactly once and in order
    #[command(after_help = BIND_EXAMPLES)]
    Bind {
        /// The topic
        name: String,
        /// The queue
        queue: String,
        /// Only the streams that this matches
        #[arg(long, value_name = "PATTERN")]
        stream: Option<String>,
        /// Where to start; a time is in RFC 3339
        #[arg(long, value_name = read::ORIGIN, value_parser = read::parse_origin)]
        #[arg(default_value = "latest")]
        from: Origin,
    },
    /// End a binding; the queue keeps its messages
    Unbind {
        /// The topic
        name: String,
        /// The queue
        queue: String,
    },
    /// Delete a topic, its records and its bindings; the queues keep their messages
    Delete {
        /// The topic
        name: String,
    },
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Settings")]
pub(super) struct Flags {
    /// Felix streams to make durable; may be repeated, and together they replace the topic's own
    #[arg(long, value_name = "PATTERN")]
    streams: Vec<String>,
    /// For how long a record is kept
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    retention: Option<Duration>,
    /// How much is kept; the oldest records make room
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    max_bytes: Option<u64>,
    /// When a binding still needs those: refuse publishes, or drop the records and count its loss
    #[arg(long, value_name = "refuse|drop", value_parser = parse_on_full)]
    on_full: Option<OnFull>,
}

impl Command {
    pub(super) async fn run(self, connection: &Connection) -> Result<()> {
        let admin = connection.admin();
        match self {
            Self::Create { name, flags } => {
                let topic = admin.await?.create_topic(&name, flags.into_settings()).await?;
                note(format_args!("created {name}, which keeps {}", report::bounds(&topic)));
            }
            Self::Update { name, no_streams, flags } => {
                let mut changes = flags.into_settings();
                if no_streams {
                    changes = changes.streams(Vec::<String>::new());
                }
                let is_empty = changes == TopicSettings::new();
                ensure!(!is_empty, "no setting was given; `fila topic update --help` lists them");
                admin.await?.update_topic(&name, changes).await?;
                note(format_args!("updated {name}"));
            }
            Self::List { json } => report::print_list(&admin.await?.list_topics().await?, json)?,
            Self::Inspect { name, json } => {
                report::print_one(&admin.await?.inspect_topic(name).await?, json)?
            }
            Self::Publish(args) => args.run(connection).await?,
            Self::Read(args) => args.run(connection).await?,
            Self::Bind { name, queue, stream, from } => {
                let bind = admin.await?.bind(&name, &queue).from(from);
                let position = stream.into_iter().fold(bind, |bind, it| bind.stream(it)).await?;
                note(format_args!("bound {name} to {queue}, from position {position}"));
            }
            Self::Unbind { name, queue } => {
                admin.await?.unbind(&name, &queue).await?;
                note(format_args!("unbound {name} from {queue}"));
            }
            Self::Delete { name } => {
                admin.await?.delete_topic(&name).await?;
                note(format_args!("deleted {name}"));
            }
        }
        Ok(())
    }
}

impl Flags {
    fn into_settings(self) -> TopicSettings {
        let mut settings = TopicSettings::new();
        if !self.streams.is_empty() {
            settings = settings.streams(self.streams);
        }
        settings = self.retention.into_iter().fold(settings, TopicSettings::retention);
        settings = self.max_bytes.into_iter().fold(settings, TopicSettings::max_bytes);
        self.on_full.into_iter().fold(settings, TopicSettings::on_full)
    }
}

fn parse_on_full(text: &str) -> Result<OnFull, &'static str> {
    serde_json::from_value(text.to_lowercase().into()).map_err(|_| "expected refuse or drop")
}
