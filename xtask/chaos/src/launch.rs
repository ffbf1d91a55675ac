//! Starts each run in namespaces of its own, and judges the history that it leaves.
//!
//! A run is the first process of a PID namespace, and nothing outside names its networks. So however
//! it ends, the kernel takes away its servers, links and firewall rules.

use std::fs::File;
use std::path::Path;
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use felix_fila_cli::{note, print};
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::process::Command;

use crate::history::History;
use crate::plan::Plan;
use crate::{Options, check};

pub(crate) async fn all(plans: Vec<Plan>, binaries: &Path, options: &Options) -> Result<()> {
    for name in ["fila"].into_iter().chain(plans.iter().any(Plan::has_felix).then_some("felix")) {
        ensure!(binaries.join(name).is_file(), "{} has no `{name}`", binaries.display());
    }
    let runs = stream::iter(&plans).map(|plan| one(plan, binaries, options.keep));
    let passed: Vec<bool> = runs.buffer_unordered(options.jobs.into()).try_collect().await?;
    let failed = passed.iter().filter(|passed| !**passed).count();
    ensure!(failed == 0, "{failed} of {} runs failed", plans.len());
    Ok(print(format!("{0} of {0} runs passed\n", plans.len()))?)
}

/// Says whether the run passed.
async fn one(plan: &Plan, binaries: &Path, keep: bool) -> Result<bool> {
    note(format_args!("starting {plan}"));
    let dir = tempfile::TempDir::with_prefix(format!("chaos-{}-", plan.seed))?;
    let log = dir.path().join("run.log");
    let mut command = Command::new("unshare");
    command
        .args((!rustix::process::geteuid().is_root()).then_some("--map-root-user"))
        .args(["--net", "--mount", "--pid", "--kill-child"])
        .arg(std::env::current_exe()?)
        .args(["--inside", &serde_json::to_string(plan)?, "--binaries"])
        .arg(binaries)
        .current_dir(dir.path())
        .stdin(Stdio::piped())
        .stderr(File::create(&log)?)
        .process_group(0)
        .kill_on_drop(true);
    let mut child = command.spawn().context("cannot run `unshare`, which util-linux has")?;
    // The run ends when this pipe closes, as it does even if this process is killed.
    let _lifeline = child.stdin.take();
    let status = child.wait().await?;
    let last_words = std::fs::read_to_string(&log)?.lines().last().unwrap_or("").to_owned();
    ensure!(status.success(), "{plan} could not run: {last_words}");

    let verdict = check::judge(&History::load(&dir.path().join(History::FILE))?);
    let (passed, mut report) = (verdict.violations.is_empty(), verdict.to_string());
    if keep || !passed {
        report += &format!("  its history and logs are in {}\n", dir.keep().display());
    }
    print(report)?;
    Ok(passed)
}
