//! Running a move task. It is in the registry, so whichever node leads the queue takes it up.

use std::time::Duration;

use felix_fila_wire::fila::{Action, Code, Delivery, WireError};
use fila_core::{Seq, Side};
use tokio::time::{Instant, sleep_until};

use super::{BATCH, Mover, Origin};
use crate::registry::{Move, MoveState};
use crate::routing::Taken;

/// How often a task's count is committed.
const REPORTS: Duration = Duration::from_secs(1);

impl Mover {
    /// Moves messages until none is left of those that were there at the start.
    pub(super) async fn run_task(&self) -> Result<(), WireError> {
        let Some(Move { id, mut moved, .. }) = self.task() else { return Ok(()) };
        let last = self.queue.read(|ledger| ledger.image().last_seq);
        let mut reported_at = Instant::now();
        let end = loop {
            let Some(task) = self.task().filter(|task| task.id == id) else { return Ok(()) };
            if task.state == MoveState::Cancelling {
                break Ok(MoveState::Cancelled);
            } else if !self.has_any_up_to(last) {
                break Ok(MoveState::Completed);
            } else if moved > task.moved && reported_at.elapsed() > REPORTS {
                self.report(id, moved, None).await?;
                reported_at = Instant::now();
            }
            let (count, refusal) = self.step(&task).await.unwrap_or_else(|fault| (0, Some(fault)));
            moved += count;
            match refusal {
                None => {}
                Some(fault) if fault.code == Code::UNAVAILABLE => break Err(fault),
                Some(fault) => break Ok(MoveState::Failed(fault.message)),
            }
        };
        self.report(id, moved, end.clone().ok()).await?;
        end.map(drop)
    }

    /// Moves what the task's rate allows in a tenth of a second, and takes as long as that asks.
    async fn step(&self, task: &Move) -> Result<(u64, Option<WireError>), WireError> {
        let Taken { deliveries, room: _room } =
            self.take(task.rate.map_or(BATCH, |rate| rate.div_ceil(10))).await?;
        let began = Instant::now();
        let route = |delivery: &Delivery| {
            let origin = match self.side {
                Side::Main => Origin::of(&delivery.headers).map(|origin| origin.queue),
                Side::Dead => Some(self.queue.name.clone()),
            };
            let to = task.to.clone().or(origin.filter(|origin| task.origins.contains(origin)));
            let why =
                || format!("message {} is from no known source; name a destination", delivery.id);
            Ok((to.ok_or_else(|| WireError::invalid(why()))?, None))
        };
        let (count, refusal) = self.carry(&deliveries, route, Action::Release).await?;
        if let Some(rate) = task.rate {
            sleep_until(began + Duration::from_secs(count) / rate).await;
        }
        Ok((count, refusal))
    }

    fn task(&self) -> Option<Move> {
        self.queue.config().definition.controls(self.side).active_move().cloned()
    }

    fn has_any_up_to(&self, last: Seq) -> bool {
        self.queue
            .read(|ledger| ledger.messages(self.side).first().is_some_and(|(seq, _)| seq <= last))
    }

    async fn report(&self, id: u64, moved: u64, end: Option<MoveState>) -> Result<(), WireError> {
        self.pool
            .routing
            .definitions
            .edit(&self.source, None, |definition, side| {
                let mut tasks = definition.controls_mut(side).moves.iter_mut();
                if let Some(task) = tasks.find(|task| task.id == id && task.is_active()) {
                    task.moved = task.moved.max(moved);
                    if let Some(end) = end {
                        (task.state, task.origins) = (end, Vec::new());
                    }
                }
                Ok(())
            })
            .await
    }
}
