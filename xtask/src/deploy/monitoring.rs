//! The alerts and the Grafana dashboard, against promtool and running brokers.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use felix_fila_harness::{Command, Process, Signal, http_get};
use serde_json::{Value, json};

use super::tools::{Run, eventually, items, plain, tool};
use super::{deploy_file, passed};
use crate::dev_cluster::PORT_FLAGS;

pub(super) fn check(binaries: &Path) -> Result<()> {
    let dir = deploy_file("monitoring");
    let promtool = |args| tool("promtool", args).current_dir(&dir).text();
    promtool("check config prometheus.yml")?;
    promtool("test rules alerts.test.yml")?;
    passed("promtool accepts the rules, and each alert fires in its test");

    let dashboard = fs::read_to_string(dir.join("grafana.json"))?;
    let queries = parse_queries(&serde_json::from_str(&dashboard)?)?;
    passed(format_args!("promtool accepts the dashboard's {queries} queries"));

    let alerts = fs::read_to_string(dir.join("alerts.yml"))?;
    let named: BTreeSet<_> = metrics_in(&alerts).chain(metrics_in(&dashboard)).collect();
    ensure!(!named.is_empty(), "no metric was found in the rules or the dashboard");
    let demo = Demo::start(binaries)?;
    eventually("the brokers to export every metric", || {
        let pages = demo.scrape()?;
        let samples = pages.lines().filter_map(|line| line.split(['{', ' ']).next());
        let missing = &named - &samples.collect();
        ensure!(missing.is_empty(), "none exports {missing:?}");
        Ok(())
    })?;
    passed(format_args!("running brokers export all {} metrics that they name", named.len()));
    Ok(())
}

/// Has promtool read the panels' queries as recording rules, and counts them.
fn parse_queries(dashboard: &Value) -> Result<usize> {
    let targets = items(&dashboard["panels"]).iter().flat_map(|panel| items(&panel["targets"]));
    let rule = |(n, target): (usize, &Value)| {
        let expr = plain(&target["expr"]).replace("$__rate_interval", "1m");
        json!({ "record": format!("query_{n}"), "expr": expr })
    };
    let rules: Vec<_> = targets.enumerate().map(rule).collect();
    let file = tempfile::NamedTempFile::new()?;
    fs::write(&file, json!({ "groups": [{ "name": "dashboard", "rules": rules }] }).to_string())?;
    tool("promtool", "check rules").arg(file.path()).text()?;
    Ok(rules.len())
}

fn metrics_in(text: &str) -> impl Iterator<Item = &str> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    words.filter(|word| word.starts_with("felix_") || word.starts_with("fila_"))
}

/// `dev-cluster --demo`, whose traffic gives each series a reason to exist.
struct Demo(Process);

impl Demo {
    fn start(binaries: &Path) -> Result<Self> {
        let command = Command::new(std::env::current_exe()?)
            .args(["dev-cluster", "--demo", "--binaries"])
            .args([binaries])
            .args(PORT_FLAGS.iter().flat_map(|flag| [flag, "0"]));
        let demo = Self(command.spawn());
        demo.0.wait_for_stdout("Ctrl-C stops");
        Ok(demo)
    }

    fn scrape(&self) -> Result<String> {
        let guide = self.0.stdout();
        let urls = guide.split_whitespace().filter_map(|word| word.strip_suffix("/metrics"));
        let page = |url: &str| {
            let addr = url.strip_prefix("http://").context("not a plain URL")?;
            Ok(http_get(addr.parse()?, "/metrics")?.1)
        };
        urls.map(page).collect()
    }
}

impl Drop for Demo {
    /// Killing it would leave its brokers behind.
    fn drop(&mut self) {
        self.0.signal(Signal::TERM);
        self.0.wait();
    }
}
