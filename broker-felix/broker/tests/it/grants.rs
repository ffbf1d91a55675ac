use felix_broker::cache::Operation;
use felix_broker::subscribe::AllowedPattern;
use felix_broker::{Caller, Operations};
use felix_fila_wire::felix::control::Origin;
use felix_fila_wire::felix::error::Code;

use crate::Broker;

/// The error of each operation on the name `a`.
async fn try_all(operations: &Operations, caller: &Caller) -> [Option<Code>; 8] {
    let Operations { publish, cache, store, stats, .. } = operations;
    [
        publish.authorize(caller, "a").err(),
        AllowedPattern::new(caller, "a").err(),
        cache.authorize(caller, "a".into(), &Operation::Get).err(),
        store.get(caller, "a".into()).await.err(),
        store.list(caller, "a".into()).await.err(),
        store.set(caller, "a", "1".into()).await.err(),
        store.delete(caller, "a").await.err(),
        stats.report(caller).await.err(),
    ]
    .map(|error| error.map(|error| error.code))
}

#[tokio::test]
async fn every_operation_needs_its_grant_and_a_live_key() {
    let broker = Broker::start();
    let allowed = broker.caller(&["publish:a", "subscribe:a", "cache:a", "config:a*", "admin:*"]);
    assert_eq!(try_all(&broker.operations, &allowed).await, [None; 8]);
    let other = broker.caller(&["publish:b", "subscribe:b", "cache:b", "config:b*"]);
    assert_eq!(try_all(&broker.operations, &other).await, [Some(Code::Denied); 8]);
    assert_eq!(try_all(&broker.operations, &allowed).await, [Some(Code::Unauthenticated); 8]);
}

#[tokio::test]
async fn a_subscription_ends_with_its_grant() {
    let broker = Broker::start();
    let Operations { subscribe, stats, .. } = &broker.operations;
    let caller = broker.caller(&["subscribe:a"]);
    let pattern = AllowedPattern::new(&caller, "a").unwrap();
    let (subscription, _) = subscribe.open(&pattern, Origin::Latest, 1).unwrap();
    assert!(subscription.recheck(&caller));
    assert_eq!(stats.totals().subscriber_count, 1);

    broker.keyring.replace([]);
    assert!(!subscription.recheck(&caller));
    assert_eq!(subscription.end_reason().unwrap().code, Code::Unauthenticated);
    assert_eq!(stats.totals().subscriber_count, 0);
}
