mod buffers;

use std::pin::pin;

use felix_fila_admission::{Budget, Permit, TryAcquireError};
use futures_util::FutureExt;

fn nested() -> (Budget, Budget, Budget) {
    let server = Budget::new("server", 100);
    (server.child("share", 60), server.child("share", 60), server)
}

#[test]
fn a_refusal_names_the_full_budget_and_takes_nothing() {
    let (a, b, server) = nested();
    let held = a.try_acquire(60).unwrap();
    assert_eq!(a.try_acquire(1).unwrap_err(), TryAcquireError::Full { setting: "share" });
    assert_eq!(b.try_acquire(41).unwrap_err(), TryAcquireError::Full { setting: "server" });
    assert_eq!((a.in_use(), b.in_use(), server.in_use()), (60, 0, 60));
    drop(held);
    assert_eq!(b.try_acquire(60).unwrap().bytes(), 60);
}

#[test]
fn what_can_never_fit_is_refused_at_once_by_the_tightest_setting() {
    let share = Budget::new("server", 100).child("share", 500);
    let error = share.acquire(600).now_or_never().unwrap().unwrap_err();
    assert_eq!(error.to_string(), "600 bytes can never fit in server (100 bytes)");
    assert!(Budget::new("vast", usize::MAX).try_acquire(usize::MAX).is_err());
}

#[test]
fn a_small_request_does_not_overtake_a_large_one() {
    let budget = Budget::new("server", 100);
    let held = budget.try_acquire(50).unwrap();
    let (mut large, mut small) = (pin!(budget.acquire(100)), pin!(budget.acquire(1)));
    assert!(large.as_mut().now_or_never().is_none());
    assert!(small.as_mut().now_or_never().is_none());
    assert!(budget.try_acquire(1).is_err());
    assert_eq!(budget.in_use(), 50);

    drop(held);
    assert!(small.as_mut().now_or_never().is_none());
    drop(large.now_or_never().unwrap());
    assert!(small.now_or_never().is_some());
}

#[test]
fn a_reserve_lets_small_requests_past_large_ones() {
    const MIB: usize = 1 << 20;
    let server = Budget::with_reserve("server", 32 * MIB);
    let [first, second] = [(); 2].map(|()| server.child("connection", 16 * MIB));
    let mut held = first.try_acquire(16 * MIB).unwrap();
    let mut waiting = Box::pin(second.acquire(16 * MIB));
    assert!(waiting.as_mut().now_or_never().is_none());
    assert!(server.try_acquire(MIB / 2).is_ok());
    assert!(server.try_acquire(MIB).is_err());

    drop(held.split(4 * MIB));
    drop((waiting.now_or_never().unwrap(), held));
    assert!(server.try_acquire(32 * MIB).is_ok());
}

#[test]
fn a_cancelled_wait_gives_back_every_level() {
    let (a, b, _) = nested();
    let held = a.try_acquire(60).unwrap();
    assert!(b.acquire(60).now_or_never().is_none());
    drop(b.try_acquire(40).unwrap());
    drop(held);
    drop(b.try_acquire(60).unwrap());
}

#[test]
fn split_and_merged_permits_return_exactly_what_was_taken() {
    let (a, _, server) = nested();
    let mut all = Permit::default();
    all.merge(a.try_acquire(20).unwrap());
    all.merge(a.try_acquire(30).unwrap());
    drop(all.split(15));
    assert_eq!((all.bytes(), server.in_use()), (35, 35));
    assert_eq!(all.split(1000).bytes(), 35);
    drop(all);
    assert_eq!(server.in_use(), 0);
    assert!(a.try_acquire(60).is_ok_and(|_held| a.try_acquire(1).is_err()));
}

#[test]
#[should_panic = "different budgets"]
fn permits_of_different_budgets_do_not_merge() {
    let (a, b, _) = nested();
    a.try_acquire(1).unwrap().merge(b.try_acquire(1).unwrap());
}

#[tokio::test(flavor = "multi_thread")]
async fn contending_tasks_never_exceed_a_limit() {
    let (a, b, server) = nested();
    let mut tasks = tokio::task::JoinSet::new();
    for share in [a.clone(), a, b.clone(), b] {
        let server = server.clone();
        tasks.spawn(async move {
            for round in 0..2000 {
                let _held = share.acquire(round % 61).await.unwrap();
                assert!(share.in_use() <= 60 && server.in_use() <= 100);
                tokio::task::yield_now().await;
            }
        });
    }
    tasks.join_all().await;
    assert_eq!(server.in_use(), 0);
}
