use std::collections::BTreeSet;
use std::time::Duration;

use felix_core::{Adoption, Lease, Share, Unserved};
use felix_fila_wire::felix::cluster::ViewId;
use felix_fila_wire::felix::peer::Peer;

fn at(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

fn view(version: u64) -> ViewId {
    ViewId { cluster: "c".into(), version }
}

/// Each letter is a broker's id.
fn ids(letters: &str) -> BTreeSet<String> {
    letters.chars().map(String::from).collect()
}

fn adoption(version: u64, members: &str, contenders: Option<&str>) -> Adoption {
    let (members, contenders) = (ids(members), contenders.map(ids));
    Adoption { view: view(version), members, contenders, expired: Vec::new() }
}

/// Broker `a`, which serves view 1 of `a`, `b` and `c` until 10 s.
fn serving() -> Lease {
    let mut lease = Lease::new("a".into(), at(10));
    lease.adopt(adoption(1, "abc", None), at(0));
    lease.applied();
    lease.renew(&view(1), at(0));
    lease.settle(&view(1), at(0));
    lease
}

/// A name that is `owner`'s among all three, and `a`'s without it.
fn name_of(owner: &str) -> Vec<u8> {
    let rest = Vec::from_iter(["a", "b", "c"].into_iter().filter(|&id| id == "a" || id != owner));
    let (before, after) = (Share::new(&["a", "b", "c"], owner), Share::new(&rest, "a"));
    let mut names = (0..).map(|n: u32| n.to_string().into_bytes());
    names.find(|name| before.covers(name) && after.covers(name)).unwrap()
}

#[test]
fn a_lease_runs_from_when_it_was_asked_for_and_only_on_its_view() {
    let mut lease = serving();
    lease.renew(&view(1), at(5));
    lease.renew(&view(1), at(3));
    lease.renew(&view(2), at(9));
    assert_eq!(lease.check(None, at(14)), Ok(()));
    assert_eq!(lease.check(None, at(15)), Err(Unserved::Lapsed(at(15))));
    lease.supersede(&view(1), at(12));
    assert_eq!(lease.serves_all_until(), at(12));
    lease.surrender(at(13));
    lease.renew(&view(1), at(13));
    assert_eq!(lease.check(None, at(14)), Err(Unserved::Surrendered(at(13))));
}

#[test]
fn only_gained_names_wait_until_the_latest_view_is_settled() {
    let mut lease = serving();
    lease.adopt(adoption(2, "ac", Some("abc")), at(1));
    lease.adopt(adoption(3, "acd", Some("acd")), at(2));
    lease.settle(&view(3), at(2));
    lease.applied();
    lease.settle(&view(2), at(2));
    let kept = Share::new(&["a", "b", "c", "d"], "a");
    for name in (0..100).map(|n: u32| n.to_string().into_bytes()) {
        assert_eq!(lease.check(Some(&name), at(2)).is_ok(), kept.covers(&name));
    }
    assert_eq!(lease.serves_all_until(), at(0));
    lease.settle(&view(3), at(2));
    assert_eq!(lease.serves_all_until(), at(10));
    lease.adopt(adoption(4, "acde", Some("acde")), at(3));
    assert_eq!(lease.check(None, at(3)), Ok(()));
}

#[test]
fn a_lease_that_was_confirmed_for_a_broker_that_is_gone_is_waited_out() {
    for (asker, renews, waits) in [
        ("b", Some(1), true),
        ("b", Some(0), false),
        ("b", None, false),
        ("c", Some(1), false),
        ("newcomer", Some(2), true),
    ] {
        let mut lease = serving();
        lease.answer(&Peer { id: asker.into(), renews: renews.map(view) }, at(4));
        lease.adopt(adoption(3, "ac", Some("abc")), at(5));
        lease.applied();
        lease.renew(&view(3), at(13));
        for (now, waits) in [(13, waits), (14, false)] {
            lease.settle(&view(3), at(now));
            assert_eq!(lease.released(at(now)).is_none(), waits, "{asker} at {now}");
            assert_eq!(lease.check(Some(&name_of("b")), at(now)).is_err(), waits);
            assert_eq!(lease.check(Some(&name_of("a")), at(now)), Ok(()));
        }
    }
}

#[test]
fn a_broker_that_starts_waits_for_its_earlier_run_and_for_expired_brokers() {
    let mut lease = Lease::new("a".into(), at(10));
    lease.inherit(ids("b"), at(0));
    lease.adopt(Adoption { expired: vec!["b".into()], ..adoption(5, "a", None) }, at(1));
    lease.applied();
    lease.renew(&view(5), at(9));
    assert_eq!(lease.released(at(9)), None);
    lease.settle(&view(5), at(10));
    assert_eq!(lease.check(Some(b"x"), at(10)), Err(Unserved::Unsettled(at(1))));
    assert_eq!(lease.suspects(), ["b"]);
    lease.clear_suspects(&view(5));
    assert_eq!(lease.check(None, at(10)), Ok(()));
}
