//! A bare synced log: each window of messages is written and synced, and then so are its acks.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use anyhow::Result;

use super::{Server, Tasks};
use crate::flow::Flow;

/// Written beforehand and used round and round, which makes a sync as cheap as it can be.
const FILE_BYTES: u64 = 32 << 20;

pub(super) fn queue(server: &Server, flow: Arc<Flow>, tasks: &mut Tasks) -> Result<()> {
    let file = File::create(server.dir().join("log"))?;
    (0..FILE_BYTES).step_by(4096).try_for_each(|at| file.write_all_at(&[0; 4096], at))?;
    file.sync_all()?;
    let mut end = 0;
    let mut append = move |bytes: &[u8]| {
        let at = if end + bytes.len() as u64 > FILE_BYTES { 0 } else { end };
        end = at + bytes.len() as u64;
        file.write_all_at(bytes, at).and_then(|()| file.sync_data())
    };
    tasks.spawn(async move {
        let (mut messages, mut acks) = (Vec::new(), Vec::new());
        loop {
            let numbers = flow.take(flow.workload.window).await;
            for number in numbers.clone() {
                flow.payloads.put(number, &mut messages);
                acks.extend(number.to_le_bytes());
            }
            append(&messages)?;
            messages.chunks(flow.workload.size).try_for_each(|payload| flow.check(0, payload))?;
            append(&acks)?;
            flow.finish(0, numbers.end - numbers.start);
            messages.clear();
            acks.clear();
            tokio::task::yield_now().await;
        }
    });
    Ok(())
}
