use std::future::pending;
use std::time::Duration;

use felix_fila_auth::{PendingPeers, SlotLost};

#[tokio::test]
async fn a_flood_from_one_address_evicts_only_its_own_oldest() {
    let pending_peers = PendingPeers::new(8, Duration::from_secs(3600));
    let mut real = pending_peers.enter([127, 0, 0, 1].into());
    let mut flood: Vec<_> = (0..2000).map(|_| pending_peers.enter([127, 0, 0, 2].into())).collect();
    assert_eq!(pending_peers.count(), 8);
    assert_eq!(real.run(async {}).await, Ok(()));
    for (at, slot) in flood.iter_mut().enumerate() {
        assert_eq!(slot.run(async {}).await.is_ok(), at >= 1993);
    }
    assert_eq!(flood[0].run(async {}).await, Err(SlotLost::Evicted));
    drop((real, flood));
    assert_eq!(pending_peers.count(), 0);
}

#[tokio::test]
async fn a_seat_is_kept_only_so_long() {
    let mut slot = PendingPeers::new(8, Duration::from_millis(1)).enter([127, 0, 0, 1].into());
    assert_eq!(slot.run(pending::<()>()).await, Err(SlotLost::TimedOut));
}
