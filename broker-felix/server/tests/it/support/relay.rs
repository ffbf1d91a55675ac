//! A UDP relay in front of a broker, which watches packets and can lose them all.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::net::UdpSocket;
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

pub(crate) struct Relay {
    pub(crate) addr: String,
    traffic: Arc<Mutex<Traffic>>,
    _task: AbortOnDropHandle<()>,
}

/// The sizes of the packets passed on.
#[derive(Debug, Default)]
pub(crate) struct Traffic {
    pub(crate) up: Vec<usize>,
    pub(crate) down: Vec<usize>,
    cut: bool,
}

impl Relay {
    pub(crate) async fn start(broker: SocketAddr) -> Self {
        let front = Arc::new(UdpSocket::bind("127.0.0.1:0").await.unwrap());
        let (addr, traffic) = (front.local_addr().unwrap().to_string(), Arc::default());
        let task = tokio::spawn(upstream(front, broker, Arc::clone(&traffic)));
        Self { addr, traffic, _task: AbortOnDropHandle::new(task) }
    }

    pub(crate) fn set_cut(&self, cut: bool) {
        self.traffic.lock().cut = cut;
    }

    /// What has passed since the last call.
    pub(crate) fn take(&self) -> Traffic {
        std::mem::take(&mut self.traffic.lock())
    }
}

async fn upstream(front: Arc<UdpSocket>, broker: SocketAddr, traffic: Arc<Mutex<Traffic>>) {
    let (mut backs, mut tasks, mut packet) = (HashMap::new(), JoinSet::new(), vec![0; 1 << 16]);
    while let Ok((len, client)) = front.recv_from(&mut packet).await {
        if traffic.lock().cut {
            continue;
        }
        let back = match backs.get(&client) {
            Some(back) => back,
            None => {
                let back = Arc::new(UdpSocket::bind("127.0.0.1:0").await.unwrap());
                tasks.spawn(downstream(back.clone(), front.clone(), client, traffic.clone()));
                &*backs.entry(client).or_insert(back)
            }
        };
        traffic.lock().up.push(len);
        let _ = back.send_to(&packet[..len], broker).await;
    }
}

async fn downstream(
    back: Arc<UdpSocket>,
    front: Arc<UdpSocket>,
    client: SocketAddr,
    traffic: Arc<Mutex<Traffic>>,
) {
    let mut packet = vec![0; 1 << 16];
    while let Ok(len) = back.recv(&mut packet).await {
        if !traffic.lock().cut {
            traffic.lock().down.push(len);
            let _ = front.send_to(&packet[..len], client).await;
        }
    }
}
