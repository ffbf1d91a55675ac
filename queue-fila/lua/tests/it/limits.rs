//! Runaway scripts are stopped, and well-behaved ones are not.

use std::sync::Arc;
use std::time::Duration;

use fila_lua::{EnqueueHook, ErrorKind, Limits, Store};

use crate::script::*;

const BRIEF: Limits = Limits { timeout: Duration::from_millis(30), ..PATIENT };

#[test]
fn endless_work_runs_out_of_time() {
    let spin = "function() while true do end end";
    for body in [
        "while true do end",
        "repeat until false",
        "for i = 1, math.huge do end",
        "for _ in math.abs, 1 do end",
        "while true do local garbage = ('x'):rep(1000) .. math.random() end",
        &format!("while true do pcall({spin}) end"),
        &format!("pcall({spin}) return {{}}"),
        &format!("while true do xpcall({spin}, {spin}) end"),
        &format!("xpcall(error, {spin})"),
        "local function f() while true do pcall(f) end end f()",
        &format!("return setmetatable({{}}, {{ __index = {spin} }}).x"),
        &format!("table.sort({{ 1, 2 }}, {spin})"),
        "string.find(('a'):rep(40), ('a*'):rep(40) .. 'b')",
        "string.gsub(('a'):rep(60000), '.-.-.-b', '')",
        "for _ in ('('):rep(200000):gmatch('%b()') do end",
        "local a = ('x'):rep(150000) local t, b = table.create(20000, a), a .. 'y' \
         for i = 1, 20000, 2 do t[i] = b end table.sort(t)",
        "local t = setmetatable(table.create(25000, ''), { __tostring = table.concat }) \
         string.format(('%*'):rep(4000), unpack(table.create(4000, t)))",
    ] {
        let error = failure(body, BRIEF);
        assert_eq!(
            error.to_string(),
            "line 1: the script ran past its time limit of 30ms",
            "{body}"
        );
        assert_eq!(error.kind(), ErrorKind::Timeout);
    }
}

#[test]
fn a_straight_run_of_operators_is_stopped_before_its_end() {
    for run in ["n = s + s ", "n = -s ", "for i = s, 0 do end "] {
        let body = format!("local s, n = ('1'):rep(400000) {}\nreturn nil", run.repeat(3000));
        assert_error(&failure(&body, BRIEF), ErrorKind::Timeout, "line 1:");
    }
}

#[test]
fn hoarding_runs_out_of_memory() {
    for body in [
        "local t = {} while true do t[#t + 1] = {} end",
        "local t while true do t = { t } end",
        "local s = 'x' while true do s ..= s end",
        "local s = ('x'):rep(1100000)",
        "string.rep('x', 1e9)",
        "table.create(1e7)",
        "string.pack('c100000000', '')",
        "table.concat(table.create(1000, ('x'):rep(10000)))",
        "('x'):rep(100000):split('')",
        "('x'):rep(10000):gsub('.', ('y'):rep(10000))",
        "while true do pcall(string.rep, 'x', 1e7) end",
        "xpcall(string.rep, tostring, 'x', 1e7) return {}",
        "local t while true do pcall(function() t = { t, {}, {} } end) end",
        // No garbage is collected between these.
        &format!("local s = ('x'):rep(200000) local t {}", "t = s .. s ".repeat(5000)),
    ] {
        let error = failure(body, PATIENT);
        assert_error(&error, ErrorKind::Memory, "memory limit of 1000000 bytes");
    }
}

#[test]
fn a_value_from_the_store_counts_as_memory() {
    let store = Arc::new(MapStore::default());
    store.set("large", &"v".repeat(2 * PATIENT.memory));
    for call in ["fila.get('large')", "pcall(fila.get, 'large')"] {
        let source = format!("function on_enqueue() {call} end");
        let mut hook = EnqueueHook::compile(&source, PATIENT, store.clone()).unwrap();
        assert_eq!(run(&mut hook, &[]).unwrap_err().kind(), ErrorKind::Memory);
    }
}

#[test]
fn recursion_ends_before_the_stack_does() {
    on_small_stack(|| {
        let roomy = Limits { memory: 256 << 20, ..PATIENT };
        for body in [
            "local function f() return 1 + f() end f()",
            "local t = setmetatable({}, { __index = function(t, k) return t[k] end }) return t.x",
            "local t = setmetatable({}, { __tostring = function(t) return `{t}` end }) tostring(t)",
            "local t = setmetatable({}, { __concat = function(a, b) return a .. b end }) t ..= t",
            "local t = setmetatable({}, { __iter = function(t) for _ in t do end end }) \
             for _ in t do end",
            "local function f() string.gsub('a', '.', f) end f()",
            "local function f() string.find(('a'):rep(190), ('a?'):rep(190)) \
             string.gsub('a', '.', f) end f()",
            "local function f() table.sort({ 1, 2 }, f) end f()",
            "local function f() error(select(2, pcall(f)), 0) end f()",
            "local function f() error(select(2, xpcall(error, f)), 0) end f()",
        ] {
            assert_error(&failure(body, roomy), ErrorKind::Runtime, "stack overflow");
            let error = failure(body, PATIENT);
            assert!(matches!(error.kind(), ErrorKind::Runtime | ErrorKind::Memory), "{error}");
        }
    });
}

#[test]
fn a_search_that_could_not_be_interrupted_is_refused() {
    let setup = "local text, long = ('a'):rep(200000), ('a'):rep(50000) .. 'b'";
    for call in [
        "text:find(long, 1, true)",
        "text:find(long)",
        "text:split(long)",
        "text:match('[^' .. long:upper() .. ']*')",
        "text:gmatch(long)",
        "text:gsub(long, '')",
    ] {
        let error = failure(&format!("{setup} {call}"), PATIENT);
        assert_error(&error, ErrorKind::Runtime, "too long for 200000 bytes of text");
    }
}

#[test]
fn the_top_level_has_the_same_limits() {
    for (top_level, limits, kind) in [
        ("while true do end", BRIEF, ErrorKind::Timeout),
        ("local s = ('x'):rep(1e7)", PATIENT, ErrorKind::Memory),
        ("error('no')", PATIENT, ErrorKind::Runtime),
    ] {
        let error = compile(&format!("{SAMPLE}{top_level}"), limits).err().unwrap();
        assert_eq!((error.kind(), error.line()), (kind, Some(5)), "{error}");
    }
}

#[test]
fn time_off_the_processor_does_not_count() {
    struct Stalling;
    impl Store for Stalling {
        fn get(&self, _: &str) -> Option<String> {
            std::thread::sleep(3 * BRIEF.timeout);
            Some("eu".into())
        }
    }
    let mut hook = EnqueueHook::compile(SAMPLE, BRIEF, Arc::new(Stalling)).unwrap();
    assert_eq!(key(&mut hook, &[("tenant", "acme")]), "acme:eu");
}

#[test]
fn garbage_does_not_count() {
    let body = "local held = table.create(tonumber(msg.headers.slots), 0)
                for i = 1, tonumber(msg.headers.churn) do local _ = ('x'):rep(2000) .. i end
                return { fairness_key = 'ok' }";
    let mut hook = hook(body, PATIENT);
    assert_eq!(key(&mut hook, &[("slots", "40000"), ("churn", "5000")]), "ok");
    for churn in 0..60 {
        assert_eq!(key(&mut hook, &[("slots", "0"), ("churn", &churn.to_string())]), "ok");
        assert_eq!(key(&mut hook, &[("slots", "56000"), ("churn", "0")]), "ok");
    }
}

#[test]
fn collecting_in_mid_expression_loses_no_value() {
    let body = "local function spread(...) return ('x'):rep(9000) .. math.random(), ... end
                local function count(...) return select('#', ...), ... end
                for i = 1, 300 do
                    local n, _, _, list, text = count(spread(spread({ i }, `v{i}`)))
                    assert(n == 4 and list[1] == i and text == `v{i}`)
                    local doubled = text:gsub('.', function(c) return c .. select(2, spread(c)) end)
                    assert(#doubled == 2 * #text and doubled:sub(1, 2) == 'vv')
                end
                return { fairness_key = 'ok' }";
    assert_eq!(key(&mut hook(body, Limits { memory: 200_000, ..PATIENT }), &[]), "ok");
}

#[test]
fn headers_do_not_count() {
    let mut hook = compile(SAMPLE, Limits { memory: 1000, ..PATIENT }).unwrap();
    for round in 0..300 {
        let (tenant, filler) = (round.to_string(), format!("{round:x>0$}", round * 200));
        let pairs = [("tenant", &*tenant), ("filler", &*filler)];
        assert_eq!(key(&mut hook, &pairs), format!("{round}:us"));
    }
}

#[test]
fn the_largest_limits_mean_no_limit() {
    let mut hook = compile(SAMPLE, Limits { timeout: Duration::MAX, memory: usize::MAX }).unwrap();
    assert_eq!(key(&mut hook, &[("tenant", "acme")]), "acme:us");
}
