//! Deciding which time a node goes by, from its own clock and its peers'.

use fila_core::Millis;
use fila_replication::{HEARTBEAT, Mesh, transport::Clocks};
use tokio::time::{Instant, sleep};

use super::{Clock, HOLD, TOLERANCE};

/// Two nodes' clocks agree if they are this close. A heartbeat's way is part of the difference.
const AGREEMENT: Millis = 3 * TOLERANCE;

/// Never returns.
pub(crate) async fn keep_time(clock: &Clock, mesh: &Mesh) {
    let mut keeper = Keeper::default();
    loop {
        let (own, peers) = (clock.read(), mesh.peers());
        let told: Vec<Clocks> = peers.iter().filter_map(|peer| peer.clocks()).collect();
        keeper.is_serving = mesh.status.lock().ready;
        let (time, is_confirmed) = keeper.decide(own, &told, 1 + peers.len(), Instant::now());
        clock.set(time);
        if time != own.time {
            tracing::warn!(by_ms = time as i64 - own.time as i64, "the node's time has stepped");
        }
        if (time, is_confirmed) != (own.time, own.is_confirmed) {
            clock.0.is_confirmed.send_replace(is_confirmed);
        }
        mesh.status.lock().clocks = Some(Clocks { time, is_confirmed, ..own });
        sleep(if mesh.is_alone() { 10 * HEARTBEAT } else { HEARTBEAT }).await;
    }
}

#[derive(Default)]
struct Keeper {
    /// How far the system's clock is from the node's time, and since when a majority shows that.
    shown: Option<(i64, Instant)>,
    /// From now on it only steps forward to a time that is confirmed.
    is_serving: bool,
}

impl Keeper {
    /// The time to go by and whether it is confirmed, in a cluster of so many `nodes`.
    fn decide(
        &mut self,
        own: Clocks,
        peers: &[Clocks],
        nodes: usize,
        now: Instant,
    ) -> (Millis, bool) {
        let agree = |one: Millis, other: Millis| one.abs_diff(other) <= AGREEMENT;
        let most = |holds: &dyn Fn(&Clocks) -> bool| {
            2 * peers.iter().chain([&own]).filter(|clocks| holds(clocks)).count() > nodes
        };
        let step = own.wall as i64 - own.time as i64;
        let is_shown = most(&|other| agree(other.wall, own.wall));
        // Without a step the node goes by its own clock in any case, so that needs no majority.
        self.shown
            .take_if(|(known, _)| known.abs_diff(step) > AGREEMENT || (step != 0 && !is_shown));
        // A clock that drifts after its step has not stepped again, so only the last look counts.
        let since = self.shown.map_or(now, |(_, since)| since);
        self.shown = Some((step, since));
        let has_lasted = now >= since + HOLD;

        let is_authority = |peer: &&Clocks| match (own.is_confirmed, peer.is_confirmed) {
            (false, true) => true,
            (false, false) if self.is_serving && peer.time > own.time => false,
            (false, false) => {
                !peers.iter().any(|other| other.is_confirmed)
                    && most(&|it| agree(it.time, peer.time))
            }
            // This node may only be the first to have followed a step.
            (true, _) if step == 0 && is_shown => false,
            (true, _) => most(&|it| it.is_confirmed && agree(it.time, peer.time)),
        };
        match peers.iter().filter(is_authority).min_by_key(|peer| peer.time.abs_diff(own.time)) {
            Some(peer) if !agree(peer.time, own.time) => {
                (peer.time, own.is_confirmed || peer.is_confirmed)
            }
            _ if has_lasted => (own.wall, true),
            peer => (own.time, own.is_confirmed || peer.is_some_and(|peer| peer.is_confirmed)),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    const RIGHT: Millis = 1_800_000_000_000;
    const WRONG: Millis = RIGHT + 86_400_000;

    fn clocks(wall: Millis, time: Millis, is_confirmed: bool) -> Clocks {
        Clocks { wall, time, is_confirmed }
    }

    /// What it decides at once, and after the hold.
    fn decisions(own: Clocks, peers: &[Clocks], nodes: usize) -> [(Millis, bool); 2] {
        let (mut keeper, start) = (Keeper::default(), Instant::now());
        [start, start + HOLD].map(|now| keeper.decide(own, peers, nodes, now))
    }

    #[test]
    fn a_step_is_followed_only_after_the_hold_and_with_a_majority() {
        let (stepped, sound) = (clocks(WRONG, RIGHT, true), clocks(RIGHT, RIGHT, true));
        assert_eq!(decisions(stepped, &[], 1), [(RIGHT, true), (WRONG, true)]);
        assert_eq!(decisions(stepped, &[stepped, sound], 3), [(RIGHT, true), (WRONG, true)]);
        assert_eq!(decisions(stepped, &[sound, sound], 3), [(RIGHT, true); 2]);
        assert_eq!(decisions(stepped, &[], 3), [(RIGHT, true); 2]);
    }

    #[test]
    fn the_first_to_follow_a_step_stays_and_the_last_is_taken_along() {
        let (followed, stepped) = (clocks(WRONG, WRONG, true), clocks(WRONG, RIGHT, true));
        let sound = clocks(RIGHT, RIGHT, true);
        assert_eq!(decisions(followed, &[stepped, sound], 3)[0], (WRONG, true));
        assert_eq!(decisions(sound, &[followed, followed], 3)[0], (WRONG, true));
    }

    #[test]
    fn a_node_that_starts_with_a_wrong_clock_takes_its_peers_time() {
        let (wrong, started) = (clocks(WRONG, WRONG, false), clocks(RIGHT, RIGHT, false));
        let running = clocks(RIGHT, RIGHT, true);
        assert_eq!(decisions(wrong, &[wrong, running], 3)[0], (RIGHT, true));
        assert_eq!(decisions(running, &[wrong, wrong], 3)[0], (RIGHT, true));
        assert_eq!(decisions(wrong, &[started, started], 3)[0], (RIGHT, false));
        assert_eq!(decisions(wrong, &[started], 3)[0], (WRONG, false));
    }

    #[test]
    fn a_start_whose_clock_is_corrected_never_confirms_the_wrong_time() {
        let (mut keeper, start) = (Keeper::default(), Instant::now());
        assert_eq!(keeper.decide(clocks(WRONG, WRONG, false), &[], 1, start), (WRONG, false));
        let corrected = clocks(RIGHT, WRONG, false);
        let later =
            [1, 2, 3].map(|halves| keeper.decide(corrected, &[], 1, start + HOLD / 2 * halves));
        assert_eq!(later, [(WRONG, false), (WRONG, false), (RIGHT, true)]);
    }

    #[test]
    fn a_step_is_followed_although_the_clock_drifts_after_it() {
        let (mut keeper, start) = (Keeper::default(), Instant::now());
        let followed_at = (0..1000).find(|&second| {
            let own = clocks(RIGHT + second * 1050, WRONG + second * 1000, false);
            keeper.decide(own, &[], 1, start + Duration::from_secs(second)) == (own.wall, true)
        });
        assert_eq!(followed_at, Some(HOLD.as_secs()));
    }
}
