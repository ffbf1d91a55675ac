//! A scripted Fila, for the answers that a real one gives only by chance.

use bytes::BytesMut;
use felix_fila_wire::fila::{MAGIC, Request, Response, VERSION, Welcome, limits};
use felix_fila_wire::frame;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

/// Takes a client's connections.
pub(crate) struct Broker {
    listener: TcpListener,
    /// The connection that admin calls take.
    pub(crate) first: Peer,
}

impl Broker {
    pub(crate) async fn start() -> (Self, felix_fila::Client) {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let builder =
            felix_fila::Client::builder().fila(listener.local_addr().unwrap().to_string());
        let (client, first) = tokio::join!(builder.connect(), Peer::accept(&listener));
        (Self { listener, first }, client.unwrap())
    }

    pub(crate) async fn accept(&self) -> Peer {
        Peer::accept(&self.listener).await
    }
}

/// One connection, after its handshake.
pub(crate) struct Peer {
    stream: TcpStream,
    buffer: BytesMut,
}

impl Peer {
    async fn accept(listener: &TcpListener) -> Self {
        let mut peer = Self { stream: listener.accept().await.unwrap().0, buffer: BytesMut::new() };
        assert_eq!(peer.stream.read_u32().await.unwrap().to_be_bytes(), MAGIC);
        let (id, _hello) = peer.read().await;
        peer.write(
            id,
            Response::Welcome(Welcome { version: VERSION, server: "peer".into(), member: None }),
        )
        .await;
        peer
    }

    /// The next request that is not a ping.
    pub(crate) async fn read(&mut self) -> (u64, Request) {
        loop {
            match frame::split(&mut self.buffer, limits::FRAME_BYTES).unwrap() {
                None => assert!(self.stream.read_buf(&mut self.buffer).await.unwrap() > 0),
                Some(frame) => match Request::decode(&frame).unwrap() {
                    (_, Request::Ping) => {}
                    request => return request,
                },
            }
        }
    }

    pub(crate) async fn write(&mut self, id: u64, response: Response) {
        let mut out = BytesMut::new();
        response.encode(id, &mut out);
        self.stream.write_all(&out).await.unwrap();
    }
}
