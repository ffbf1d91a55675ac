use std::future::pending;
use std::net::IpAddr;
use std::time::Duration;

use felix_fila_admission::{Buffers, PROGRESS, Room, SMALL, STALL};
use futures_util::FutureExt;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

const MIB: usize = 1 << 20;
const PATIENCE: Duration = Duration::from_secs(60);

fn client(number: u8) -> IpAddr {
    [10, 0, 0, number].into()
}

/// As many rooms of `bytes` as client `number` is given.
fn fill(pool: &Buffers, number: u8, bytes: usize) -> Vec<Room> {
    let one =
        || Some(pool.room(client(number))).and_then(|mut it| it.try_reserve(bytes).then_some(it));
    std::iter::from_fn(one).collect()
}

#[test]
fn the_largest_transfer_starts_beside_its_clients_small_ones() {
    let pool = Buffers::new(32 * MIB);
    let mut small = pool.room(client(1));
    assert!(small.try_reserve(2 * MIB));
    assert!(pool.room(client(1)).try_reserve(16 * MIB));
}

#[test]
fn no_size_keeps_a_smaller_one_out_and_no_client_another() {
    let pool = Buffers::new(64 * MIB);
    let held = [8 * MIB, 4 * MIB, MIB, 2 * SMALL].map(|bytes| fill(&pool, 1, bytes));
    assert!(held.iter().all(|rooms| !rooms.is_empty()));
    assert!(pool.in_use() <= 48 * MIB);
    assert!(pool.room(client(2)).try_reserve(8 * MIB));
    assert!(pool.room(client(1)).try_reserve(SMALL));
    drop(held);
    assert_eq!(pool.in_use(), 0);
}

#[tokio::test(start_paused = true)]
async fn transfers_in_parts_all_finish_within_the_limit_though_some_are_abandoned() {
    for seed in 0..50 {
        let (pool, mut dice) = (Buffers::new(8 * MIB), fastrand::Rng::with_seed(seed));
        let transfer = |_| {
            let (pool, mut dice) = (pool.clone(), dice.fork());
            let time =
                Duration::from_millis(if dice.u8(..5) == 0 { dice.u64(..200) } else { 1 << 30 });
            timeout(time, async move {
                let (total, mut arrived) = (dice.usize(1..12 * MIB), 0);
                let mut room = pool.room(client(dice.u8(..3)));
                while arrived < total {
                    arrived = total.min(arrived + dice.usize(..MIB));
                    room.reserve_part(arrived, total).await;
                    assert!(pool.in_use() <= pool.limit());
                    sleep(Duration::from_millis(dice.u64(..5))).await;
                }
            })
        };
        let all: JoinSet<_> = (0..40).map(transfer).collect();
        timeout(PATIENCE, all.join_all()).await.unwrap_or_else(|_| panic!("seed {seed} is stuck"));
        assert_eq!((pool.in_use(), pool.is_contended()), (0, false), "seed {seed}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_transfer_is_given_up_soon_only_if_it_stalls_and_another_waits() {
    let pool = Buffers::new(4 * MIB);
    let (mut holder, mut waiter) = (fill(&pool, 1, 2 * MIB).remove(0), pool.room(client(1)));
    let began = Instant::now();
    assert!(holder.pace(PATIENCE, pending::<()>()).await.is_err());
    assert!(began.elapsed() >= PATIENCE);

    let mut waiting = waiter.reserve(2 * MIB).boxed();
    assert!((&mut waiting).now_or_never().is_none());
    for _ in 0..10 {
        holder.moved(PROGRESS);
        holder.pace(PATIENCE, sleep(STALL / 2)).await.unwrap();
    }
    holder.moved(PROGRESS);
    let began = Instant::now();
    // A byte now and then is no progress.
    while holder.pace(PATIENCE, sleep(STALL / 3)).await.is_ok() {
        holder.moved(1);
    }
    assert_eq!(began.elapsed(), STALL);
    drop(holder);
    waiting.await;
}
