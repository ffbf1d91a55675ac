//! Builds and calls hooks for the other tests.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use felix_fila_wire::headers::Headers;
use fila_lua::{EnqueueHook, EnqueueInput, EnqueueOutput, ErrorKind, Limits, ScriptError, Store};

pub(crate) const SAMPLE: &str = r#"function on_enqueue(msg)
  local region = fila.get("routing.default_region") or "us"
  return { fairness_key = msg.headers["tenant"] .. ":" .. region }
end
"#;

/// The default memory limit, and more time than any script that ends needs in a debug build.
pub(crate) const PATIENT: Limits = Limits { timeout: Duration::from_secs(60), memory: 1_000_000 };

#[derive(Default)]
pub(crate) struct MapStore(Mutex<HashMap<String, String>>);

impl MapStore {
    pub(crate) fn set(&self, key: &str, value: &str) {
        self.0.lock().unwrap().insert(key.into(), value.into());
    }
}

impl Store for MapStore {
    fn get(&self, key: &str) -> Option<String> {
        self.0.lock().unwrap().get(key).cloned()
    }
}

pub(crate) fn compile(source: &str, limits: Limits) -> Result<EnqueueHook, ScriptError> {
    EnqueueHook::compile(source, limits, Arc::new(MapStore::default()))
}

/// A hook whose function has `body`, starting on line 1.
pub(crate) fn hook(body: &str, limits: Limits) -> EnqueueHook {
    compile(&format!("function on_enqueue(msg) {body}\nend"), limits).unwrap()
}

pub(crate) fn headers(pairs: &[(&str, &str)]) -> Headers {
    Headers::from_pairs(pairs.iter().copied()).unwrap()
}

pub(crate) fn run(
    hook: &mut EnqueueHook,
    pairs: &[(&str, &str)],
) -> Result<EnqueueOutput, ScriptError> {
    hook.run(EnqueueInput { queue: "emails", headers: &headers(pairs), payload_size: 12 })
}

#[track_caller]
pub(crate) fn key(hook: &mut EnqueueHook, pairs: &[(&str, &str)]) -> String {
    run(hook, pairs).unwrap().fairness_key.unwrap()
}

/// The error that `body` ends with. It must come twice, and leave the hook in working order.
#[track_caller]
pub(crate) fn failure(body: &str, limits: Limits) -> ScriptError {
    let guarded = format!("if msg.headers.ok then return {{ fairness_key = 'ok' }} end; {body}");
    let mut hook = hook(&guarded, limits);
    let first = run(&mut hook, &[]).expect_err(body);
    assert_eq!(key(&mut hook, &[("ok", "")]), "ok", "{body}");
    assert_eq!(run(&mut hook, &[]).expect_err(body).kind(), first.kind(), "{body}");
    assert_eq!(key(&mut hook, &[("ok", "")]), "ok", "{body}");
    first
}

#[track_caller]
pub(crate) fn assert_error(error: &ScriptError, kind: ErrorKind, text: &str) {
    assert!(error.kind() == kind && error.to_string().contains(text), "{error:?} lacks {text:?}");
}

/// Runs `test` on a thread with the stack that the server's threads have.
pub(crate) fn on_small_stack(test: impl FnOnce() + Send + 'static) {
    std::thread::Builder::new().stack_size(2 << 20).spawn(test).unwrap().join().unwrap();
}
