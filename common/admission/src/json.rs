//! Refusing JSON that would take far more memory as a tree than as text.

/// JSON with more values than its reader takes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("it has more than {0} values, which is the limit")]
pub struct TooManyValues(usize);

/// Refuses `text` if its objects and lists have more than `most` members in all. Call it before
/// parsing into a tree, where a member of a few bytes takes hundreds.
pub fn check_json(text: &[u8], most: usize) -> Result<(), TooManyValues> {
    if text.len() <= most {
        return Ok(());
    }
    let (mut bytes, mut members, mut in_string) = (text.iter(), 0, false);
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' => in_string = !in_string,
            b'\\' => _ = bytes.next(),
            b',' | b'[' | b'{' if !in_string => members += 1,
            _ => {}
        }
    }
    if members > most { Err(TooManyValues(most)) } else { Ok(()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_members_count() {
        let text = br#"{"a":"[,,\",{{,\\","b":[1,2]}"#;
        assert_eq!([check_json(text, 4).is_ok(), check_json(text, 3).is_ok()], [true, false]);
    }
}
