//! Keeps the published results, and writes the tables and the chart that show them.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};

use super::{Outcome, chart, tables};

/// A line of JSON for each row, as it was last measured.
const RESULTS: &str = "docs/performance.jsonl";
const CHART: &str = "docs/performance.svg";
const PAGE: &str = "docs/performance.md";
const README: &str = "README.md";
/// The rows that the README shows.
const HEADLINES: [&str; 9] = [
    "fanout-64",
    "fanout-1k",
    "fanout-1k-stock",
    "fanout-16k",
    "cache",
    "queue",
    "queue-cluster",
    "python-worker",
    "python-subscriber",
];

/// Replaces one row in the docs of the repository at `root`.
pub(crate) fn publish(root: &Path, outcome: &Outcome) -> Result<()> {
    let mut known = vec![outcome.clone()];
    for line in read(&root.join(RESULTS))?.lines() {
        known.push(serde_json::from_str(line).context(RESULTS)?);
    }
    let latest = |name| known.iter().find(|outcome| outcome.name == name).cloned();
    let all: Vec<_> = crate::rows::all().iter().filter_map(|row| latest(row.name)).collect();

    let lines: String = all.iter().map(|outcome| format!("{}\n", outcome.to_json())).collect();
    fs::write(root.join(RESULTS), lines)?;
    fs::write(root.join(CHART), chart::draw(&all))?;
    let image = "![The ratio of each row that has a target](performance.svg)";
    fill(&root.join(PAGE), "results", &format!("{image}\n\n{}", tables::results_markdown(&all)))?;
    fill(&root.join(PAGE), "costs", &tables::costs_markdown(&all))?;
    let headlines = all.iter().filter(|outcome| HEADLINES.contains(&outcome.name.as_str()));
    fill(&root.join(README), "headline", &tables::headline_markdown(headlines))
}

/// Puts `text` between a page's `<!-- bench PART -->` and the `<!-- end bench -->` after it.
fn fill(path: &Path, part: &str, text: &str) -> Result<()> {
    let (page, begin, end) = (read(path)?, format!("<!-- bench {part} -->"), "<!-- end bench -->");
    let parts =
        page.split_once(&begin).and_then(|(head, rest)| Some((head, rest.split_once(end)?)));
    let (head, (_, tail)) = parts.with_context(|| format!("{} lacks {begin}", path.display()))?;
    Ok(fs::write(path, format!("{head}{begin}\n\n{text}\n{end}{tail}"))?)
}

fn read(path: &Path) -> Result<String> {
    fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::tests::outcome;

    #[test]
    fn a_row_replaces_its_last_result_in_the_real_pages_and_leaves_the_others() {
        let (root, source) = (tempfile::tempdir().unwrap(), env!("CARGO_MANIFEST_DIR"));
        let root = root.path();
        fs::create_dir(root.join("docs")).unwrap();
        fs::write(root.join(RESULTS), "").unwrap();
        for page in [PAGE, README] {
            fs::copy(Path::new(source).join("../..").join(page), root.join(page)).unwrap();
        }
        for (name, ours) in [("queue", 777.0), ("fanout-64", 888.0), ("queue", 123.0)] {
            publish(root, &outcome(name, &[[ours; 3], [100.0; 3]])).unwrap();
        }
        for file in [PAGE, README, CHART] {
            let text = read(&root.join(file)).unwrap();
            let place = |ratio| text.find(ratio);
            assert!(place("8.88×").unwrap() < place("1.23×").unwrap(), "{text}");
            assert_eq!(place("7.77×"), None);
        }
        assert!(read(&root.join(PAGE)).unwrap().contains("| 1.23× | 5×, missed |"));
    }
}
