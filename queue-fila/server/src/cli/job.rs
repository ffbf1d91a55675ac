//! `fila job`.

use std::time::{Duration, SystemTime};

use anyhow::{Result, bail};
use clap::Subcommand;
use felix_fila::fila::{Admin, JobReport, JobState, MessageId};
use felix_fila_cli::{escape, note, parse_duration, parse_header, print, table};

use super::{Connection, show};

const WAIT_EXAMPLES: &str = "\
Prints the job as it ended, whichever way that was.

Examples:
  fila job wait exports \"$id\" --json | jq -r .state";

#[derive(Debug, Subcommand)]
pub(super) enum Command {
    /// Show a job's state, and its result or what holds it back
    Get(Target),
    /// Wait until a job has ended
    #[command(after_help = WAIT_EXAMPLES)]
    Wait {
        #[command(flatten)]
        target: Target,
        /// Fail if it has not ended after this long
        #[arg(long = "for", value_name = "DURATION", value_parser = parse_duration)]
        longest: Option<Duration>,
    },
    /// Remove a waiting job, or stop a running one
    Cancel(Target),
    /// Move a dead job back to its queue
    Redrive(Target),
    /// Give a job that is not running another time
    Reschedule {
        #[command(flatten)]
        target: Target,
        /// The time, in RFC 3339
        #[arg(long, value_name = "TIME", value_parser = show::parse_time)]
        #[arg(required_unless_present = "delay", conflicts_with = "delay")]
        at: Option<SystemTime>,
        /// How long from now
        #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
        delay: Option<Duration>,
    },
    /// List a queue's jobs, oldest first
    List(List),
}

#[derive(Debug, clap::Args)]
pub(super) struct Target {
    /// The queue
    queue: String,
    /// The id that the enqueue printed
    id: MessageId,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Debug, clap::Args)]
pub(super) struct List {
    /// The queue
    queue: String,
    /// Only those that are delayed, waiting, running, succeeded, dead, cancelled, replaced, expired
    /// or purged
    #[arg(long)]
    state: Option<JobState>,
    /// Only this fairness key
    #[arg(long)]
    key: Option<String>,
    /// Only those with this header
    #[arg(short = 'H', long, value_name = "NAME=VALUE", value_parser = parse_header)]
    header: Option<(String, String)>,
    /// Show at most this many [default: 100, or all with --json]
    #[arg(long, value_name = "N")]
    count: Option<usize>,
    /// Print one JSON object per job
    #[arg(long)]
    json: bool,
}

impl Command {
    pub(super) async fn run(self, connection: &Connection) -> Result<()> {
        let client = connection.client().await?;
        let job = |target: &Target| client.job(&target.queue, target.id);
        let (report, target) = match self {
            Self::List(list) => return list.run(&client.admin()).await,
            Self::Get(target) => (job(&target).get().await?, target),
            Self::Cancel(target) => (job(&target).cancel().await?, target),
            Self::Redrive(target) => (job(&target).redrive().await?, target),
            Self::Reschedule { target, at: Some(time), .. } => {
                (job(&target).reschedule_at(time).await?, target)
            }
            Self::Reschedule { target, delay, .. } => {
                (job(&target).reschedule_in(delay.unwrap_or_default()).await?, target)
            }
            Self::Wait { target, longest } => {
                let report = job(&target).wait_for(longest.unwrap_or(Duration::MAX)).await?;
                if !report.state().has_ended() {
                    bail!("job {} is still {}", report.id(), report.state());
                }
                (report, target)
            }
        };
        match target.json {
            true => show::print_json(&report),
            false => Ok(print(describe(&report, &target.queue))?),
        }
    }
}

impl List {
    async fn run(self, admin: &Admin) -> Result<()> {
        let mut listing = admin.list_jobs(self.queue);
        if let Some(state) = self.state {
            listing = listing.state(state);
        }
        if let Some(key) = self.key {
            listing = listing.key(key);
        }
        if let Some((name, value)) = &self.header {
            listing = listing.header(name, value);
        }
        let mut left = self.count.unwrap_or(if self.json { usize::MAX } else { 100 });
        let (mut rows, mut is_cut) = (Vec::new(), false);
        while !is_cut && let Some(mut page) = listing.next_page().await? {
            is_cut = page.len() > left;
            page.truncate(left);
            left -= page.len();
            match self.json {
                true => page.iter().try_for_each(show::print_json)?,
                false => rows.extend(page.iter().map(row)),
            }
        }
        if !self.json {
            print(table(["ID", "STATE", "KEY", "AGE", "ATTEMPT", "PROGRESS", "ERROR"], rows))?;
        }
        if is_cut && self.count.is_none() {
            note("there are more; see --count");
        }
        Ok(())
    }
}

/// Prints the result of a job that succeeded, byte for byte, or fails with what became of it.
pub(super) fn print_result(job: &JobReport) -> Result<()> {
    if job.state() == JobState::Succeeded {
        return Ok(print(job.result().unwrap_or_default())?);
    }
    let error = job.error().map(|error| format!(": {}", escape(error)));
    bail!("job {} ended as {}{}", job.id(), job.state(), error.unwrap_or_default())
}

fn percent(job: &JobReport) -> Option<String> {
    job.progress().map(|done| format!("{:.0}%", done * 100.0))
}

fn row(job: &JobReport) -> [String; 7] {
    [
        job.id().to_string(),
        job.state().to_string(),
        job.fairness_key().unwrap_or("-").into(),
        show::age(job.enqueued_at().elapsed().unwrap_or_default()),
        job.attempt().to_string(),
        percent(job).unwrap_or_else(|| "-".into()),
        job.error().unwrap_or("-").into(),
    ]
}

fn describe(job: &JobReport, queue: &str) -> String {
    let time = |time: Option<SystemTime>| show::joined(time.map(|time| show::time(time, None)));
    let result = job.result().map(|result| match str::from_utf8(&result) {
        Ok(text) => text.trim_end_matches('\n').to_owned(),
        Err(_) => format!("({} bytes, not text)", result.len()),
    });
    let holds: Vec<_> = job.held_by().iter().map(|hold| show::hold(hold, queue)).collect();
    let fields = show::fields([
        ("state", job.state().to_string()),
        ("held back", holds.join(". Also: ")),
        ("key", show::joined(job.fairness_key())),
        ("attempt", job.attempt().to_string()),
        ("progress", show::joined(percent(job))),
        ("enqueued", time(Some(job.enqueued_at()))),
        ("due", time(job.due_at())),
        ("started", time(job.started_at())),
        ("ended", time(job.ended_at())),
        ("kept until", time(job.kept_until())),
        ("error", show::joined(job.error())),
        ("result", show::joined(result)),
    ]);
    format!("Job {}\n{fields}", job.id())
}
