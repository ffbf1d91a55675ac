//! The README's commands and program, and the manual's links.

use std::fs;
use std::path::{Path, PathBuf};

use felix_fila_harness::Command;

use crate::BINARIES;

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

pub(crate) fn read(path: impl AsRef<Path>) -> String {
    fs::read_to_string(root().join(path)).unwrap().replace("\r\n", "\n")
}

fn blocks(page: &str, language: &str) -> Vec<String> {
    let (page, fence) = (read(page), format!("```{language}\n"));
    page.split(&fence).skip(1).map(|rest| rest.split("```").next().unwrap().into()).collect()
}

pub(crate) fn pages() -> Vec<PathBuf> {
    fs::read_dir(root().join("docs"))
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .filter(|path| path.extension().is_some_and(|extension| extension == "md"))
        .collect()
}

#[test]
fn the_program_is_the_example_that_cargo_compiles() {
    assert!(read("sdk/examples/readme.rs").ends_with(&blocks("README.md", "rust")[0]));
}

/// Runs the page's commands that start the brokers, then `example`, and looks for `lines`. They use
/// the default ports, and leave their brokers running.
#[cfg(target_os = "linux")]
fn run_as_printed(page: &str, example: &str, lines: &[&str]) {
    if !felix_fila_harness::has_own_network() {
        return;
    }
    let mut script = vec![r#"PATH="$0:$0/examples:$PATH""#];
    let block = blocks(page, "sh").into_iter().find(|block| block.contains("fila serve")).unwrap();
    script.extend(block.lines().filter(|line| !line.starts_with("cargo install")));
    script.push(example);

    let home = tempfile::tempdir().unwrap();
    // With process ids of their own, the brokers end with the shell.
    let shell = Command::new("unshare")
        .args(["-pf", "--kill-child", "sh", "-ec", &script.join("\n")])
        .args([&*BINARIES]);
    let printed = shell.dir(home.path()).env("HOME", home.path()).run().success();
    let mut rest = printed.lines();
    for line in lines {
        assert!(rest.any(|found| found == *line), "no {line} in:\n{printed}");
    }
}

#[test]
#[cfg(target_os = "linux")]
fn the_commands_and_the_program_run_as_printed() {
    let lines = [
        "Welcome!",
        "1.08",
        "order 17 is paid",
        r#"prices.eur: b"1.08""#,
        r#"sending b"Welcome!""#,
    ];
    run_as_printed("README.md", "readme", &lines);
}

#[test]
#[cfg(target_os = "linux")]
fn an_order_reaches_the_page_and_both_queues() {
    let program = ["page", "billing", "mail"].map(|it| format!(r#"{it}: b"order 19 is paid""#));
    let lines = [["order 17 is paid"; 3], program.each_ref().map(String::as_str)].concat();
    run_as_printed("docs/topics.md", "orders", &lines);
}

#[test]
fn the_readme_lists_every_page() {
    let readme = read("README.md");
    for page in pages() {
        let link = format!("(docs/{})", page.file_name().unwrap().display());
        assert!(readme.contains(&link), "the README has no link {link}");
    }
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let anchor = |heading: &str| -> String {
        let text = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        text.chars().filter(|&c| c.is_alphanumeric() || "-_".contains(c)).collect()
    };
    let mut broken = Vec::new();
    for page in pages().into_iter().chain([root().join("README.md")]) {
        let text = read(&page);
        let prose: String = text.split("```").step_by(2).collect();
        let links = prose.split("](").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0));
        for link in links.filter(|link| !link.contains("://")) {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let has_heading = || {
                read(&target).lines().any(|line| line.starts_with('#') && anchor(line) == heading)
            };
            if !(target.exists() && (heading.is_empty() || has_heading())) {
                broken.push(format!("{}: {link}", page.display()));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}
