//! An example that deletes data says so on its line.

use felix_fila_harness::Command;

use crate::BINARIES;
use crate::readme::{pages, read};

/// An ack deletes its message, and `fila consume` acks.
const DELETING: [&str; 8] = [
    "fila consume ",
    "queue purge ",
    "queue delete ",
    "config delete ",
    "cache delete ",
    "cluster remove ",
    "/ack ",
    "/purge ",
];

fn is_silent(example: &str) -> bool {
    let (command, comment) = example.split_once(" # ").unwrap_or((example, ""));
    DELETING.iter().any(|words| command.contains(words)) && !comment.contains("delete")
}

/// The examples in the help of `path` and of every command under it.
fn examples(program: &str, path: &[&str]) -> Vec<String> {
    let help = Command::new(BINARIES.join(program)).args(path).args(["--help"]).run().success();
    let section = |title| {
        let lines = help.lines().skip_while(move |line| *line != title).skip(1);
        lines.take_while(|line| !line.is_empty())
    };
    let commands = section("Commands:").filter_map(|line| line.split_whitespace().next());
    let below = commands.filter(|name| *name != "help");
    let below = below.flat_map(|name| examples(program, &[path, &[name]].concat()));
    section("Examples:").map(String::from).chain(below).collect()
}

#[test]
fn in_the_help() {
    let all = [examples("fila", &[]), examples("felix", &[])].concat();
    assert!(all.iter().any(|example| example.contains("fila queue update")), "{all:#?}");
    let silent: Vec<_> = all.iter().filter(|example| is_silent(example)).collect();
    assert!(silent.is_empty(), "{silent:#?}");
}

#[test]
fn in_the_manual() {
    let mut silent = Vec::new();
    for page in pages() {
        let text = read(&page);
        let code = text.split("```").skip(1).step_by(2).flat_map(str::lines);
        silent.extend(code.filter(|line| is_silent(line)).map(|line| format!("{page:?}: {line}")));
    }
    assert!(silent.is_empty(), "{silent:#?}");
}
