use std::future::pending;
use std::time::Duration;

use felix_fila_auth::{Dismissed, Lobby};

#[tokio::test]
async fn a_flood_from_one_address_evicts_only_its_own_oldest() {
    let lobby = Lobby::new(8, Duration::from_secs(3600));
    let mut real = lobby.enter([127, 0, 0, 1].into());
    let mut flood: Vec<_> = (0..2000).map(|_| lobby.enter([127, 0, 0, 2].into())).collect();
    assert_eq!(lobby.waiting(), 8);
    assert_eq!(real.run(async {}).await, Ok(()));
    for (at, seat) in flood.iter_mut().enumerate() {
        assert_eq!(seat.run(async {}).await.is_ok(), at >= 1993);
    }
    assert_eq!(flood[0].run(async {}).await, Err(Dismissed::Evicted));
    drop((real, flood));
    assert_eq!(lobby.waiting(), 0);
}

#[tokio::test]
async fn a_seat_is_kept_only_so_long() {
    let mut seat = Lobby::new(8, Duration::from_millis(1)).enter([127, 0, 0, 1].into());
    assert_eq!(seat.run(pending::<()>()).await, Err(Dismissed::TimedOut));
}
