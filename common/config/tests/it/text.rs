use crate::{flat, nested};

#[test]
fn an_encoding_is_never_guessed() {
    let unmarked: Vec<u8> = "wait: true".encode_utf16().flat_map(u16::to_le_bytes).collect();
    let utf32 = "\u{feff}wait: true".chars().flat_map(|c| u32::from(c).to_le_bytes()).collect();
    for file in [unmarked, utf32] {
        let error = flat(file, &[]).unwrap_err();
        assert!(error.starts_with("F holds NUL bytes") && error.ends_with("as UTF-8"), "{error}");
    }
}

#[test]
fn a_malformed_byte_is_harmless_in_a_comment_and_refused_in_a_value() {
    let config = nested(b"# caf\xe9\n[auth]\nkey = 'abc' # th\xe9", &[]).unwrap().config;
    assert_eq!(config.auth.key.unwrap().expose(), "abc");
    for file in [&b"[auth]\nkey = 'caf\xe9'"[..], b"[auth]\nkey = caf\xe9"] {
        assert_eq!(nested(file, &[]).unwrap_err(), "F:2: auth.key: holds bytes that are not UTF-8");
    }
    assert!(flat(b"url: caf\xe9", &[]).unwrap_err().starts_with("F:1: url = "));
}

#[test]
fn text_that_looks_like_another_type_is_kept_as_written() {
    for text in ["48_21", "+4821", "48_21.19e3", "0xAB_cd", "007", "1979-05-27 07:32:00z", "inf"] {
        let toml = nested(format!("[auth]\nkey = {text} # why"), &[]).unwrap().config;
        assert_eq!(toml.auth.key.unwrap().expose(), text);
        assert_eq!(flat(format!("url: {text}"), &[]).unwrap().config.url.unwrap(), text);
    }
}

#[test]
fn text_that_would_be_changed_is_refused_unless_it_is_quoted() {
    for text in ["a\u{a0}b", "a\u{200b}b", "!ab"] {
        let error = flat(format!("url: {text}"), &[]).unwrap_err();
        assert!(error.starts_with("F:1: ") && error.contains("quotes"), "{error}");
        assert_eq!(flat(format!("url: '{text}'"), &[]).unwrap().config.url.unwrap(), text);
    }
}
