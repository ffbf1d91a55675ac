use crate::{Policy, flat};

const CLEAN: &str = "bind: \"127.0.0.1:7\"\nwait: true\nqueue_depth: 1000\npolicy: block\n";

#[test]
fn files_as_people_save_them_load_like_a_clean_one() {
    let wide =
        |text: &str, bytes: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(bytes).collect();
    let marked = format!("\u{feff}{}", CLEAN.replace('\n', "\r\n"));
    let files: Vec<Vec<u8>> = vec![
        CLEAN.into(),
        marked.clone().into(),
        wide(&marked, u16::to_le_bytes),
        wide(&marked, u16::to_be_bytes),
        CLEAN.replace('\n', "\r").into(),
        CLEAN.replace(' ', "\u{a0}").into(),
        CLEAN.replace(' ', "\t").into(),
        [b"# caf\xe9\n", CLEAN.as_bytes(), b"\x1a"].concat(),
        format!("---\n{CLEAN}---\n").into(),
        format!("```yaml\n{CLEAN}```").into(),
        "bind: “localhost:7”\nwait: Yes\nqueue_depth: '1_000'\npolicy: BLOCK # why".into(),
        r#"{"bind": "127.0.0.1:7", "wait": "True", "queue_depth": 1e3, "policy": "Block"}"#.into(),
    ];
    for file in files {
        let config = flat(&file, &[]).unwrap_or_else(|error| panic!("{error}: {file:?}")).config;
        assert_eq!(
            (config.bind.to_string(), config.wait, config.queue_depth, config.policy),
            ("127.0.0.1:7".into(), true, 1000, Policy::Block)
        );
    }
}

#[test]
fn a_file_that_says_nothing_gives_the_defaults() {
    for file in ["", "\u{feff}", "# only\n\n", "---\n", "{}", "url: null\nqueue_depth:\n"] {
        let config = flat(file, &[]).unwrap().config;
        assert_eq!((config.queue_depth, config.url), (64, None), "{file:?}");
    }
}

#[test]
fn a_string_is_never_guessed_to_be_something_else() {
    for (written, read) in [("no", "no"), ("007", "007"), ("1.10", "1.10"), ("'null'", "null")] {
        assert_eq!(flat(format!("url: {written}"), &[]).unwrap().config.url.unwrap(), read);
    }
    assert_eq!(flat("queue_depth: &n 5\nurl: *n", &[]).unwrap().config.url.unwrap(), "5");
}

#[test]
fn errors_name_the_line_the_key_and_the_fix() {
    for (file, expected) in [
        ("\nqueue_dept: 1", "F:2: unknown key \"queue_dept\"; the nearest is queue_depth"),
        ("\r\n\r\nqueue_depth: 0", "F:3: queue_depth = \"0\": must be from 1 to 4096"),
        ("wait: maybe", "F:1: wait = \"maybe\": expected true or false"),
        (
            "policy: dropnow",
            "F:1: policy = \"dropnow\": expected one of block, drop_new; did you mean drop_new?",
        ),
        ("wait: true\nwait: false", "F:2: wait is already set on line 1"),
        ("wait: [true]", "F:1: wait: expected boolean, not a nested value"),
        ("url: a\nwait:true\nqueue_depth: 1", "F:2: write `wait: VALUE`, with a colon and a space"),
        ("wait = true", "F:1: write `wait: VALUE`, with a colon and a space"),
        ("\"\\e[2J\": 1", "F:1: unknown key \"\\u{1b}[2J\"; the nearest is bind"),
        ("url: [[[[[[[[[[]]]]]]]]]]", "F:1: values nest more than 8 deep"),
    ] {
        assert_eq!(flat(file, &[]).unwrap_err(), expected);
    }
    assert!(flat(b"url: caf\xe9", &[]).unwrap_err().ends_with("bytes that are not UTF-8"));
    assert!(flat("#".repeat(2 << 20), &[]).unwrap_err().ends_with("over the limit of 1 MiB"));
}
