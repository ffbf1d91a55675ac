//! Workers that give every second job to a burst, with no server between them.

use std::collections::VecDeque;
use std::sync::Arc;

use anyhow::Result;
use bytes::Bytes;
use parking_lot::Mutex;
use tokio::time::sleep;

use super::Tasks;
use crate::flow::Flow;
use crate::workload::{BEFORE_BURST, SLOW_JOB_TIME, WORKERS};

pub(super) async fn burst(flow: Arc<Flow>, tasks: &mut Tasks) -> Result<()> {
    // `None` is a job of the heavy tenant, which always has another.
    let jobs: Arc<Mutex<VecDeque<Option<Bytes>>>> = Arc::default();
    for _ in 0..WORKERS {
        let (jobs, flow) = (jobs.clone(), flow.clone());
        tasks.spawn(async move {
            loop {
                let job = jobs.lock().pop_front().flatten();
                sleep(SLOW_JOB_TIME).await;
                job.map_or(Ok(()), |payload| flow.deliver(0, &payload))?;
            }
        });
    }
    sleep(BEFORE_BURST).await;
    let burst = flow.next(flow.workload.window).await;
    jobs.lock().extend(burst.into_iter().flat_map(|payload| [Some(payload), None]));
    Ok(())
}
