//! The transport variables, and the sockets and quinn settings that follow from them.

use std::io;
use std::net::UdpSocket;
use std::sync::{Arc, Once};
use std::time::Duration;

use felix_fila_config::{Env, Error, Loaded, Loader, settings};
use quinn::congestion::CubicConfig;
use quinn::{AckFrequencyConfig, Endpoint, EndpointConfig, MtuDiscoveryConfig, TransportConfig};
use ring::hmac;
use socket2::SockRef;

use crate::congestion;
use crate::ids::Ids;
use crate::sends::Joining;
use crate::shards::Shard;
use crate::socket::LeanSocket;

/// quinn hands the kernel ten packets a call, and Linux takes 64 KiB. A larger packet would
/// look like a path that loses everything.
const MAX_MTU: u16 = 6550;
/// The first congestion window, which is RFC 9002's for packets of up to [`MAX_MTU`]. It has room for
/// an MTU probe and a packet beside it. quinn's own has not, and then a close is never sent: it waits
/// for the window, which no longer opens once the connection is closed.
const FIRST_WINDOW: u64 = 14_720;
/// A burst that overflows a socket buffer can pass for a smaller MTU, so probe again soon.
const MTU_RETRY: Duration = Duration::from_secs(1);
/// Until a round trip is measured. It decides how soon a lost first packet is sent again.
const INITIAL_RTT: Duration = Duration::from_millis(100);
/// How many datagrams a client reads in one call. More would only leave the processor's cache.
const CLIENT_READS: usize = 2;

settings! {
    /// QUIC tuning. It comes from the environment only, and holds for a whole process.
    pub struct Transport {
        /// The packet size that a connection starts with. Every path must carry it.
        initial_mtu: u16 = 1200, min = 1200;
        /// The largest packet size that discovery tries. Over 6550 counts as 6550, the most that
        /// segmentation offload allows.
        mtu_upper_bound: u16 = 6500, min = 1200;
        /// The largest packet that this side accepts.
        max_udp_payload: u16 = 6550, min = 1200, max = 65527;
        /// The send buffer of each socket, in bytes.
        udp_send_buffer: usize = 4194304, min = 4096, max = 1073741823;
        /// The receive buffer of each socket, in bytes.
        udp_recv_buffer: usize = 4194304, min = 4096, max = 1073741823;
        /// How many packets the peer may receive before it must acknowledge at once.
        ack_eliciting_threshold: u32 = 10;
        /// Leaves the peer to acknowledge every second packet, as plain QUIC does.
        ack_freq_disable: bool = false;
        /// Threads that do nothing but QUIC; 0 uses the caller's runtime. Unset, a broker takes
        /// half the cores, from 1 to 8, and a client takes 0.
        io_runtime_threads: Option<usize> = "", max = 256;
        /// How long a quiet connection waits before it sends a keep-alive; 0 sends none.
        keepalive_ms: u32 = 2000;
        /// How long a silent peer is waited for; 0 is for ever. The lower of the two sides' values
        /// holds.
        max_idle_timeout_ms: u32 = 6000;
    }
}

/// The flow-control windows of a connection, in bytes.
#[derive(Debug, Clone, Copy)]
pub struct Windows {
    /// What the peer may send on all streams before any is read.
    pub connection: u64,
    /// What the peer may send on one stream before it is read.
    pub stream: u64,
    /// What this side may have written and not had acknowledged.
    pub send: u64,
}

impl Transport {
    /// Reads the `FELIX_` transport variables of `env`.
    pub fn load(env: &Env) -> Result<Loaded<Self>, Error> {
        let mut loaded = Loader::new("FELIX_", env).allow_unknown().load(Self::default())?;
        let Self { keepalive_ms, max_idle_timeout_ms, .. } = loaded.config;
        if max_idle_timeout_ms > 0 && keepalive_ms >= max_idle_timeout_ms {
            if loaded.is_set("keepalive_ms") {
                let why =
                    format!("must be under FELIX_MAX_IDLE_TIMEOUT_MS ({max_idle_timeout_ms})");
                return Err(loaded.error("keepalive_ms", why));
            }
            loaded.config.keepalive_ms = max_idle_timeout_ms.div_ceil(3);
        }
        Ok(loaded)
    }

    /// The settings of one connection. The peer may open no stream until the caller allows it.
    pub fn connection(&self, windows: Windows) -> TransportConfig {
        let millis = |ms: u32| (ms > 0).then(|| Duration::from_millis(ms.into()));
        let initial_mtu = self.initial_mtu.min(MAX_MTU);
        let mut discovery = MtuDiscoveryConfig::default();
        discovery.upper_bound(self.mtu_upper_bound.clamp(initial_mtu, MAX_MTU));
        discovery.black_hole_cooldown(MTU_RETRY);
        // A first packet larger than the first congestion window would never be sent.
        let mut cubic = CubicConfig::default();
        cubic.initial_window(FIRST_WINDOW.max(10 * u64::from(initial_mtu)));
        let mut acks = AckFrequencyConfig::default();
        acks.ack_eliciting_threshold(self.ack_eliciting_threshold.into());
        // A sender whose window is under the threshold waits this long for each ack.
        acks.max_ack_delay(Some(Duration::from_millis(1)));
        // To quinn, a timeout of zero makes every first packet too old to accept.
        let idle = Some(self.max_idle_timeout_ms).filter(|&ms| ms > 0);

        let mut config = TransportConfig::default();
        config
            .max_concurrent_bidi_streams(0u8.into())
            .max_concurrent_uni_streams(0u8.into())
            .datagram_receive_buffer_size(None)
            .receive_window(varint(windows.connection))
            .stream_receive_window(varint(windows.stream))
            .send_window(windows.send)
            .initial_rtt(INITIAL_RTT)
            .initial_mtu(initial_mtu)
            .mtu_discovery_config(Some(discovery))
            .congestion_controller_factory(Arc::new(congestion::Factory(cubic.into())))
            .ack_frequency_config((!self.ack_freq_disable).then_some(acks))
            .keep_alive_interval(millis(self.keepalive_ms))
            .max_idle_timeout(idle.map(|ms| quinn::VarInt::from(ms).into()));
        config
    }

    /// A client endpoint on `socket`, driven by the current runtime.
    pub fn client_endpoint(&self, socket: UdpSocket) -> io::Result<Endpoint> {
        self.endpoint(socket, EndpointConfig::default(), None)
    }

    /// A server endpoint on `shard`, driven by the current runtime. One with the same
    /// `reset_key` recognizes this one's connections, and resets them.
    pub fn server_endpoint(
        &self,
        Shard { socket, place }: Shard,
        server: quinn::ServerConfig,
        reset_key: &[u8],
    ) -> io::Result<Endpoint> {
        let key = hmac::Key::new(hmac::HMAC_SHA256, reset_key);
        let ids = Ids::new(&key, place);
        let mut config = EndpointConfig::new(Arc::new(key));
        config.cid_generator(move || Box::new(ids.clone()));
        // The default of 20 ms would leave most of a restarted server's clients to time out.
        config.min_reset_interval(Duration::from_micros(100));
        self.endpoint(socket, config, Some(server))
    }

    fn endpoint(
        &self,
        socket: UdpSocket,
        mut config: EndpointConfig,
        server: Option<quinn::ServerConfig>,
    ) -> io::Result<Endpoint> {
        static WARNED: Once = Once::new();
        if let Some(warning) = self.size_buffers(&socket)? {
            WARNED.call_once(|| tracing::warn!("{warning}"));
        }
        config.max_udp_payload_size(self.max_udp_payload).map_err(io::Error::other)?;
        let slots = if server.is_some() { usize::MAX } else { CLIENT_READS };
        let socket = Arc::new(LeanSocket::new(socket, self.max_udp_payload.into(), slots)?);
        Endpoint::new_with_abstract_socket(config, server, socket, Arc::new(Joining))
    }

    /// Sizes the socket's buffers, and says what to do if the kernel gave less.
    fn size_buffers(&self, socket: &UdpSocket) -> io::Result<Option<String>> {
        let socket = SockRef::from(socket);
        // Some systems refuse a size instead of clamping it. Reading it back covers both.
        let _ = socket.set_recv_buffer_size(self.udp_recv_buffer);
        let _ = socket.set_send_buffer_size(self.udp_send_buffer);
        // Linux reports double what it granted, the rest being for its own records.
        let scale = if cfg!(target_os = "linux") { 2 } else { 1 };
        let (granted, settings): (Vec<_>, Vec<_>) = [
            ("receiving", "rmem_max", self.udp_recv_buffer, socket.recv_buffer_size()? / scale),
            ("sending", "wmem_max", self.udp_send_buffer, socket.send_buffer_size()? / scale),
        ]
        .into_iter()
        .filter(|(.., wanted, granted)| granted < wanted)
        .map(|(way, sysctl, wanted, granted)| {
            (format!("{granted} bytes for {way}"), format!("net.core.{sysctl}={wanted}"))
        })
        .unzip();
        Ok((!granted.is_empty()).then(|| {
            let (granted, settings) = (granted.join(" and "), settings.join(" "));
            format!(
                "the kernel limits UDP buffers to {granted}, which costs throughput; run: sysctl \
                 -w {settings}"
            )
        }))
    }
}

/// `value` as QUIC counts it, or the most that QUIC can count.
pub fn varint(value: u64) -> quinn::VarInt {
    quinn::VarInt::from_u64(value).unwrap_or(quinn::VarInt::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn load(variables: &[(&str, &str)]) -> Result<Transport, Error> {
        Transport::load(&variables.iter().copied().collect()).map(|loaded| loaded.config)
    }

    #[test]
    #[cfg(target_os = "linux")]
    fn buffers_get_their_size_and_a_clamped_one_names_its_sysctl() {
        let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
        let mut transport =
            load(&[("FELIX_UDP_SEND_BUFFER", "20000"), ("FELIX_UDP_RECV_BUFFER", "30000")])
                .unwrap();
        assert_eq!(transport.size_buffers(&socket).unwrap(), None);
        let sized = SockRef::from(&socket);
        assert_eq!(sized.send_buffer_size().unwrap(), 40000);
        assert_eq!(sized.recv_buffer_size().unwrap(), 60000);

        transport.udp_recv_buffer = 1_073_741_823;
        let warning = transport.size_buffers(&socket).unwrap().unwrap();
        let granted = sized.recv_buffer_size().unwrap() / 2;
        assert!(warning.contains(&format!("to {granted} bytes for receiving,")), "{warning}");
        assert!(warning.ends_with("sysctl -w net.core.rmem_max=1073741823"), "{warning}");
    }

    #[test]
    fn the_ack_threshold_and_a_workable_mtu_reach_quinn() {
        let variables =
            [("FELIX_ACK_ELICITING_THRESHOLD", "23"), ("FELIX_MTU_UPPER_BOUND", "9000")];
        let windows = Windows { connection: 1, stream: 1, send: 1 };
        let shown = format!("{:?}", load(&variables).unwrap().connection(windows));
        assert!(shown.contains("threshold: 23") && shown.contains("upper_bound: 6550"), "{shown}");
    }

    #[test]
    fn keep_alives_always_come_before_the_idle_timeout() {
        let idle = ("FELIX_MAX_IDLE_TIMEOUT_MS", "900");
        assert_eq!(load(&[idle]).unwrap().keepalive_ms, 300);
        let error = load(&[idle, ("FELIX_KEEPALIVE_MS", "900")]).unwrap_err().to_string();
        assert!(error.contains("FELIX_KEEPALIVE_MS") && error.contains("must be under"), "{error}");
    }
}
