//! What a script can reach, and that nothing of one call reaches the next.

use std::collections::HashSet;

use fila_lua::ErrorKind;

use crate::script::*;

#[test]
fn nothing_outside_the_library_is_there() {
    let names = "os io debug require package load loadstring loadfile dofile getfenv setfenv \
                 print collectgarbage gcinfo newproxy coroutine buffer _G string.dump \
                 table.move table.foreach table.foreachi";
    for name in names.split(' ') {
        let mut hook = hook(&format!("return {{ fairness_key = type({name}) }}"), PATIENT);
        assert_eq!(key(&mut hook, &[]), "nil", "{name}");
        let error = failure(&format!("{name}()"), PATIENT);
        assert_error(&error, ErrorKind::Runtime, &format!("`{name}` is not available"));
    }
}

#[test]
fn guarded_functions_work_as_in_lua() {
    for (expression, expected) in [
        ("('a.b'):find('.', 1, true)", "2"),
        ("('a1b2'):match('%d', 3)", "2"),
        ("('aaa'):gsub('a', 'b', 2)", "bba"),
        ("('k=v'):gmatch('=(.)')()", "v"),
        ("('a,b'):split()[2]", "b"),
        ("string.find(123, 3)", "3"),
        ("select('#', unpack({ 1, 2, 3 }))", "3"),
        (
            "(function(t) table.sort(t, function(a, b) return a > b end) return t[1] end)({1, 3})",
            "3",
        ),
        ("utf8.len('é') + math.floor(1.5)", "2"),
    ] {
        let body = format!("return {{ fairness_key = tostring(({expression})) }}");
        assert_eq!(key(&mut hook(&body, PATIENT), &[]), expected, "{expression}");
    }
}

#[test]
fn every_call_starts_afresh() {
    let script = "
        local calls, seen = 0, {}
        local TIERS = { gold = 'g' }
        local function count() calls += 1 return calls end
        function helper() return TIERS.gold end
        function on_enqueue(msg)
            total = (total or 0) + 1
            table.insert(seen, true)
            local key = `{count()} {total} {#seen} {helper()} {msg.note} {msg.headers.note} {type(math)}`
            TIERS.gold, helper, on_enqueue, math = 'changed', nil, nil, 1
            msg.note, msg.headers.note = 'left', 'left'
            setmetatable(msg.headers, { __index = error })
            table.freeze(msg)
            assert(not msg.queue:find('x') and not rawget(msg.headers, 'fail'))
            return { fairness_key = key }
        end";
    for pragma in ["", "--!optimize 2\n"] {
        let mut hook = compile(&format!("{pragma}{script}"), PATIENT).unwrap();
        for _ in 0..3 {
            assert_eq!(key(&mut hook, &[]), "1 1 1 g nil nil table");
            assert_eq!(run(&mut hook, &[("fail", "")]).unwrap_err().kind(), ErrorKind::Runtime);
        }
    }
}

/// A cached closure would keep the locals of the call that first made it alive for good.
#[test]
fn closures_are_never_cached() {
    let script = "--!optimize 1
        local function make() return function() end end
        function on_enqueue() return { fairness_key = tostring(make() == make()) } end";
    assert_eq!(key(&mut compile(script, PATIENT).unwrap(), &[]), "false");
}

#[test]
fn the_library_cannot_be_changed() {
    for statement in [
        "string.upper = nil",
        "table.note = 1",
        "math.pi = 3",
        "utf8.char = nil",
        "fila.get = nil",
        "rawset(string, 'note', 1)",
        "table.clear(math)",
        "table.insert(fila, 1)",
        "setmetatable(table, {})",
        "getmetatable('').__index = {}",
        "getmetatable('').__index.note = 1",
    ] {
        assert_error(&failure(statement, PATIENT), ErrorKind::Runtime, "readonly");
    }
}

#[test]
fn a_seed_lasts_for_one_call() {
    let body = "if msg.headers.seed then math.randomseed(7) end
                return { fairness_key = `{math.random()} {math.random()}` }";
    let mut hook = hook(body, PATIENT);
    let (mut seeded, mut unseeded) = (HashSet::new(), HashSet::new());
    for _ in 0..5 {
        seeded.insert(key(&mut hook, &[("seed", "")]));
        unseeded.insert(key(&mut hook, &[]));
    }
    assert_eq!(seeded.len(), 1);
    assert!(unseeded.len() > 1 && unseeded.is_disjoint(&seeded));
}
