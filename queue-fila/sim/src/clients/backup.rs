//! An operator who takes a backup under load, restores it, and checks that it is whole.

use std::{collections::BTreeSet, fs, thread, time::Duration};

use felix_fila_wire::fila::{Request, Response};
use fila_broker::archive;
use tokio::time::sleep;

use super::connection::Connection;
use crate::{
    cluster::{Cluster, PATIENCE},
    history::{Serial, serials_in},
    trace::{self, Path},
};

/// A backup may fail, but one that succeeds has every message that was there all the while.
pub(crate) async fn back_up(cluster: &Cluster) -> Option<()> {
    let (mut connection, history) = (Connection::open(cluster).await, &cluster.shared.history);
    let (before, mut file) = (history.confirmed_and_open(), Vec::new());
    connection.send(1, Request::Backup).await?;
    loop {
        match connection.next(PATIENCE).await?.1 {
            Response::Chunk(chunk) => file.extend_from_slice(&chunk),
            Response::Done => break,
            Response::Error(_) => return None,
            _ => {}
        }
        sleep(Duration::from_millis(fastrand::u64(..500))).await;
    }
    let held = restore(&file).unwrap_or_else(|error| {
        trace::violation(format!("a backup cannot be restored: {error:#}"));
        BTreeSet::new()
    });
    if let Some(serial) = (&before & &history.confirmed_and_open()).difference(&held).next() {
        trace::violation(format!("a backup lacks message {serial}"));
    }
    Path::BackupRestored.count();
    Some(())
}

/// Restores it into a real directory, and gives the messages that this has. A thread of its own
/// keeps that from drawing on the seed.
fn restore(backup: &[u8]) -> anyhow::Result<BTreeSet<Serial>> {
    let restore = || {
        let (dir, mut held) = (tempfile::tempdir()?, BTreeSet::new());
        let totals = archive::restore(backup, dir.path())?;
        for file in fs::read_dir(dir.path())? {
            held.extend(serials_in(&fs::read(file?.path())?));
        }
        anyhow::ensure!(totals.messages >= held.len() as u64, "no queue has some of its messages");
        Ok(held)
    };
    thread::scope(|scope| scope.spawn(restore).join()).expect("a restore does not panic")
}
