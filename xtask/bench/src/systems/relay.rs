//! Raw quinn streams over Felix's hops and with its transport settings: a process that copies the
//! publisher's bytes to every subscriber, with no framing, queues or accounts.

use std::net::{Ipv4Addr, UdpSocket};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use bytes::Bytes;
use felix_fila_config::Env;
use felix_fila_harness::Command;
use felix_fila_quic::{self as quic, Transport, Windows};
use felix_fila_tls::{ClientTls, ServerTls};
use quinn::{RecvStream, SendStream};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::felix::{network_settings, transport};
use super::site::{CERTIFICATE, KEY};
use super::{Server, Site, Tasks};
use crate::clients::Reader;
use crate::flow::Flow;
use crate::workload::Workload;

const WINDOWS: Windows = Windows { connection: 64 << 20, stream: 64 << 20, send: 64 << 20 };
/// A client's first byte says which it is. The publisher comes last.
const SUBSCRIBER: u8 = 0;
const PUBLISHER: u8 = 1;

pub(super) fn start(site: &Site, workload: Workload) -> Result<Server> {
    let mut server = site.server()?;
    server.issue_certificate();
    let command = Command::new(std::env::current_exe()?).args(["--relay", "."]);
    let relay = server
        .spawn(network_settings(workload).into_iter().fold(command, |it, (k, v)| it.env(k, v)))?;
    relay.wait_for_stdout("\n");
    server.addr = relay.stdout().trim().parse()?;
    Ok(server)
}

/// The relay's process. It prints its address.
pub(crate) async fn serve(dir: &Path) -> Result<()> {
    let transport = Transport::load(&Env::process())?.config;
    let mut settings = transport.connection(WINDOWS);
    settings.max_concurrent_bidi_streams(1u8.into());
    let tls = ServerTls::load(&dir.join(CERTIFICATE), &dir.join(KEY), None)?;
    let mut config = quic::server(tls.config(None)?)?;
    config.transport_config(Arc::new(settings));
    let socket = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))?;
    let endpoint = transport.server_endpoint(
        felix_fila_quic::shards(socket, 1)?.remove(0),
        config,
        b"relay",
    )?;
    felix_fila_cli::print(format!("{}\n", endpoint.local_addr()?))?;

    let mut subscribers = Vec::new();
    let mut published = loop {
        let connection = endpoint.accept().await.context("the endpoint closed")?.await?;
        let (mut send, mut recv) = connection.accept_bi().await?;
        let role = recv.read_u8().await?;
        send.write_u8(role).await?;
        match role {
            PUBLISHER => break recv,
            _ => subscribers.push((send, recv)),
        }
    };
    let mut buffer = vec![0; 256 << 10];
    while let Some(len) = published.read(&mut buffer).await? {
        let bytes = Bytes::copy_from_slice(&buffer[..len]);
        for (subscriber, _) in &mut subscribers {
            subscriber.write_chunk(bytes.clone()).await?;
        }
    }
    Ok(())
}

pub(super) async fn fanout(server: &Server, flow: Arc<Flow>, tasks: &mut Tasks) -> Result<()> {
    let Workload { size, receivers, batch, .. } = flow.workload;
    for receiver in 0..receivers {
        let ((open, recv), flow) =
            (connect(server, flow.workload, SUBSCRIBER).await?, flow.clone());
        tasks.spawn(async move {
            let (_open, mut messages) = (open, Reader::new(recv));
            loop {
                flow.deliver(receiver, messages.take(size).await?)?;
            }
        });
    }
    let (mut send, open) = connect(server, flow.workload, PUBLISHER).await?;
    tasks.spawn(async move {
        let _open = open;
        loop {
            let mut bytes = Vec::with_capacity(size * batch as usize);
            flow.take(batch).await.for_each(|number| flow.payloads.put(number, &mut bytes));
            send.write_chunk(bytes.into()).await?;
        }
    });
    Ok(())
}

async fn connect(
    server: &Server,
    workload: Workload,
    role: u8,
) -> Result<(SendStream, RecvStream)> {
    let transport = transport(workload)?;
    let mut config =
        quic::client(ClientTls { ca: server.ca.clone(), identity: None }.config(None)?)?;
    config.transport_config(Arc::new(transport.connection(WINDOWS)));
    let endpoint = transport.client_endpoint(UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))?)?;
    let connection = endpoint.connect_with(config, server.addr, "127.0.0.1")?.await?;
    let (mut send, mut recv) = connection.open_bi().await?;
    send.write_u8(role).await?;
    recv.read_u8().await?;
    Ok((send, recv))
}
