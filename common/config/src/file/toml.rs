//! Reads TOML, keeping each value's text and line.

use std::collections::HashSet;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::{Entry, Node, SyntaxError};

pub(super) fn parse(text: &str) -> Result<Node, SyntaxError> {
    let text = quote_bare_values(text);
    let lines = Lines::of(&text);
    match DeTable::parse(&text) {
        Ok(root) => Ok(table(root.get_ref(), &text, &lines)),
        Err(error) => {
            let line = lines.at(error.span().map_or(0, |span| span.start));
            let key = text.lines().nth(line - 1).and_then(key_of);
            let about = key.map_or(String::new(), |key| format!("{key}: "));
            Err((line, format!("{about}bad TOML: {}", error.message())))
        }
    }
}

/// TOML refuses `enabled = True` and `timeout = 30s`, though each can mean only one thing. Quotes
/// such a value on each line that the parser faults, and leaves it to the key's type.
fn quote_bare_values(text: &str) -> String {
    let lines = Lines::of(text);
    let errors = DeTable::parse_recoverable(text).1;
    let faulty: HashSet<_> =
        errors.iter().filter_map(|error| Some(lines.at(error.span()?.start))).collect();
    let repair = |(line, number): (&str, usize)| {
        faulty.contains(&number).then(|| quote_bare_value(line)).flatten().unwrap_or(line.into())
    };
    text.split('\n').zip(1..).map(repair).collect::<Vec<_>>().join("\n")
}

fn quote_bare_value(line: &str) -> Option<String> {
    let key = key_of(line)?;
    let rest = line.split_once('=')?.1;
    let (value, comment) = rest.split_at(rest.find('#').unwrap_or(rest.len()));
    // In `key = a#b`, nothing says whether the `#` belongs to the value.
    let cut_short = !comment.is_empty() && !value.ends_with([' ', '\t']);
    let value = value.trim();
    let value =
        value.strip_prefix(['“', '‘']).and_then(|v| v.strip_suffix(['”', '’'])).or_else(|| {
            // These mean "no value" in other languages, and a path or a secret here.
            let null = ["", "null", "nil", "none"].contains(&value.to_lowercase().as_str());
            (!null && !value.contains(['[', '{', '=', ';', '“', '”'])).then_some(value)
        })?;
    (!cut_short && !value.contains(['"', '\''])).then(|| format!("{key} = '{value}'"))
}

/// The key of a `key = value` line.
fn key_of(line: &str) -> Option<&str> {
    let key = line.split_once('=')?.0.trim();
    let in_key = |c: char| c.is_ascii_alphanumeric() || "_-.".contains(c);
    (!key.is_empty() && key.chars().all(in_key)).then_some(key)
}

fn table(table: &DeTable<'_>, source: &str, lines: &Lines) -> Node {
    let mut entries: Vec<_> = (table.iter())
        .map(|(key, value)| Entry {
            name: key.get_ref().to_string(),
            line: lines.at(key.span().start),
            node: node(value, source, lines),
        })
        .collect();
    entries.sort_by_key(|entry| entry.line);
    Node::Table(entries)
}

/// The parser bounds the depth.
fn node(value: &Spanned<DeValue<'_>>, source: &str, lines: &Lines) -> Node {
    match value.get_ref() {
        DeValue::String(text) => Node::Text(text.to_string()),
        // As written: for a text key, `1_000` is not `1000`.
        DeValue::Integer(_) | DeValue::Float(_) | DeValue::Boolean(_) | DeValue::Datetime(_) => {
            Node::Text(source[value.span()].into())
        }
        DeValue::Array(items) => {
            Node::List(items.iter().map(|item| node(item, source, lines)).collect())
        }
        DeValue::Table(inner) => table(inner, source, lines),
    }
}

/// The offset of each line end.
struct Lines(Vec<usize>);

impl Lines {
    fn of(text: &str) -> Self {
        Self(text.match_indices('\n').map(|(offset, _)| offset).collect())
    }

    fn at(&self, offset: usize) -> usize {
        self.0.partition_point(|&end| end < offset) + 1
    }
}
