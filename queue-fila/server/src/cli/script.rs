//! `fila script`, and reading Lua files.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::{Subcommand, ValueEnum};
use felix_fila::fila::{Reason, Sample, Trial, Verdict};
use felix_fila_cli::{json, parse_header, print};
use felix_fila_config::decode_text;
use serde_json::{Value, json};

use super::{Connection, show};

/// Far above the broker's own limit, in any encoding.
const FILE_BYTES: u64 = 2 << 20;

const EXAMPLES: &str = "\
Examples:
  fila script try on_enqueue.lua -H tenant=acme
  fila script try on_failure.lua --attempts 3 --error 'HTTP 503'";

#[derive(Debug, Subcommand)]
pub(super) enum Command {
    /// Run a hook on a sample message, against the broker's runtime store; nothing is enqueued
    #[command(after_help = EXAMPLES)]
    Try(Try),
}

#[derive(Debug, clap::Args)]
pub(super) struct Try {
    /// The Lua file
    file: PathBuf,
    /// The hook to run [default: the one that the file and the flags point to]
    #[arg(long)]
    hook: Option<Hook>,
    /// A header of the sample; may be repeated
    #[arg(short = 'H', long = "header", value_name = "NAME=VALUE", value_parser = parse_header)]
    headers: Vec<(String, String)>,
    /// The queue that the script sees, whose Lua limits apply if it exists
    #[arg(long, default_value = "sample")]
    queue: String,
    /// For on_enqueue: the size of the payload in bytes [default: 0]
    #[arg(long, value_name = "N")]
    payload_size: Option<u64>,
    /// For on_failure: how many attempts have failed [default: 1]
    #[arg(long, value_name = "N")]
    attempts: Option<u32>,
    /// For on_failure: why the last one failed [default: nack]
    #[arg(long)]
    reason: Option<Failed>,
    /// For on_failure: the text of the nack
    #[arg(long, value_name = "TEXT")]
    error: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, ValueEnum)]
#[value(rename_all = "snake_case")]
enum Hook {
    #[value(alias = "on-enqueue")]
    OnEnqueue,
    #[value(alias = "on-failure")]
    OnFailure,
}

#[derive(Debug, Clone, Copy, ValueEnum)]
#[value(rename_all = "snake_case")]
enum Failed {
    Nack,
    #[value(alias = "lease-expired")]
    LeaseExpired,
}

impl Command {
    pub(super) async fn run(self, connection: &Connection) -> Result<()> {
        let Self::Try(args) = self;
        let source = read(&args.file)?;
        let hook = args.hook(&source)?;
        let tried = connection.admin().await?.try_script(&source, args.sample(hook)).await;
        let trial = tried.with_context(|| args.file.display().to_string())?;
        match args.json {
            true => show::print_json(&to_json(hook, &trial)),
            false => Ok(print(describe(hook, &trial))?),
        }
    }
}

impl Try {
    fn hook(&self, source: &str) -> Result<Hook> {
        let has_failure = self.attempts.is_some() || self.reason.is_some() || self.error.is_some();
        let only_on_failure = source.contains("on_failure") && !source.contains("on_enqueue");
        let implied =
            if has_failure || only_on_failure { Hook::OnFailure } else { Hook::OnEnqueue };
        let hook = self.hook.unwrap_or(implied);
        ensure!(
            hook == Hook::OnFailure || !has_failure,
            "--attempts, --reason and --error are for --hook on_failure"
        );
        ensure!(
            hook == Hook::OnEnqueue || self.payload_size.is_none(),
            "--payload-size is for --hook on_enqueue"
        );
        Ok(hook)
    }

    fn sample(&self, hook: Hook) -> Sample {
        let sample = Sample::new().queue(&self.queue).payload_size(self.payload_size.unwrap_or(0));
        let sample = self.headers.iter().fold(sample, |all, (name, value)| all.header(name, value));
        let reason = match self.reason {
            None | Some(Failed::Nack) => Reason::Nack,
            Some(Failed::LeaseExpired) => Reason::LeaseExpired,
        };
        match hook {
            Hook::OnEnqueue => sample,
            Hook::OnFailure => {
                sample.failure(self.attempts.unwrap_or(1), reason, self.error.as_deref())
            }
        }
    }
}

fn describe(hook: Hook, trial: &Trial) -> String {
    if hook == Hook::OnFailure {
        let decision = match trial.verdict {
            Some(Verdict::Retry(Some(delay))) => format!("retry in {}", show::duration(delay)),
            Some(Verdict::Retry(None)) => "retry after the queue's backoff".into(),
            Some(Verdict::DeadLetter) => "dlq: move it to the dead-letter queue".into(),
            _ => "nothing: the queue's retry policy decides".into(),
        };
        return format!("on_failure returned\n  {decision}\n");
    }
    let attributes = trial.attributes.iter().map(|(name, value)| format!("{name}={value}"));
    let fields = show::fields([
        ("fairness_key", trial.fairness_key.clone().unwrap_or_default()),
        ("weight", show::joined(trial.weight)),
        ("cost", show::joined(trial.cost)),
        ("attributes", show::joined(attributes)),
    ]);
    match fields.is_empty() {
        true => "on_enqueue returned\n  nothing: the producer's key and weight stand\n".into(),
        false => format!("on_enqueue returned\n{fields}"),
    }
}

fn to_json(hook: Hook, trial: &Trial) -> Value {
    let (action, delay) = match trial.verdict {
        Some(Verdict::Retry(delay)) => (Some("retry"), delay),
        Some(Verdict::DeadLetter) => (Some("dlq"), None),
        _ => (None, None),
    };
    match hook {
        Hook::OnFailure => json!({ "action": action, "delay_ms": delay.map(show::millis) }),
        Hook::OnEnqueue => json!({
            "fairness_key": trial.fairness_key,
            "weight": trial.weight,
            "cost": trial.cost,
            "attributes": json::object(&trial.attributes),
        }),
    }
}

/// Reads a Lua file, in UTF-8 or in UTF-16 with a byte-order mark.
pub(super) fn read(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(FILE_BYTES + 1).read_to_end(&mut bytes))
        .with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(bytes.len() as u64 <= FILE_BYTES, "{} is too large for a script", path.display());
    decode_text(&bytes).map_err(|why| anyhow::anyhow!("{} {why}", path.display()))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_script_with_a_malformed_byte_is_refused_by_name() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("hook.lua");
        std::fs::write(&path, b"function on_enqueue()\n  return { fairness_key = 'caf\xe9' } end")
            .unwrap();
        let error = super::read(&path).unwrap_err().to_string();
        assert!(error.contains("hook.lua has bytes on line 2 that are not UTF-8"), "{error}");
    }
}
