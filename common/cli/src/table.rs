//! Listings for people to read.

use std::fmt::Display;

use comfy_table::{Table, presets};

/// Aligned columns under `header`, ending in a newline. Cells are [escaped](escape).
pub fn table(
    header: impl IntoIterator<Item: Display>,
    rows: impl IntoIterator<Item: IntoIterator<Item: Display>>,
) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(cells(header));
    table.add_rows(rows.into_iter().map(cells));
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    table.trim_fmt() + "\n"
}

fn cells(row: impl IntoIterator<Item: Display>) -> Vec<String> {
    row.into_iter().map(|cell| shorten(escape(&cell.to_string()))).collect()
}

/// One long cell would pad every row to its width. `--json` has the whole text.
fn shorten(mut cell: String) -> String {
    const MAX_CHARS: usize = 300;
    if let Some((end, _)) = cell.char_indices().nth(MAX_CHARS) {
        cell.replace_range(end.., "...");
    }
    cell
}

/// Spells out the characters that would break a line, drive a terminal or reorder its text.
pub fn escape(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
            escaped.extend(c.escape_default());
        } else {
            escaped.push(c);
        }
    }
    escaped
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_line_up_and_users_text_stays_text() {
        let shown = table(["NAME", "DEPTH"], [["日本", "1"], ["a\n\x1b", "22"]]);
        assert_eq!(shown, "NAME       DEPTH\n日本       1\na\\n\\u{1b}  22\n");
        assert_eq!(table(["A"], [["x".repeat(70_000)]]).len(), "A\n...\n".len() + 300);
    }
}
