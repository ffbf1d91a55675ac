//! A client that speaks frames, for what the SDK would hide or never send.

use std::net::UdpSocket;
use std::sync::Arc;

use bytes::{Bytes, BytesMut};
use felix_fila_harness::Broker;
use felix_fila_quic::{self as quic, FrameReader, Transport, Windows};
use felix_fila_tls::ClientTls;
use felix_fila_wire::felix::control::{Origin, Request, Role};
use felix_fila_wire::felix::delivery::{Credit, Decoder, Delivery, Events, Gap};
use felix_fila_wire::felix::error::RequestError;
use felix_fila_wire::felix::hints::Hints;
use felix_fila_wire::felix::{ALPN, VERSION, from_json, kind, publish, put_json, records};
use felix_fila_wire::headers::Headers;
use quinn::{ConnectionId, Endpoint, SendStream};

use super::{Timeline, certificate, patiently};

const WIDE: u64 = 1 << 28;

pub(crate) struct Raw {
    pub(crate) quic: quinn::Connection,
    pub(crate) control: Requests,
}

/// A stream of requests and replies.
pub(crate) struct Requests {
    pub(crate) send: SendStream,
    reader: FrameReader,
}

pub(crate) struct Deliveries(FrameReader, Decoder);

/// A `PUBLISH` frame of one event.
pub(crate) fn publish_frame(id: u32, stream: &str, payload: &[u8]) -> BytesMut {
    let mut frame = BytesMut::new();
    publish::open(&mut frame, stream);
    records::put(&mut frame, &Headers::default(), payload);
    publish::seal(&mut frame, id, 1);
    frame
}

impl Raw {
    pub(crate) fn endpoint() -> Endpoint {
        Transport::default().client_endpoint(UdpSocket::bind("127.0.0.1:0").unwrap()).unwrap()
    }

    /// Shakes hands, and says nothing. `window` is how much it takes on a stream unread.
    pub(crate) async fn dial(
        broker: &Broker,
        endpoint: &Endpoint,
        cache: bool,
        window: u64,
    ) -> Self {
        let tls = ClientTls { ca: Some(certificate(broker)), identity: None };
        let mut transport = Transport::default().connection(Windows {
            connection: WIDE,
            stream: window,
            send: WIDE,
        });
        transport.max_concurrent_uni_streams(64u8.into());
        // The broker alone sets the pace of pings, and the time-out.
        transport.keep_alive_interval(None).max_idle_timeout(None);
        let mut config = quic::client(tls.config(Some(ALPN)).unwrap()).unwrap();
        config.transport_config(Arc::new(transport));
        if cache {
            let mut id = [7; 20];
            Hints { cache, no_alpn: false }.mark(&mut id);
            config.initial_dst_cid_provider(Arc::new(move || ConnectionId::new(&id)));
        }
        let quic =
            endpoint.connect_with(config, broker.addr(), "localhost").unwrap().await.unwrap();
        Self { control: Requests::open(&quic).await, quic }
    }

    pub(crate) async fn silent(broker: &Broker) -> Self {
        Self::dial(broker, &Self::endpoint(), false, WIDE).await
    }

    pub(crate) async fn connect(broker: &Broker, role: Role) -> Self {
        Self::dial(broker, &Self::endpoint(), role == Role::Cache, WIDE).await.hello(role).await
    }

    pub(crate) async fn hello(mut self, role: Role) -> Self {
        self.request(&Request::Hello { version: VERSION, role, api_key: None, via: None }).await;
        self
    }

    /// An event connection with subscription 1.
    pub(crate) async fn subscriber(broker: &Broker, pattern: &str, credit: u64) -> Self {
        let mut raw = Self::connect(broker, Role::Event).await;
        raw.subscribe(1, pattern, credit).await;
        raw
    }

    pub(crate) async fn subscribe(&mut self, subscription: u64, pattern: &str, credit: u64) {
        let (pattern, from) = (pattern.into(), Origin::Latest);
        self.request(&Request::Subscribe {
            subscription,
            pattern,
            from,
            credit,
            part: None,
            owner: None,
        })
        .await;
    }

    /// Lets subscription 1 have everything.
    pub(crate) async fn release(&mut self) {
        self.credit(1 << 40).await;
    }

    /// Gives subscription 1 credit.
    pub(crate) async fn credit(&mut self, bytes: u64) {
        let mut frame = BytesMut::new();
        Credit { subscription: 1, bytes }.put(&mut frame);
        self.control.write(&frame).await;
    }

    async fn request(&mut self, request: &Request) {
        let mut frame = BytesMut::new();
        put_json(&mut frame, kind::CONTROL, 1, request);
        self.control.write(&frame).await;
        let (kind, _, body) = self.control.reply().await.unwrap();
        assert_eq!(kind, kind::REPLY, "{body:?}");
    }

    pub(crate) async fn open(&self) -> Requests {
        Requests::open(&self.quic).await
    }

    pub(crate) async fn deliveries(&self) -> Deliveries {
        let stream = patiently(self.quic.accept_uni()).await.unwrap();
        Deliveries(FrameReader::new(stream), Decoder::default())
    }
}

impl Requests {
    async fn open(quic: &quinn::Connection) -> Self {
        let (send, recv) = patiently(quic.open_bi()).await.unwrap();
        Self { send, reader: FrameReader::new(recv) }
    }

    pub(crate) async fn write(&mut self, bytes: &[u8]) {
        patiently(self.send.write_all(bytes)).await.unwrap();
    }

    /// The next reply's kind, id and body, unless the stream has ended.
    pub(crate) async fn reply(&mut self) -> Option<(u8, u32, Bytes)> {
        let head = patiently(self.reader.head(usize::MAX)).await.unwrap()?;
        Some((head.kind, self.reader.u32().await.unwrap(), self.reader.body().await.unwrap()))
    }

    pub(crate) async fn failure(&mut self) -> RequestError {
        let (kind, _, body) = self.reply().await.expect("a reply");
        assert_eq!(kind, kind::ERROR, "{body:?}");
        from_json(&body).unwrap()
    }
}

impl Deliveries {
    pub(crate) async fn next(&mut self) -> Delivery {
        let head = patiently(self.0.head(usize::MAX)).await.unwrap().expect("a frame");
        self.1.decode(head.kind, &self.0.body().await.unwrap()).unwrap()
    }

    pub(crate) async fn events(&mut self) -> Events {
        loop {
            if let Delivery::Events(events) = self.next().await {
                return events;
            }
        }
    }

    /// The number of events in each frame, up to event `last`.
    pub(crate) async fn sizes(&mut self, last: usize) -> Vec<usize> {
        let mut sizes = Vec::new();
        while sizes.iter().sum::<usize>() < last {
            sizes.push(self.events().await.records.count());
        }
        sizes
    }

    /// Reads until event `last` is accounted for.
    pub(crate) async fn timeline(&mut self, last: u64) -> Timeline {
        let mut timeline = Timeline::default();
        while timeline.last() < last {
            match self.next().await {
                Delivery::Events(events) => {
                    timeline.note(false, events.first.seq, events.records.count() as u64)
                }
                Delivery::Gap(Gap::Counted { first, count, .. }) => {
                    timeline.note(true, first.seq, count)
                }
                _ => {}
            }
        }
        timeline
    }
}
