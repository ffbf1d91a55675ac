//! The results as tables, for a terminal or for a page.

use super::{Comparison, Outcome, Series};

const RESULTS: [&str; 7] = ["Row", "Workload", "Unit", "Ours", "Against", "Ratio", "Target"];
const COSTS: [&str; 6] = ["Row", "System", "Median", "Server, µs", "Clients, µs", "Peak, MiB"];

pub(crate) fn to_text(outcomes: &[Outcome]) -> String {
    let results = felix_fila_cli::table(RESULTS.map(str::to_uppercase), results(outcomes));
    format!("{results}\n{}", felix_fila_cli::table(COSTS, costs(outcomes)))
}

pub(super) fn results_markdown(outcomes: &[Outcome]) -> String {
    markdown(RESULTS, 5, results(outcomes))
}

pub(super) fn costs_markdown(outcomes: &[Outcome]) -> String {
    markdown(COSTS, 2, costs(outcomes))
}

/// The first comparison of each of `outcomes`, briefly.
pub(super) fn headline_markdown<'a>(outcomes: impl Iterator<Item = &'a Outcome>) -> String {
    let line = |outcome: &Outcome| {
        let first = &outcome.comparisons[0];
        let ours = &first.systems[0];
        [
            format!("{}: {}", ours.name, first.what),
            format!("{} {}", number(ours.median), first.unit),
            first.systems.get(1).map(|peer| peer.name.clone()).unwrap_or_default(),
            ratio(first),
        ]
    };
    markdown(["Workload", "Ours", "Fastest peer", "Ratio"], 3, outcomes.map(line).collect())
}

fn results(outcomes: &[Outcome]) -> Vec<[String; 7]> {
    let spread = |series: &Series| {
        let [median, min, max] = [series.median, series.min, series.max].map(number);
        format!("{} {median} ({min}–{max})", series.name)
    };
    let mut lines = Vec::new();
    for outcome in outcomes {
        let mut name = outcome.name.clone();
        for one in &outcome.comparisons {
            let missed = if one.is_missed() { ", missed" } else { "" };
            lines.push([
                std::mem::take(&mut name),
                one.what.clone(),
                one.unit.clone(),
                spread(&one.systems[0]),
                one.systems.get(1).map(spread).unwrap_or_default(),
                ratio(one),
                one.target.map(|target| format!("{target}×{missed}")).unwrap_or_default(),
            ]);
        }
    }
    lines
}

/// Every system that was run at saturation, once.
fn costs(outcomes: &[Outcome]) -> Vec<[String; 6]> {
    let mut lines = Vec::new();
    for outcome in outcomes {
        let (mut name, mut shown) = (outcome.name.clone(), Vec::new());
        let rates = outcome.comparisons.iter().filter(|one| one.unit.ends_with("/s"));
        for (one, series) in rates.flat_map(|one| one.systems.iter().map(move |it| (one, it))) {
            if !shown.contains(&series) {
                let is_ours = *series == one.systems[0];
                let case = if is_ours { format!(": {}", one.what) } else { String::new() };
                let costs = [series.server_cpu_us, series.client_cpu_us, series.server_peak_mib];
                let [server, client, peak] = costs.map(|it| it.map(number).unwrap_or_default());
                let (row, system) = (std::mem::take(&mut name), format!("{}{case}", series.name));
                lines.push([row, system, number(series.median), server, client, peak]);
                shown.push(series);
            }
        }
    }
    lines
}

pub(super) fn ratio(comparison: &Comparison) -> String {
    comparison.ratio.map_or("no peer".into(), |ratio| format!("{ratio:.2}×"))
}

/// Three digits or so, with `k` for thousands and `M` for millions.
fn number(value: f64) -> String {
    let (value, suffix) = match value {
        1e6.. => (value / 1e6, "M"),
        1e4.. => (value / 1e3, "k"),
        _ => (value, ""),
    };
    let decimals = usize::from(value < 100.0) + usize::from(value < 10.0);
    format!("{value:.decimals$}{suffix}")
}

/// The columns from `numbers` on are aligned to the right.
fn markdown<const N: usize>(header: [&str; N], numbers: usize, lines: Vec<[String; N]>) -> String {
    let rule: String = (0..N).map(|at| if at < numbers { "---|" } else { "--:|" }).collect();
    let lines: String = lines.iter().map(|line| format!("| {} |\n", line.join(" | "))).collect();
    format!("| {} |\n|{rule}\n{lines}", header.join(" | "))
}
