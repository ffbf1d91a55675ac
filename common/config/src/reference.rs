//! The Markdown reference of a set of keys.

use crate::{Key, Settings};

/// A Markdown table of every key of `T`: its type and range, default, variables and description.
pub fn reference<T: Settings>(prefix: &str) -> String {
    let header = "| Key | Type | Default | Variables | Description |\n|---|---|---|---|---|\n";
    T::keys().iter().fold(header.into(), |table, key| table + &row(key, prefix))
}

fn row(key: &Key, prefix: &str) -> String {
    let code = |text: &String| format!("`{text}`");
    let cells = [
        code(&key.name),
        key.range().map_or_else(|| key.kind.clone(), |range| format!("{}, {range}", key.kind)),
        if key.default.is_empty() { "none".into() } else { code(&key.default) },
        key.variables(prefix).iter().map(code).collect::<Vec<_>>().join(", "),
        key.doc.into(),
    ];
    format!("| {} |\n", cells.map(|cell| cell.replace('|', "\\|")).join(" | "))
}
