//! Felix under floods through QUIC and HTTP.

use std::net::{SocketAddr, UdpSocket};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use bytes::{Bytes, BytesMut};
use felix_fila::felix::{Client, ClientConfig, Received};
use felix_fila_cli::print;
use felix_fila_quic::{Transport, Windows};
use felix_fila_tls::ClientTls;
use felix_fila_wire::felix::cache::Operation;
use felix_fila_wire::felix::control::{Origin, Request, Role};
use felix_fila_wire::felix::{ALPN, VERSION, kind, publish, put_json, records};
use felix_fila_wire::headers::Headers;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

use crate::container::Container;
use crate::flood::Then::{Reads, Stalls};
use crate::flood::{Flood, always};
use crate::http::{ask, cut_short, many_streams, request, tiny_objects};
use crate::probe::{payload, repeat};

/// The largest event or value that fits a frame, with its name.
const LARGEST: usize = (16 << 20) - 100;
/// The streams that large events are spread over, so that stalled subscribers hold different ones.
const STREAMS: usize = 40;

pub(crate) async fn check(tag: &str, duration: Duration) -> Result<()> {
    let listeners = ["FELIX_QUIC_BIND=0.0.0.0:5000", "FELIX_HTTP_BIND=0.0.0.0:5080"];
    let broker = Container::start(&format!("felix:{tag}"), &listeners, 5080).await?;
    let (quic, http) = (broker.addr(5000), broker.addr(5080));
    let certificate = tempfile::NamedTempFile::new()?;
    std::fs::write(&certificate, broker.exec("felix cert")?)?;
    let config = ClientConfig::default().ca_file(certificate.path());
    let client = Client::connect(quic.to_string(), config).await?;

    print("Felix's client that behaves:\n")?;
    let mut flood = Flood::new()?;
    flood_http(&mut flood, http);
    flood_quic(&mut flood, Dialer::new(quic, certificate.path())?);
    let served = behave(&client, http, duration).await;
    let (peak, ()) = (broker.peak()?, served?);
    print("Felix's floods:\n")?;
    flood.finish()?;
    Ok(print(format!("Felix's peak was {peak} MiB, and that client missed no event.\n"))?)
}

async fn behave(client: &Client, http: SocketAddr, duration: Duration) -> Result<()> {
    let mut subscription = client.subscribe("quic").await?;
    let quic = repeat("QUIC publish and delivery", duration, async |number| {
        client.publish("quic", payload(number)).await?;
        match subscription.next().await.context("the subscription has ended")?? {
            Received::Event(event) if event.payload() == payload(number).as_bytes() => Ok(()),
            _ => bail!("another event came, or a gap"),
        }
    });
    let cache = repeat("cache put and get", duration, async |number| {
        client.cache().put("key", payload(number)).await?;
        // The floods' values may push it out.
        let value = client.cache().get("key").await?;
        ensure!(value.is_none_or(|value| value == payload(number)), "another value came");
        Ok(())
    });
    let mut socket = TcpStream::connect(http).await?;
    socket.write_all(&request("GET /v1/streams/sse", "").concat()).await?;
    let mut lines = BufReader::new(socket).lines();
    let mut next_data = async || loop {
        let line = lines.next_line().await?.context("the event stream has ended")?;
        if line.starts_with("data: ") {
            return anyhow::Ok(line);
        }
    };
    next_data().await?;
    let sse = repeat("HTTP publish and SSE delivery", duration, async |number| {
        ask(http, "POST /v1/streams/sse", payload(number)).await?;
        ensure!(next_data().await?.contains(&payload(number)), "another event came, or a gap");
        Ok(())
    });
    let ready = repeat("/ready", duration, async |_| ask(http, "GET /ready", "").await.map(drop));
    tokio::try_join!(quic, cache, sse, ready).map(drop)
}

fn any_stream() -> String {
    format!("large.{}", fastrand::usize(..STREAMS))
}

fn flood_http(flood: &mut Flood, addr: SocketAddr) {
    let escapes = Bytes::from(vec![1; LARGEST]);
    let largest = request("PUT /v1/cache/large", escapes.clone());
    flood.tcp(("HTTP publishes of 16 MiB", 4), addr, Reads, move |_| {
        request(&format!("POST /v1/streams/{}", any_stream()), escapes.clone())
    });
    flood.tcp(("SSE readers that stall", 200), addr, Stalls, |_| {
        request(&format!("GET /v1/streams/{}?from=earliest", any_stream()), "")
    });
    let mut add = |crowd, then, bytes| flood.tcp(crowd, addr, then, always(bytes));
    add(("cache puts of 16 MiB", 2), Reads, largest.clone());
    add(("uploads that stall early", 100), Stalls, cut_short(largest.clone(), 100_000));
    add(("uploads that stall late", 2), Stalls, cut_short(largest, LARGEST - 1));
    let batch = |body: String| request("POST /v1/streams/batches/batch", body);
    add(("malformed batches", 1), Reads, batch(tiny_objects("events", 15 << 20)));
    let event = r#"{"headers":{"a":""},"payload":""},"#;
    let events =
        format!(r#"{{"events":[{}{{"payload":""}}]}}"#, event.repeat((15 << 20) / event.len()));
    add(("batches of half a million events", 1), Reads, batch(events));
    add(("cache gets that are not read", 100), Stalls, request("GET /v1/cache/large", ""));
    add(
        ("HTTP/2 connections with 100 stalled readers", 3),
        Stalls,
        many_streams("/v1/streams/large.*"),
    );
    add(("connections that say nothing", 1000), Stalls, Default::default());
}

fn flood_quic(flood: &mut Flood, dialer: Dialer) {
    let frame = |stream: &str, payload: &[u8]| {
        let mut frame = BytesMut::new();
        publish::open(&mut frame, stream);
        records::put(&mut frame, &Headers::default(), payload);
        publish::seal(&mut frame, 1, 1);
        frame.freeze()
    };
    let largest = frame("large.0", &vec![0xff; LARGEST]);
    let mut malformed = BytesMut::from(&largest[..]);
    malformed[13..100].fill(0xff);
    let mut get = BytesMut::new();
    Operation::Get.put(&mut get, 1, b"large");
    let mut add = |(name, clients), role, streams: usize, then, bytes: Bytes| {
        let dialer = dialer.clone();
        flood.crowd(name, clients, move |_, tally| {
            let (dialer, bytes) = (dialer.clone(), bytes.clone());
            async move {
                let (quic, _control) = dialer.connect(role, BytesMut::new()).await?;
                let one = async |_| {
                    let (mut send, mut replies) = quic.open_bi().await?;
                    send.write_chunk(bytes.clone()).await?;
                    match then {
                        Reads => Ok(replies.read(&mut [0]).await.map(|_| tally.count())?),
                        Stalls => tally.stall().await,
                    }
                };
                futures_util::future::try_join_all((0..streams).map(one)).await.map(drop)
            }
        });
    };
    add(("QUIC publishes of 16 MiB", 4), Role::Publish, 2, Reads, largest.clone());
    add(("frames that stall", 40), Role::Publish, 16, Stalls, largest.slice(..100_000));
    add(("malformed frames", 1), Role::Publish, 1, Reads, malformed.freeze());
    add(("QUIC cache gets that are not read", 20), Role::Cache, 16, Stalls, get.repeat(10).into());
    flood.crowd("QUIC subscribers that stall, with credit or none", 100, move |number, tally| {
        let (dialer, mut frame) = (dialer.clone(), BytesMut::new());
        let (pattern, credit) = (any_stream(), (number as u64 % 2) << 40);
        let request = Request::Subscribe {
            subscription: 1,
            owner: None,
            pattern,
            from: Origin::Earliest,
            credit,
            part: None,
        };
        put_json(&mut frame, kind::CONTROL, 2, &request);
        async move {
            let _open = dialer.connect(Role::Event, frame).await?;
            tally.stall().await
        }
    });
}

/// Makes connections that take little and read nothing unless told to.
#[derive(Clone)]
struct Dialer {
    addr: SocketAddr,
    config: quinn::ClientConfig,
}

impl Dialer {
    fn new(addr: SocketAddr, certificate: &Path) -> Result<Self> {
        let tls = ClientTls { ca: Some(certificate.into()), identity: None };
        let windows = Windows { connection: 1 << 20, stream: 32 << 10, send: 64 << 20 };
        let mut transport = Transport::default().connection(windows);
        transport.max_concurrent_uni_streams(4u8.into());
        let mut config = felix_fila_quic::client(tls.config(Some(ALPN))?)?;
        config.transport_config(Arc::new(transport));
        Ok(Self { addr, config })
    }

    /// A connection that has said hello and then sent `more`, with its control stream.
    async fn connect(
        &self,
        role: Role,
        more: BytesMut,
    ) -> Result<(quinn::Connection, (quinn::SendStream, quinn::RecvStream))> {
        let endpoint = Transport::default().client_endpoint(UdpSocket::bind("0.0.0.0:0")?)?;
        let quic = endpoint.connect_with(self.config.clone(), self.addr, "localhost")?.await?;
        let (mut control, mut frames) = (quic.open_bi().await?, BytesMut::new());
        let hello = Request::Hello { version: VERSION, role, api_key: None, via: None };
        put_json(&mut frames, kind::CONTROL, 1, &hello);
        frames.unsplit(more);
        control.0.write_all(&frames).await?;
        control.1.read(&mut [0]).await?;
        Ok((quic, control))
    }
}
