//! What the window and a long link allow a replicated queue: bare round trips to an echo.

use std::net::Ipv4Addr;
use std::sync::Arc;

use anyhow::Result;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use super::{Server, Site, Tasks};
use crate::flow::Flow;

pub(super) async fn start(site: &Site) -> Result<Server> {
    let (mut server, listener) =
        (site.server()?, TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?);
    server.addr = server.links()?.tcp(listener.local_addr()?)?;
    tokio::spawn(async move {
        let (mut socket, _) = listener.accept().await?;
        socket.set_nodelay(true)?;
        let (mut from, mut to) = socket.split();
        tokio::io::copy(&mut from, &mut to).await
    });
    Ok(server)
}

/// A byte for each message makes one round trip for its enqueue, and another for its ack.
pub(super) async fn round_trips(server: &Server, flow: Arc<Flow>, tasks: &mut Tasks) -> Result<()> {
    const ENQUEUE: u8 = 0;
    const ACK: u8 = 1;
    let mut socket = TcpStream::connect(server.addr).await?;
    socket.set_nodelay(true)?;
    tasks.spawn(async move {
        let mut echoed = vec![0; flow.workload.window as usize];
        loop {
            let (kind, count) = tokio::select! {
                numbers = flow.take(flow.workload.window) => (ENQUEUE, numbers.count()),
                len = socket.read(&mut echoed) => {
                    let echoed = &echoed[..len?];
                    echoed.iter().filter(|kind| **kind == ACK).for_each(|_| flow.answered());
                    (ACK, echoed.iter().filter(|kind| **kind == ENQUEUE).count())
                }
            };
            socket.write_all(&vec![kind; count]).await?;
        }
    });
    Ok(())
}
