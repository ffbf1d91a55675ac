use std::net::SocketAddr;
use std::time::Duration;

use felix_fila_config::{Value, parse_duration, parse_size};

#[test]
fn integers_take_every_unambiguous_spelling() {
    for text in ["1000", "+1_000", "0x3E8", "0o1750", "1000.0", "1e3", "1.0e+03", "01000"] {
        assert_eq!(u32::parse(text), Ok(1000), "{text}");
    }
    for text in ["", "1,000", "1.000", "1.5", "-1", "16MiB", "4294967296", "1e99", "nan", "inf"] {
        assert!(u32::parse(text).is_err(), "{text}");
    }
}

#[test]
fn sizes_are_decimal_or_binary_as_written() {
    for (text, bytes) in
        [("1MB", 1_000_000), ("1mb", 1_000_000), ("1 MiB", 1 << 20), ("1.5kib", 1536)]
    {
        assert_eq!(parse_size(text), Ok(bytes), "{text}");
    }
    for text in ["", "1024", "-1MB", "1,5MB", "1 parsec", "99999999999TB"] {
        assert!(parse_size(text).is_err(), "{text}");
    }
}

#[test]
fn durations_need_a_unit_and_fit_any_clock() {
    for (text, millis) in
        [("30 s", 30_000), ("10MS", 10), ("5M", 300_000), ("2000µs", 2), ("0s", 0)]
    {
        assert_eq!(parse_duration(text), Ok(Duration::from_millis(millis)), "{text}");
    }
    for text in ["", "0", "30", "-1s", "soon", "1000y", "99999999999999999999s"] {
        assert!(parse_duration(text).is_err(), "{text}");
    }
}

#[test]
fn addresses_may_name_a_host() {
    for (text, address) in
        [("localhost:1", "127.0.0.1:1"), (":1", "0.0.0.0:1"), ("[::]:1", "[::]:1")]
    {
        assert_eq!(SocketAddr::parse(text).unwrap().to_string(), address);
    }
    for text in ["", "5000", "localhost", "::1:5000", "127.1:1", "a:65536", "http://a:1"] {
        assert!(SocketAddr::parse(text).is_err(), "{text}");
    }
}

#[test]
fn a_list_in_a_variable_may_be_spelled_as_in_a_file() {
    let parse = |text| <Vec<String> as felix_fila_config::Value>::parse(text).unwrap();
    for text in ["a, b", r#"["a", "b"]"#, "[ 'a','b', ]"] {
        assert_eq!(parse(text), ["a", "b"], "{text}");
    }
    assert!(parse("[]").is_empty());
    assert_eq!(parse("[::1],[::2]"), ["[::1]", "[::2]"]);
}
