//! `fila schedule`.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::{ArgGroup, Subcommand};
use felix_fila::fila::{Admin, AdminError, Schedule, ScheduleHandle, ScheduleReport};
use felix_fila_cli::{note, parse_duration, parse_header, print, table};

use super::{Connection, show};

const CREATE_EXAMPLES: &str = "\
Examples:
  fila schedule create digest emails 'daily digest' --cron '0 9 * * MON-FRI' --tz Europe/Berlin
  fila schedule create sync imports --every 5m --skip-overlap";

#[derive(Debug, Subcommand)]
pub(super) enum Command {
    /// Make a schedule
    #[command(after_help = CREATE_EXAMPLES)]
    #[command(group = ArgGroup::new("when").args(["cron", "every"]).required(true))]
    Create {
        /// Up to 128 letters, digits and _ - . :
        name: String,
        /// The queue that it enqueues to
        queue: String,
        /// The message [default: an empty one]
        payload: Option<OsString>,
        #[command(flatten)]
        terms: Terms,
    },
    /// List the schedules and their next runs
    List {
        /// Only this queue's
        queue: Option<String>,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Change the given terms of a schedule
    Update {
        #[command(flatten)]
        target: Target,
        /// The message
        #[arg(long)]
        payload: Option<OsString>,
        #[command(flatten)]
        terms: Terms,
    },
    /// Stop a schedule's ticks
    Pause(Target),
    /// Start them again, from now
    Resume(Target),
    /// Enqueue a schedule's message now, and print its id
    Run(Target),
    /// Delete a schedule; its jobs stay
    Delete(Target),
}

#[derive(Debug, clap::Args)]
pub(super) struct Target {
    /// The schedule
    name: String,
    /// Its queue [default: the one that has a schedule of this name]
    queue: Option<String>,
}

#[derive(Debug, clap::Args)]
pub(super) struct Terms {
    /// Five fields from the minute on, six from the second on, or a name such as @daily
    #[arg(long, value_name = "EXPR", conflicts_with = "every")]
    cron: Option<String>,
    /// The time between ticks
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    every: Option<Duration>,
    /// The IANA zone that --cron is read in [default: UTC]
    #[arg(long, value_name = "ZONE")]
    tz: Option<String>,
    /// How many of the ticks that fell into downtime are run; all is at most 1000 [default: once]
    #[arg(long, value_name = "once|none|all|N", value_parser = parse_catch_up)]
    catch_up: Option<u32>,
    /// Skip a tick while the last one's job is unfinished
    #[arg(long, value_name = "true|false", num_args = 0..=1, require_equals = true)]
    #[arg(default_missing_value = "true")]
    skip_overlap: Option<bool>,
    /// The messages' fairness key
    #[arg(long)]
    key: Option<String>,
    /// A header; may be repeated
    #[arg(short = 'H', long = "header", value_name = "NAME=VALUE", value_parser = parse_header)]
    headers: Vec<(String, String)>,
    /// Their rank among their key's messages
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    priority: Option<i16>,
    /// What each counts for
    #[arg(long, value_name = "N")]
    cost: Option<u32>,
    /// Expire each this long after its enqueue
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    ttl: Option<Duration>,
}

impl Command {
    pub(super) async fn run(self, connection: &Connection) -> Result<()> {
        let admin = &connection.admin().await?;
        let (done, report) = match self {
            Self::Create { name, queue, payload, terms } => {
                ("created", admin.schedule(queue, name).create(terms.with(payload)).await?)
            }
            Self::Update { target, payload, terms } => {
                let changes = terms.with(payload);
                let hint = "`fila schedule update --help` lists them";
                ensure!(changes != Schedule::new(), "no term was given; {hint}");
                ("updated", target.find(admin).await?.update(changes).await?)
            }
            Self::Pause(target) => ("paused", target.find(admin).await?.pause().await?),
            Self::Resume(target) => ("resumed", target.find(admin).await?.resume().await?),
            Self::Run(target) => {
                return Ok(print(format!("{}\n", target.find(admin).await?.run().await?))?);
            }
            Self::Delete(target) => {
                target.find(admin).await?.delete().await?;
                note(format_args!("deleted {}", target.name));
                return Ok(());
            }
            Self::List { queue, json } => return list(admin, queue, json).await,
        };
        let next = report.next_runs().first().map(|time| show::time(*time, report.tz()));
        let next = next.map(|time| format!("; it runs next at {time}"));
        note(format_args!("{done} {}{}", report.name(), next.unwrap_or_default()));
        Ok(())
    }
}

impl Target {
    async fn find(&self, admin: &Admin) -> Result<ScheduleHandle> {
        let (name, mut found) = (&self.name, Vec::from_iter(self.queue.clone()));
        if found.is_empty() {
            for queue in all_queues(admin).await? {
                match admin.schedule(&queue, name).get().await {
                    Err(AdminError::NotFound(_)) => {}
                    other => found.push(other.map(|_| queue)?),
                }
            }
        }
        match &found[..] {
            [queue] => Ok(admin.schedule(queue, name)),
            [] => bail!("no queue has a schedule {name:?}"),
            _ => bail!("{} each have a schedule {name:?}; name the queue too", show::joined(found)),
        }
    }
}

impl Terms {
    fn with(self, payload: Option<OsString>) -> Schedule {
        let mut terms = Schedule::new();
        terms = self.cron.into_iter().fold(terms, Schedule::cron);
        terms = self.every.into_iter().fold(terms, Schedule::every);
        terms = self.tz.into_iter().fold(terms, Schedule::tz);
        terms = self.catch_up.into_iter().fold(terms, Schedule::catch_up);
        terms = self.skip_overlap.into_iter().fold(terms, Schedule::skip_overlap);
        terms = self.key.into_iter().fold(terms, Schedule::fairness_key);
        terms = self.priority.into_iter().fold(terms, Schedule::priority);
        terms = self.cost.into_iter().fold(terms, Schedule::cost);
        terms = self.ttl.into_iter().fold(terms, Schedule::ttl);
        terms = payload.map(OsString::into_vec).into_iter().fold(terms, Schedule::payload);
        self.headers.into_iter().fold(terms, |terms, (name, value)| terms.header(name, value))
    }
}

fn parse_catch_up(text: &str) -> Result<u32, &'static str> {
    match text.to_lowercase().as_str() {
        "none" => Ok(0),
        "once" => Ok(1),
        "all" => Ok(Schedule::MAX_CATCH_UP),
        number => number.parse().map_err(|_| "expected once, none, all or a number"),
    }
}

async fn all_queues(admin: &Admin) -> Result<Vec<String>> {
    let queues = admin.list_queues().await.context("no queue was named, so all are searched")?;
    let names = queues.into_iter().map(|queue| queue.name);
    Ok(names.filter(|name| !name.ends_with(".dlq")).collect())
}

async fn list(admin: &Admin, queue: Option<String>, json: bool) -> Result<()> {
    let mut schedules = Vec::new();
    let queues = match queue {
        Some(queue) => vec![queue],
        None => all_queues(admin).await?,
    };
    for queue in queues {
        schedules.extend(admin.list_schedules(&queue).await?);
    }
    if json {
        return show::print_json(&schedules);
    }
    let header = ["NAME", "QUEUE", "WHEN", "RUNS", "MISSED", "SKIPPED", "NEXT RUNS"];
    Ok(print(table(header, schedules.iter().map(row)))?)
}

fn row(schedule: &ScheduleReport) -> [String; 7] {
    let when = match schedule.every() {
        Some(period) => format!("every {}", show::duration(period)),
        None => [schedule.cron().unwrap_or_default(), schedule.tz().unwrap_or("UTC")].join(" "),
    };
    let times = schedule.next_runs().into_iter().map(|time| show::time(time, schedule.tz()));
    let next = match schedule.error() {
        _ if schedule.is_paused() => "paused".into(),
        Some(error) => format!("refused: {error}"),
        None => show::joined(times),
    };
    let [runs, missed, skipped] =
        [schedule.runs(), schedule.missed(), schedule.skipped()].map(|count| count.to_string());
    [schedule.name().into(), schedule.queue().into(), when, runs, missed, skipped, next]
}
