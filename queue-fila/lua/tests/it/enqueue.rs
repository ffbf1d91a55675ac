//! What `on_enqueue` sees and may return.

use std::sync::Arc;

use fila_lua::{EnqueueHook, EnqueueOutput, ErrorKind};

use crate::script::*;

#[test]
fn the_sample_sees_each_change_of_the_store() {
    let store = Arc::new(MapStore::default());
    let mut hook = EnqueueHook::compile(SAMPLE, PATIENT, store.clone()).unwrap();
    assert_eq!(key(&mut hook, &[("tenant", "acme")]), "acme:us");
    store.set("routing.default_region", "eu");
    assert_eq!(key(&mut hook, &[("tenant", "acme")]), "acme:eu");
}

#[test]
fn a_hook_moves_between_threads() {
    let mut hook = compile(SAMPLE, PATIENT).unwrap();
    assert_eq!(key(&mut hook, &[("tenant", "a")]), "a:us");
    on_small_stack(move || assert_eq!(key(&mut hook, &[("tenant", "b")]), "b:us"));
}

#[test]
fn every_field_goes_in_and_comes_out() {
    let body = "return { fairness_key = msg.queue, weight = msg.payload_size, \
                attributes = msg.headers }";
    let output = run(&mut hook(body, PATIENT), &[("z", "1"), ("é", "\0"), ("z", "2")]).unwrap();
    let attributes = headers(&[("z", "2"), ("é", "\0")]);
    assert_eq!(
        output,
        EnqueueOutput {
            fairness_key: Some("emails".into()),
            weight: Some(12),
            cost: None,
            attributes
        }
    );
}

#[test]
fn an_empty_result_changes_nothing() {
    for body in ["", "return nil", "return {}", "return { attributes = {} }"] {
        assert_eq!(run(&mut hook(body, PATIENT), &[]), Ok(EnqueueOutput::default()), "{body}");
    }
}

#[test]
fn headers_can_be_iterated_in_every_way() {
    for iterator in ["pairs(msg.headers)", "msg.headers", "next, msg.headers"] {
        let body = format!(
            "local seen = {{}}
             for name, value in {iterator} do table.insert(seen, name .. '=' .. value) end
             table.sort(seen)
             return {{ fairness_key = table.concat(seen, ',') }}"
        );
        assert_eq!(key(&mut hook(&body, PATIENT), &[("b", "2"), ("a", "1")]), "a=1,b=2");
    }
}

#[test]
fn results_at_their_limits_are_accepted() {
    let body = "local all = {} for i = 1, 128 do all['a' .. i] = 'v' end
                return { fairness_key = ('k'):rep(256), weight = 1000, attributes = all }";
    let output = run(&mut hook(body, PATIENT), &[]).unwrap();
    assert_eq!(output.fairness_key, Some("k".repeat(256)));
    assert_eq!((output.weight, output.attributes.iter().count()), (Some(1000), 128));
}

#[test]
fn nonsense_is_refused_by_name() {
    let hostile = "{ __index = function() while true do end end, \
                   __tostring = function() while true do end end }";
    let many = |count: u32, size: u32| {
        format!(
            "(function() local t, v = {{}}, ('v'):rep({size}) \
             for i = 1, {count} do t['a' .. i] = v end return {{ attributes = t }} end)()"
        )
    };
    for (result, text) in [
        ("'acme'", "must return a table or nil, not \"acme\""),
        ("false", "not false"),
        ("pairs", "not a function"),
        ("nil, 'no tenant'", "more than one value"),
        ("{ fairnes_key = 'a' }", "unknown field \"fairnes_key\"; the fields are fairness_key"),
        ("table.create(20000, 1)", "unknown field \"1\""),
        ("{ fairness_key = 7 }", "fairness_key must be a string, not 7"),
        ("{ fairness_key = '' }", "fairness_key is empty"),
        ("{ fairness_key = ('k'):rep(257) }", "257 bytes; the limit is 256"),
        ("{ fairness_key = '\\xff' }", "must be UTF-8"),
        ("{ weight = 0 }", "from 1 to 1000, not 0"),
        ("{ weight = 1001 }", "not 1001"),
        ("{ weight = 65537 }", "not 65537"),
        ("{ weight = 1.5 }", "not 1.5"),
        ("{ weight = 0/0 }", "not NaN"),
        ("{ weight = math.huge }", "not inf"),
        ("{ weight = '5' }", "not \"5\""),
        ("{ attributes = 'a' }", "attributes must be a table"),
        ("{ attributes = { 'a' } }", "an attribute's name must be a string, not 1"),
        ("{ attributes = { [''] = 'a' } }", "name is empty"),
        ("{ attributes = { a = {} } }", "attribute \"a\" must be a string, not a table"),
        (&many(129, 1), "limited to 128 entries"),
        (&many(2, 40_000), "65536 bytes in all"),
        (&format!("setmetatable({{}}, {hostile})"), "must not have a metatable"),
        (&format!("{{ attributes = setmetatable({{}}, {hostile}) }}"), "must not have a metatable"),
        (&format!("{{ fairness_key = setmetatable({{}}, {hostile}) }}"), "not a table"),
    ] {
        assert_error(&failure(&format!("return {result}"), PATIENT), ErrorKind::BadResult, text);
    }
}
