//! Cleaning a configuration file that was pasted from a page.

/// Undoes what pasting from a page leaves behind: Markdown's fences and, outside quotes, invisible
/// characters.
pub(super) fn tidy(text: &str) -> String {
    let mut quote = None;
    let tidied = |c| {
        match (quote, c) {
            (_, '\n') => quote = None,
            (Some(open), _) if open == c => quote = None,
            (None, '"' | '\'') => quote = Some(c),
            (None, '\u{feff}' | '\u{200b}' | '\u{2060}') => return None,
            (None, _) if c.is_whitespace() && c != '\t' => return Some(' '),
            _ => {}
        }
        Some(c)
    };
    // Ctrl-Z is the end-of-file mark that some Windows tools still write.
    let text = text.trim_end_matches('\u{1a}');
    let lines =
        text.split_inclusive('\n').map(|line| if line.starts_with("```") { "\n" } else { line });
    lines.flat_map(str::chars).filter_map(tidied).collect()
}
