//! Reads YAML from the parser's events, which keep each scalar's text and line.

use std::collections::HashMap;

use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle, ScanError, Span};

use super::{Entry, Node, SyntaxError};

/// A section, a key's table and its values are the most that any key needs.
const MAX_DEPTH: usize = 8;
/// Bounds what aliases can multiply a small file into.
const MAX_ALIASED_BYTES: usize = 1 << 20;

pub(super) fn parse(text: &str) -> Result<Node, SyntaxError> {
    let events = Parser::new_from_str(text);
    let mut reader = Reader { events, anchors: HashMap::new(), aliased_bytes: 0 };
    let mut all = Vec::new();
    let mut documents = || {
        // A stray `---` starts another document; its keys count like the others.
        while let Some((line, node)) = reader.node(0)? {
            match node {
                Node::Null => {}
                Node::Table(entries) => all.extend(entries),
                _ => return Err((line, "expected `key: value` lines".into())),
            }
        }
        Ok(())
    };
    documents().map_err(|error| explain(text, error))?;
    Ok(Node::Table(all))
}

/// The parser notices `key:value` and `key = value` late, and in its own terms.
fn explain(text: &str, (line, why): SyntaxError) -> SyntaxError {
    let slip = text.lines().take(line).zip(1..).find_map(|(text, line)| {
        let text = text.trim();
        let rest = text.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || c == '_');
        let key = &text[..text.len() - rest.len()];
        let unspaced = rest.strip_prefix(':').is_some_and(|v| v.starts_with(|c| c > ' '));
        (!key.is_empty() && (unspaced || rest.trim_start().starts_with('=')))
            .then(|| (line, format!("write `{key}: VALUE`, with a colon and a space")))
    });
    slip.unwrap_or((line, why))
}

struct Reader<I> {
    events: I,
    anchors: HashMap<usize, String>,
    aliased_bytes: usize,
}

impl<'a, I: Iterator<Item = Result<(Event<'a>, Span), ScanError>>> Reader<I> {
    /// The next value and its line, or `None` where its list, table or file ends.
    fn node(&mut self, depth: usize) -> Result<Option<(usize, Node)>, SyntaxError> {
        while let Some(event) = self.events.next() {
            let (event, span) = event
                .map_err(|error| (error.marker().line(), format!("bad YAML: {}", error.info())))?;
            let line = span.start.line();
            if depth > MAX_DEPTH {
                return Err((line, format!("values nest more than {MAX_DEPTH} deep")));
            }
            let node = match event {
                // YAML reads `key: !text` as a tag on an empty value, which would lose the text.
                Event::Scalar { value, tag: Some(_), .. } if value.is_empty() || value == "~" => {
                    return Err((line, "a value that starts with `!` needs quotes".into()));
                }
                Event::Scalar { value, style, anchor_id, .. } => {
                    let plain = matches!(style, ScalarStyle::Plain { .. });
                    if plain && matches!(&*value, "" | "~" | "null" | "Null" | "NULL") {
                        Node::Null
                    } else {
                        self.anchors.insert(anchor_id, value.to_string());
                        Node::Text(value.into())
                    }
                }
                Event::Alias { anchor_id, .. } => {
                    self.alias(anchor_id).map_err(|why| (line, why))?
                }
                Event::SequenceStart { .. } => self.list(depth + 1)?,
                Event::MappingStart { .. } => self.table(depth + 1)?,
                Event::SequenceEnd { .. } | Event::MappingEnd { .. } => break,
                _ => continue,
            };
            return Ok(Some((line, node)));
        }
        Ok(None)
    }

    fn alias(&mut self, anchor: usize) -> Result<Node, String> {
        let text = self.anchors.get(&anchor).ok_or("an alias must stand for a single value")?;
        self.aliased_bytes += text.len();
        if self.aliased_bytes > MAX_ALIASED_BYTES {
            return Err("aliases expand to more than 1 MiB".into());
        }
        Ok(Node::Text(text.clone()))
    }

    fn list(&mut self, depth: usize) -> Result<Node, SyntaxError> {
        let mut items = Vec::new();
        while let Some((_, item)) = self.node(depth)? {
            items.push(item);
        }
        Ok(Node::List(items))
    }

    fn table(&mut self, depth: usize) -> Result<Node, SyntaxError> {
        let mut entries = Vec::new();
        while let Some((line, key)) = self.node(depth)? {
            let (Node::Text(name), Some((_, node))) = (key, self.node(depth)?) else {
                return Err((line, "expected a key before the colon".into()));
            };
            entries.push(Entry { name, line, node });
        }
        Ok(Node::Table(entries))
    }
}
