//! The alerts and the Grafana dashboard, against promtool and running brokers.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use felix_fila_harness::{Broker, Command, Process, Signal, http_get, metric};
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
        let pages = demo.scrape()?.concat();
        let samples = pages.lines().filter_map(|line| line.split(['{', ' ']).next());
        let missing = &named - &samples.collect();
        ensure!(missing.is_empty(), "none exports {missing:?}");
        Ok(())
    })?;
    passed(format_args!("running brokers export all {} metrics that they name", named.len()));

    let totals = scrape_without_a_key(binaries)?;
    for page in demo.scrape()?.iter().chain([&totals]) {
        tool("promtool", "check metrics").input(page)?.text()?;
    }
    passed("promtool finds no fault with any broker's page");
    fire_queue_alerts(&totals)?;
    passed("the queue alerts fire on the totals that a scrape without a key gets");
    Ok(())
}

/// The page of a Fila with auth on, which has a waiting message and a dead letter.
fn scrape_without_a_key(binaries: &Path) -> Result<String> {
    const KEY: &str = "a-key-for-this-check-only";
    let fila = Broker::fila(binaries.join("fila"))
        .env("FILA_AUTH_ENABLED", "true")
        .env("FILA_AUTH_BOOTSTRAP_APIKEY", KEY)
        .start();
    for line in [
        "queue create jobs --max-attempts 1",
        "enqueue jobs fails",
        "enqueue jobs waits",
        "consume jobs --count 1 --nack",
    ] {
        fila.client(line.split(' ')).env("FILA_API_KEY", KEY).run().success();
    }
    eventually("the dead letter to show", || {
        let page = fila.get("/metrics").1;
        ensure!(metric(&page, "fila_queue_depth") == Some(2.0), "the page is:\n{page}");
        Ok(page)
    })
}

/// Has promtool run the rules on the queues' gauges in `page`, as if nothing moved for an hour.
fn fire_queue_alerts(page: &str) -> Result<()> {
    let gauges = page.lines().filter(|line| line.starts_with("fila_queue_"));
    let input = gauges.filter_map(|line| line.rsplit_once(' ')).map(|(series, value)| {
        let step = if series.contains("oldest_age") { 60 } else { 0 };
        json!({ "series": series, "values": format!("{value}+{step}x60") })
    });
    let firing = ["FilaBacklogOld", "FilaDeadLetters"]
        .map(|name| json!({ "labels": format!("{{alertname={name:?}}}"), "value": 1 }));
    let test = json!({
        "interval": "1m",
        "input_series": input.collect::<Vec<_>>(),
        "promql_expr_test": [{
            "expr": r#"count by (alertname) (ALERTS{alertstate="firing"})"#,
            "eval_time": "60m",
            "exp_samples": firing,
        }],
    });
    let file = tempfile::NamedTempFile::new()?;
    let rules = deploy_file("monitoring/alerts.yml");
    fs::write(&file, json!({ "rule_files": [rules], "tests": [test] }).to_string())?;
    tool("promtool", "test rules").arg(file.path()).text().map(drop)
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

    /// Each broker's page.
    fn scrape(&self) -> Result<Vec<String>> {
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
