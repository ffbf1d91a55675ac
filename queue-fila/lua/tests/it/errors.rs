//! How a script's errors read.

use fila_lua::ErrorKind;

use crate::script::*;

#[test]
fn an_error_names_the_line_of_the_script() {
    let missing_tenant = run(&mut compile(SAMPLE, PATIENT).unwrap(), &[]).unwrap_err();
    assert_eq!(missing_tenant.to_string(), "line 3: attempt to concatenate nil with string");

    for (statement, message) in [
        ("error('no tenant')", "no tenant"),
        ("error('no tenant', 0)", "no tenant"),
        ("error('no tenant', 2)", "no tenant"),
        ("assert(msg.headers.tenant, 'no tenant')", "no tenant"),
        ("error()", "the script raised nil as its error"),
        (
            "error(setmetatable({}, { __tostring = error }))",
            "the script raised a table as its error",
        ),
        ("fila.get(nil)", "fila.get takes a string key, not nil"),
        ("string.find(nil, 'a')", "invalid argument #1 to 'find' (string expected, got nil)"),
        ("table.sort({ {}, {} })", "attempt to compare table < table"),
        ("os.time()", "attempt to index nil with 'time' (`os` is not available to scripts)"),
        ("print(1)", "attempt to call a nil value (`print` is not available to scripts)"),
    ] {
        let error = failure(&format!("\n\n{statement}"), PATIENT);
        assert_eq!((error.kind(), error.line()), (ErrorKind::Runtime, Some(3)), "{error}");
        assert_eq!(error.to_string(), format!("line 3: {message}"));
    }
}

#[test]
fn an_error_is_one_bounded_line() {
    let error = failure(r"error('a\nb\27[2J\u{2028}\xff' .. ('é'):rep(100000))", PATIENT);
    let text = error.to_string();
    assert!(text.starts_with("line 1: a\\nb\\u{1b}[2J\\u{2028}\u{fffd}éé"), "{text}");
    assert!(text.ends_with("é...") && text.len() < 450, "{text}");
}

#[test]
fn a_script_can_catch_its_own_errors() {
    for (expression, expected) in [
        ("select(2, pcall(error, 'boom'))", "boom"),
        ("select(2, pcall(error, { code = 'table' })).code", "table"),
        ("select(2, pcall(fila.get, {}))", "fila.get takes a string key, not a table"),
        ("select(4, pcall(function(...) return ... end, 1, nil, 'third'))", "third"),
        ("select(2, xpcall(error, string.upper, 'boom'))", "BOOM"),
        ("select(2, xpcall(string.rep, error, 'a', 2))", "aa"),
    ] {
        let mut hook = hook(&format!("return {{ fairness_key = {expression} }}"), PATIENT);
        assert_eq!(key(&mut hook, &[]), expected);
    }
}
