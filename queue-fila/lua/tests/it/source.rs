//! Scripts as people save and paste them.

use fila_lua::{ErrorKind, MAX_SOURCE_BYTES, ScriptError};

use crate::script::*;

fn refusal(source: &str) -> ScriptError {
    compile(source, PATIENT).err().expect("the script was accepted")
}

#[test]
fn every_way_of_saving_gives_the_same_results_and_lines() {
    let script = format!("{SAMPLE}assert([[a\nb]] == 'a\\nb') -- it’s fine\u{a0}here");
    for bom in ["", "\u{feff}"] {
        for first_line in ["-- a comment", "#!/usr/bin/env lua"] {
            for line_end in ["\n", "\r\n", "\r"] {
                let saved = format!("{bom}{first_line}\n{script}").replace('\n', line_end);
                let mut hook = compile(&saved, PATIENT).unwrap();
                assert_eq!(key(&mut hook, &[("tenant", "acme")]), "acme:us", "{saved:?}");
                assert_eq!(run(&mut hook, &[]).unwrap_err().line(), Some(4), "{saved:?}");
            }
        }
    }
}

#[test]
fn typography_is_kept_inside_strings() {
    let mut hook = hook("return { fairness_key = '“a\u{a0}b”' }", PATIENT);
    assert_eq!(key(&mut hook, &[]), "“a\u{a0}b”");
}

#[test]
fn a_refusal_names_its_cause() {
    let utf16: String = SAMPLE.chars().flat_map(|c| [c, '\0']).collect();
    let bytecode = mlua::chunk::Compiler::new().compile(SAMPLE).unwrap();
    for (source, text) in [
        (SAMPLE.replace("  local", "\u{a0} local"), "line 2: syntax error: found a non-breaking"),
        (SAMPLE.replace("function ", "function\u{a0}"), "line 1: syntax error: found a non-br"),
        (SAMPLE.replace("\"us\"", "“us”"), "line 2: syntax error: found a typographic quote"),
        (SAMPLE.replace("\"tenant\"", "‘tenant’"), "line 3: syntax error: found a typographic"),
        (SAMPLE.replace("\"us\"", "\"us”"), "line 2: syntax error: found a typographic quote"),
        (format!("– note\n{SAMPLE}"), "line 1: syntax error: found a typographic dash"),
        (format!("{SAMPLE}\u{200b}"), "line 5: syntax error: found an invisible character"),
        (SAMPLE.replace("end", ""), "syntax error: Expected 'end'"),
        (format!("{SAMPLE}\0error()"), "binary data"),
        (utf16, "UTF-16"),
        (String::from_utf8_lossy(&bytecode).into_owned(), "bytecode"),
        ("\x1bLuaT".into(), "bytecode"),
        (String::new(), "defines no on_enqueue"),
        ("#!/usr/bin/env lua".into(), "defines no on_enqueue"),
        (format!("local {SAMPLE}"), "without `local`"),
        ("on_enqueue = 5".into(), "on_enqueue must be a function, not 5"),
    ] {
        assert_error(&refusal(&source), ErrorKind::Syntax, text);
    }
}

#[test]
fn the_size_limit_is_the_same_for_every_line_end() {
    let largest = SAMPLE.to_owned() + &"\n".repeat(MAX_SOURCE_BYTES - SAMPLE.len());
    assert!(compile(&largest.replace('\n', "\r\n"), PATIENT).is_ok());
    assert_error(&refusal(&(largest + " ")), ErrorKind::Syntax, "65537 bytes; the limit is 65536");
}

#[test]
fn deep_nesting_does_not_overflow_the_stack() {
    on_small_stack(|| {
        for (start, open, middle, close) in [
            ("x = ", "(", "1", ")"),
            ("x = ", "{", "", "}"),
            ("x = ", "not ", "1", ""),
            ("x = ", "1 .. ", "1", ""),
            ("x = ", "1 + ", "1", ""),
            ("x = x", ".x", "", ""),
            ("x = x", "()", "", ""),
            ("x = ", "`{", "1", "}`"),
            ("", "do ", "", " end"),
            ("", "x=function()", "", "end "),
            ("if x then ", "elseif x then ", "end", ""),
            ("type T = ", "{", "T", "}"),
        ] {
            for depth in [190, 330, 490, 990, 4000] {
                let source =
                    format!("{start}{}{middle}{}", open.repeat(depth), close.repeat(depth));
                let error = refusal(&source);
                assert!(matches!(error.kind(), ErrorKind::Syntax | ErrorKind::Runtime), "{error}");
                assert!(depth < 4000 || error.to_string().contains("depth"), "{open}: {error}");
            }
        }
    });
}
