//! The cache, through the SDK.

use std::time::Duration;

use felix_fila::felix::CacheError;
use futures_util::future::try_join_all;

use crate::support::*;

#[tokio::test(flavor = "multi_thread")]
async fn pipelined_requests_each_get_their_own_answer() {
    let broker = start("");
    let cache = connect(&broker).await.cache();
    let keys: Vec<_> = (0..500).map(|number| format!("key {number}")).collect();
    try_join_all(keys.iter().map(|key| cache.put(key, key.repeat(3)).into_future())).await.unwrap();
    let values = try_join_all(keys.iter().map(|key| cache.get(key))).await.unwrap();
    assert!(keys.iter().zip(values).all(|(key, value)| value.unwrap() == key.repeat(3)));

    cache.put(b"\xff", "").await.unwrap();
    assert_eq!(cache.get(b"\xff").await.unwrap(), Some("".into()));
    assert_eq!((cache.delete(b"\xff").await, cache.delete(b"\xff").await), (Ok(true), Ok(false)));
    assert_eq!(cache.get(b"\xff").await.unwrap(), None);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_value_expires_after_its_ttl() {
    let broker = start("");
    let cache = connect(&broker).await.cache();
    cache.put("long", "v").ttl(Duration::MAX).await.unwrap();
    cache.put("short", "v").ttl(Duration::from_nanos(1)).await.unwrap();
    until(async || cache.get("short").await.unwrap().is_none()).await;
    assert!(cache.get("long").await.unwrap().is_some());
}

#[tokio::test(flavor = "multi_thread")]
async fn the_cap_evicts_the_coldest_and_refuses_what_cannot_fit() {
    let broker = start("cache_max_bytes: 35000\nmax_frame_bytes: 50000");
    let client = connect(&broker).await;
    let cache = client.cache();
    for key in ["a", "b", "c", "a", "d"] {
        cache.put(key, vec![0; 10_000]).await.unwrap();
    }
    for (put, words) in [
        (cache.put("e", vec![0; 40_000]), "cache_max_bytes"),
        (cache.put("e", vec![0; 60_000]), "max_frame_bytes"),
        (cache.put("", "v"), "key is empty"),
        (cache.put([0; 5000], "v"), "4096"),
        (cache.put("e", "v").ttl(Duration::ZERO), "ttl of zero"),
    ] {
        let Err(CacheError::Refused(why)) = put.await else { panic!("{words} let it through") };
        assert!(why.to_string().contains(words), "{why}");
    }
    let held = try_join_all(["a", "b", "c", "d"].map(|key| cache.get(key))).await.unwrap();
    assert_eq!(held.iter().map(Option::is_some).collect::<Vec<_>>(), [true, false, true, true]);
    let stats = client.admin().stats().await.unwrap().cache;
    assert_eq!((stats.entries, stats.evicted, stats.hits, stats.misses), (3, 1, 3, 1));
}
