//! Taking a backup.

use std::fmt;

use bytes::{Bytes, BytesMut};
use felix_fila_wire::fila::{Request, Response, limits};
use tokio::time::timeout;

use super::{Admin, AdminError, CallError};
use crate::fila::ConnectError;
use crate::fila::pool::Socket;

/// A backup on its way from the broker. Its chunks, joined, are the file that `fila restore` reads.
pub struct Backup {
    /// `None` once the last chunk has come.
    socket: Option<Socket>,
}

impl Admin {
    /// Starts a backup of every queue, its messages and settings, the keys, and the runtime store. Each queue
    /// is copied as it was at one moment, while the broker goes on serving.
    ///
    /// ```no_run
    /// # async fn example(admin: felix_fila::fila::Admin) -> Result<(), Box<dyn std::error::Error>> {
    /// use std::io::Write;
    ///
    /// let mut file = std::fs::File::create("fila.bak")?;
    /// let mut backup = admin.backup().await?;
    /// while let Some(chunk) = backup.chunk().await? {
    ///     file.write_all(&chunk)?;
    /// }
    /// # Ok(()) }
    /// ```
    pub async fn backup(&self) -> Result<Backup, AdminError> {
        // On a connection of its own, so that other calls do not queue behind it.
        let dialer = self.0.dialer().ok_or(AdminError::NotConfigured)?;
        let mut socket = dialer.dial().await.map_err(|error| match error {
            ConnectError::Unauthenticated(why) => AdminError::Unauthenticated(why),
            other => broken(other),
        })?;
        let mut request = BytesMut::new();
        Request::Backup.encode(1, &mut request);
        socket.send(&request).await.map_err(broken)?;
        Ok(Backup { socket: Some(socket) })
    }
}

impl Backup {
    /// The next piece, or `None` once the backup is complete. After an error it is of no use. The
    /// broker gives up on a backup that is not read for 30 seconds.
    ///
    /// ```no_run
    /// # async fn example(admin: felix_fila::fila::Admin) -> Result<(), Box<dyn std::error::Error>> {
    /// let (mut backup, mut bytes) = (admin.backup().await?, Vec::new());
    /// while let Some(chunk) = backup.chunk().await? {
    ///     bytes.extend_from_slice(&chunk);
    /// }
    /// std::fs::write("fila.bak", bytes)?; // only once it is complete
    /// # Ok(()) }
    /// ```
    pub async fn chunk(&mut self) -> Result<Option<Bytes>, AdminError> {
        while let Some(socket) = &mut self.socket {
            match timeout(limits::SILENCE, socket.receive())
                .await
                .map_err(broken)?
                .map_err(broken)?
            {
                (_, Response::Chunk(chunk)) => return Ok(Some(chunk)),
                (0, Response::Done) => {}
                (_, Response::Done) => self.socket = None,
                (_, other) => return Err(CallError::of(other).into()),
            }
        }
        Ok(None)
    }
}

impl fmt::Debug for Backup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Backup").finish_non_exhaustive()
    }
}

fn broken(why: impl fmt::Display) -> AdminError {
    AdminError::Unavailable(format!("the backup is incomplete: {why}"))
}
