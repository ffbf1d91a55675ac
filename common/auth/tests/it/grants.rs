use felix_fila_auth::{Grant, Kind};

use crate::grant;

#[test]
fn a_grant_allows_its_own_kind_and_what_its_pattern_matches() {
    for (held, name, expected) in [
        ("consume:emails", "emails", true),
        ("consume:emails", "emails.dlq", false),
        ("consume:emails*", "emails.dlq", true),
        ("consume:*.dlq", "a.b.dlq", true),
        ("cache:user:*:name", "user:7:name", true),
        ("cache:ab*ba", "aba", false),
        ("admin:a*", "*", false),
        ("admin:*", "*", true),
        ("publish:*", "a.b.c", true),
        ("publish:a.*", "a.b", true),
        ("publish:a.*", "a.b.c", false),
        ("subscribe:a.*", "a.*", true),
        ("subscribe:a.*", "a.>", false),
        ("subscribe:a.b", "a.*", false),
        ("subscribe:a.>", "a.*.c", true),
        ("subscribe:a.>", "a", false),
        ("subscribe:a.>", "*.b", false),
        (" Subscribe : * ", ">", true),
    ] {
        let held = grant(held);
        for kind in Kind::ALL {
            assert_eq!(held.allows(kind, name), expected && kind == held.kind(), "{held} {name}");
        }
    }
}

/// Every sequence of 1 to `most` of `parts`.
fn sequences(parts: &[&str], glue: &str, most: usize) -> Vec<String> {
    let shorter = if most > 1 { sequences(parts, glue, most - 1) } else { Vec::new() };
    let longer = shorter.iter().flat_map(|a| parts.iter().map(move |b| format!("{a}{glue}{b}")));
    parts.iter().map(|part| part.to_string()).chain(longer).collect()
}

#[test]
fn one_grant_covers_another_exactly_when_it_allows_every_name_that_the_other_does() {
    for (kind, parts, glue) in
        [(Kind::Subscribe, &["a", "b", "*", ">"][..], "."), (Kind::Cache, &["a", "b", "*"], "")]
    {
        let names = sequences(&["a", "b", "c"], glue, 5);
        let patterns = sequences(parts, glue, 3).into_iter();
        let grants: Vec<Grant> =
            patterns.filter_map(|text| format!("{kind}:{text}").parse().ok()).collect();
        for (held, wanted) in grants.iter().flat_map(|a| grants.iter().map(move |b| (a, b))) {
            let within =
                names.iter().all(|name| !wanted.allows(kind, name) || held.allows(kind, name));
            assert_eq!(held.covers(wanted), within, "{held} over {wanted}");
        }
    }
}

#[test]
fn a_bad_grant_is_refused_with_its_fault() {
    for (text, fault) in [
        ("emails", "KIND:PATTERN"),
        ("consum:emails", "did you mean consume?"),
        ("consume:", "consume:* matches all"),
        ("consume:emails.>", "is for streams"),
        ("cache:a\u{1b}b", "control character"),
        ("publish:prices*", "inside a part"),
        ("publish:a.>.b", "before its last part"),
        ("publish:a..b", "empty part"),
        (&format!("cache:{}", "a".repeat(256)), "1 to 255 bytes"),
    ] {
        let error = text.parse::<Grant>().unwrap_err().to_string();
        assert!(error.contains(fault), "{text:?}: {error}");
    }
}
