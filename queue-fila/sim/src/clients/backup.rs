//! An operator who takes a backup under load, and checks that it is whole.

use std::{collections::BTreeSet, io::Read, time::Duration};

use felix_fila_wire::fila::{Request, Response};
use fila_replication::format::checked::CheckedReader;
use tokio::time::sleep;

use super::connection::Connection;
use crate::{
    cluster::{Cluster, PATIENCE},
    history::serials_in,
    trace::{self, Path},
};

/// A backup's magic and version.
const HEAD: usize = 12;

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
    let mut contents = Vec::new();
    if let Err(error) = CheckedReader::new(file.get(HEAD..)?, 0).read_to_end(&mut contents) {
        trace::violation(format!("a backup cannot be read: {error}"));
    }
    let held: BTreeSet<_> = serials_in(&contents).collect();
    if let Some(serial) = (&before & &history.confirmed_and_open()).difference(&held).next() {
        trace::violation(format!("a backup lacks message {serial}"));
    }
    Path::BackupChecked.count();
    Some(())
}
