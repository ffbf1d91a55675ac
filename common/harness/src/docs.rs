//! Keeps the generated part of a page in step with the code.

use std::path::Path;

const BEGIN: &str = "<!-- generated -->\n";
const END: &str = "<!-- end generated -->";

/// Asserts that the page at `path` has `expected` between the lines `<!-- generated -->` and
/// `<!-- end generated -->`. With `UPDATE_DOCS` set, writes it there instead.
#[track_caller]
pub fn check_generated(path: impl AsRef<Path>, expected: &str) {
    let path = path.as_ref();
    let page = std::fs::read_to_string(path).unwrap_or_else(|e| panic!("{}: {e}", path.display()));
    let page = page.replace("\r\n", "\n");
    let parts = page.split_once(BEGIN).and_then(|(head, rest)| Some((head, rest.split_once(END)?)));
    let Some((head, (found, tail))) = parts else {
        panic!("{} lacks {BEGIN:?} or {END:?}", path.display());
    };
    if found.trim() != expected.trim() {
        let update = std::env::var_os("UPDATE_DOCS").is_some();
        assert!(update, "{} is stale: run this test with UPDATE_DOCS=1", path.display());
        let page = format!("{head}{BEGIN}\n{}\n\n{END}{tail}", expected.trim());
        std::fs::write(path, page).expect("the page is writable");
    }
}
