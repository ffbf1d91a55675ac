//! The scripts in the user's guide do what it says.

use std::sync::Arc;
use std::time::Duration;

use fila_lua::{EnqueueHook, FailureHook, FailureInput, Reason, Verdict};

use crate::script::*;

fn script_defining(hook: &str) -> &'static str {
    let guide = include_str!("../../../../docs/fila-lua.md");
    let mut scripts = guide.split("```lua\n").skip(1).filter_map(|rest| rest.split("```").next());
    scripts.find(|script| script.contains(hook)).unwrap()
}

#[test]
fn the_enqueue_example_weighs_tenants_by_plan() {
    let store = Arc::new(MapStore::default());
    store.set("plan.acme", "gold");
    let mut hook = EnqueueHook::compile(script_defining("on_enqueue"), PATIENT, store).unwrap();

    let acme = run(&mut hook, &[("tenant", "acme"), ("to", "ann@Example.com")]).unwrap();
    assert_eq!((acme.fairness_key.as_deref(), acme.weight), (Some("acme"), Some(5)));
    assert_eq!(acme.attributes, headers(&[("domain", "example.com")]));
    assert_eq!(run(&mut hook, &[("tenant", "other")]).unwrap().weight, Some(1));
    let refusal = run(&mut hook, &[]).unwrap_err();
    assert_eq!(refusal.to_string(), "line 3: the tenant header is required");
}

#[test]
fn the_failure_example_gives_up_on_permanent_errors() {
    let store = Arc::new(MapStore::default());
    let mut hook = FailureHook::compile(script_defining("on_failure"), PATIENT, store).unwrap();
    let mut decide = |attempts, error| {
        let (headers, reason) = (&headers(&[]), Reason::Nack);
        hook.run(FailureInput { id: "m1", queue: "emails", headers, attempts, reason, error })
    };
    assert_eq!(decide(1, Some("550 no such user")), Ok(Some(Verdict::DeadLetter)));
    assert_eq!(decide(10, None), Ok(Some(Verdict::DeadLetter)));
    assert_eq!(decide(3, None), Ok(Some(Verdict::Retry { delay: Some(Duration::from_secs(8)) })));
}
