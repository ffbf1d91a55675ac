//! `fila queue`.

mod flags;
mod peek;
mod report;
mod settings;

use anyhow::{Result, ensure};
use clap::Subcommand;
use felix_fila::fila::{QueueSettings, Selector, Setting};
use felix_fila_cli::{note, print};

use self::flags::Flags;
use super::{Connection, show};

const CREATE_EXAMPLES: &str = "\
Examples:
  fila queue create emails
  fila queue create webhooks --max-attempts 10 --max-backoff 1h --max-in-flight-per-key 4
  fila queue create orders --order-by header:order --on-enqueue tenant.lua";

const UPDATE_EXAMPLES: &str = "\
Examples:
  fila queue update emails --throttle smtp=100/1s
  fila queue update emails --unset throttle --unset on-enqueue   # deletes both, script included";

#[derive(Debug, Subcommand)]
pub(super) enum Command {
    /// Make a queue, and its dead-letter queue NAME.dlq
    #[command(after_help = CREATE_EXAMPLES)]
    Create {
        /// Up to 128 letters, digits and _ - . :
        name: String,
        /// Deliver the messages that share this value in order, one at a time
        #[arg(long, value_name = "key|header:NAME|attribute:NAME")]
        order_by: Option<Selector>,
        #[command(flatten)]
        flags: Flags,
    },
    /// Change the given settings of a queue
    #[command(after_help = UPDATE_EXAMPLES)]
    Update {
        /// The queue
        name: String,
        /// Return a setting to its default; may be repeated
        #[arg(long, value_name = "SETTING", value_parser = settings::parse_name)]
        #[arg(value_delimiter = ',')]
        unset: Vec<Setting>,
        #[command(flatten)]
        flags: Flags,
    },
    /// List the queues and their counts
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Show a queue's counts, largest keys and settings, and what holds its messages back
    Inspect {
        /// The queue
        name: String,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Show the oldest messages without leasing them
    Peek(peek::Args),
    /// Stop deliveries; the queue still takes messages
    Pause(Target),
    /// Undo a pause
    Resume(Target),
    /// Delete the messages that are not leased
    Purge(Target),
    /// Delete a queue, its dead-letter queue and all their messages
    Delete {
        /// The queue
        name: String,
    },
}

#[derive(Debug, clap::Args)]
pub(super) struct Target {
    /// The queue
    name: String,
    /// Only this fairness key
    #[arg(long)]
    key: Option<String>,
}

impl Command {
    pub(super) async fn run(self, connection: &Connection) -> Result<()> {
        let admin = connection.admin().await?;
        match self {
            Self::Create { name, order_by, flags } => {
                let mut settings = flags.into_settings()?;
                settings.order_by = order_by;
                admin.create_queue(&name, settings).await?;
                note(format_args!("created {name}"));
            }
            Self::Update { name, unset, flags } => {
                let changes = unset.into_iter().fold(flags.into_settings()?, QueueSettings::unset);
                let is_empty = changes == QueueSettings::new();
                ensure!(!is_empty, "no setting was given; `fila queue update --help` lists them");
                admin.update_queue(&name, changes).await?;
                note(format_args!("updated {name}"));
            }
            Self::List { json } => report::print_list(&admin.list_queues().await?, json)?,
            Self::Inspect { name, json } => {
                report::print_one(&admin.inspect_queue(&name).await?, json)?
            }
            Self::Peek(args) => args.run(&admin).await?,
            Self::Pause(target) => {
                match &target.key {
                    Some(key) => admin.pause_key(&target.name, key).await?,
                    None => admin.pause(&target.name).await?,
                }
                target.report("paused");
            }
            Self::Resume(target) => {
                match &target.key {
                    Some(key) => admin.resume_key(&target.name, key).await?,
                    None => admin.resume(&target.name).await?,
                }
                target.report("resumed");
            }
            Self::Purge(Target { name, key }) => {
                let purge = key.into_iter().fold(admin.purge(name), |purge, key| purge.key(key));
                let purged = show::with_progress("purging", purge).await?;
                print(format!("purged {}\n", show::messages(purged)))?;
            }
            Self::Delete { name } => {
                admin.delete_queue(&name).await?;
                note(format_args!("deleted {name}"));
            }
        }
        Ok(())
    }
}

impl Target {
    fn report(&self, done: &str) {
        match &self.key {
            Some(key) => note(format_args!("{done} the key {key:?} of {}", self.name)),
            None => note(format_args!("{done} {}", self.name)),
        }
    }
}
