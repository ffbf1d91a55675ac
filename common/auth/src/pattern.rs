//! The two pattern languages of grants. In both, `subject` may be a pattern itself, and then the
//! answer is whether everything that it matches is matched.

/// `*` stands for any run of bytes, none included.
pub(crate) fn glob(pattern: &str, subject: &[u8]) -> bool {
    if pattern == "*" {
        return true;
    }
    let mut pieces = pattern.split('*').map(str::as_bytes);
    let Some(mut rest) = subject.strip_prefix(pieces.next().unwrap_or_default()) else {
        return false;
    };
    let Some(last) = pieces.next_back() else { return rest.is_empty() };
    for piece in pieces.filter(|piece| !piece.is_empty()) {
        match rest.windows(piece.len()).position(|window| window == piece) {
            Some(at) => rest = &rest[at + piece.len()..],
            None => return false,
        }
    }
    rest.ends_with(last)
}

/// As in a subscription: `*` stands for one dot-separated part, and a final `>` for the rest.
pub(crate) fn stream(pattern: &str, subject: &[u8]) -> bool {
    let mut parts = subject.split(|&byte| byte == b'.');
    for wanted in pattern.split('.') {
        match (wanted, parts.next()) {
            (">", Some(_)) => return true,
            ("*", Some(part)) if part != b">" => {}
            (_, Some(part)) if wanted.as_bytes() == part => {}
            _ => return false,
        }
    }
    parts.next().is_none()
}

/// What keeps `pattern` from being a stream pattern.
pub(crate) fn stream_fault(pattern: &str) -> Option<&'static str> {
    let last = pattern.matches('.').count();
    pattern.split('.').enumerate().find_map(|(at, part)| match part {
        "" => Some("has an empty part"),
        ">" if at < last => Some("has `>` before its last part"),
        "*" | ">" => None,
        _ if part.contains(['*', '>']) => Some("has a wildcard inside a part"),
        _ if part.contains(char::is_whitespace) => Some("has a space"),
        _ => None,
    })
}
