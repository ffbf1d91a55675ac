//! Listening for TCP connections, and accepting them within the limit on descriptors.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use socket2::Type;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::sleep;

use crate::descriptors::{self, Purpose};

/// The connections that the kernel holds until they are accepted, if `net.core.somaxconn` allows.
const BACKLOG: i32 = 4096;
/// The pause after a failed accept.
const PAUSE: Duration = Duration::from_millis(100);
/// The bytes that the kernel takes beyond what it can send at once. They count against the
/// server's memory limit, and would otherwise come to megabytes for each client that does not read.
#[cfg(target_os = "linux")]
const UNSENT_BYTES: u32 = 128 << 10;
/// How long a client may take nothing of what was written before the kernel ends its connection.
pub const SEND_TIMEOUT: Duration = Duration::from_secs(60);

/// Binds `addr`, ready for [`TcpListener::from_std`].
pub fn bind(addr: SocketAddr) -> io::Result<std::net::TcpListener> {
    let socket = crate::bound(addr, Type::STREAM)?;
    socket.set_nonblocking(true)?;
    socket.listen(BACKLOG)?;
    Ok(socket.into())
}

/// The next connection that may be kept for `purpose`. Others are closed. Cancel safe.
pub async fn accept(listener: &TcpListener, purpose: Purpose) -> (TcpStream, SocketAddr) {
    loop {
        match listener.accept().await {
            Ok((socket, peer)) if descriptors::may_keep(&socket, purpose) => {
                // It fails only for a connection that has ended, which its first read will show.
                _ = configure(&socket, purpose);
                return (socket, peer);
            }
            Ok((_, peer)) => tracing::debug!(%peer, "{}", descriptors::EXHAUSTED),
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection");
                sleep(PAUSE).await;
            }
        }
    }
}

fn configure(socket: &TcpStream, purpose: Purpose) -> io::Result<()> {
    #[cfg(target_os = "linux")]
    if purpose != Purpose::Peer {
        let socket = socket2::SockRef::from(socket);
        socket.set_tcp_notsent_lowat(UNSENT_BYTES)?;
        socket.set_tcp_user_timeout(Some(SEND_TIMEOUT))?;
    }
    socket.set_nodelay(true)
}
