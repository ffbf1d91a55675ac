//! Finds a broker among the given addresses.

use std::net::{IpAddr, SocketAddr};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use tokio::net::lookup_host;
use tokio::time::timeout;

use super::{Credentials, Socket};
use crate::fila::ConnectError;

const DEFAULT_PORT: u16 = 5555;
/// How long one address may take, so that a silent one does not use up a call's whole time.
const PATIENCE: Duration = Duration::from_secs(3);

/// Where a client connects, and how long its calls may take.
#[derive(Debug)]
pub(in crate::fila) struct Dialer {
    seeds: Vec<(String, u16)>,
    /// The one to try first.
    first: AtomicUsize,
    pub(in crate::fila) credentials: Credentials,
    pub(in crate::fila) timeout: Duration,
}

impl Dialer {
    /// Each of `addrs` is a comma-separated list.
    pub(in crate::fila) fn new(addrs: &[String], timeout: Duration) -> Result<Self, ConnectError> {
        let seeds = addrs.iter().flat_map(|list| list.split(',')).map(str::trim);
        let seeds: Vec<_> = seeds.filter(|s| !s.is_empty()).map(parse).collect::<Result<_, _>>()?;
        if seeds.is_empty() {
            return Err(ConnectError::Invalid("Fila's address is empty; give HOST:PORT".into()));
        }
        Ok(Self { seeds, first: AtomicUsize::new(0), credentials: Credentials::default(), timeout })
    }

    /// Whether there is another address than the one in use.
    pub(super) fn has_choice(&self) -> bool {
        self.seeds.len() > 1
    }

    /// Makes the address of `socket` the last to be tried.
    pub(super) fn pass_over(&self, socket: &Socket) {
        let Some(seed) = socket.seed else { return };
        _ = self.first.compare_exchange(seed, (seed + 1) % self.seeds.len(), Relaxed, Relaxed);
    }

    /// Tries every address of every name once. Names are looked up afresh each time.
    pub(in crate::fila) async fn dial(&self) -> Result<Socket, ConnectError> {
        let patience = PATIENCE.min(self.timeout);
        let (mut causes, mut incompatible) = (Vec::new(), None);
        let seeds = self.seeds.iter().enumerate().cycle().skip(self.first.load(Relaxed));
        for (seed, (host, port)) in seeds.take(self.seeds.len()) {
            let addrs = match timeout(self.timeout, lookup_host((host.as_str(), *port))).await {
                Ok(Ok(addrs)) => addrs.collect(),
                Ok(Err(error)) => fail(&mut causes, format!("{host}: {error}")),
                Err(_) => fail(&mut causes, format!("{host}: the name's look-up timed out")),
            };
            for addr in addrs {
                match timeout(patience, self.credentials.open(host, addr)).await {
                    Ok(Ok(socket)) => {
                        self.first.store(seed, Relaxed);
                        return Ok(Socket { seed: Some(seed), ..socket });
                    }
                    Ok(Err(ConnectError::Unreachable(cause))) => causes.push(cause),
                    Ok(Err(error)) => incompatible = Some(error),
                    Err(_) => causes.push(format!("{addr}: no answer within {patience:?}")),
                }
            }
        }
        Err(incompatible.unwrap_or_else(|| ConnectError::Unreachable(causes.join("; "))))
    }

    /// Connects to the node that a broker said is at `address`, if it really is.
    pub(super) async fn dial_member(&self, address: &str, member: u64) -> Option<Socket> {
        let (host, port) = parse(address).ok()?;
        let found = timeout(PATIENCE, lookup_host((host.as_str(), port))).await.ok()?;
        for addr in found.into_iter().flatten() {
            match timeout(PATIENCE, self.credentials.open(&host, addr)).await {
                Ok(Ok(socket)) if socket.member == Some(member) => return Some(socket),
                Ok(Err(error)) => tracing::debug!(address, %error, "cannot reach a queue's leader"),
                _ => {}
            }
        }
        None
    }
}

fn fail(causes: &mut Vec<String>, cause: String) -> Vec<SocketAddr> {
    causes.push(cause);
    Vec::new()
}

fn parse(text: &str) -> Result<(String, u16), ConnectError> {
    if let Ok(addr) = text.parse::<SocketAddr>() {
        return Ok((addr.ip().to_string(), addr.port()));
    }
    if let Ok(ip) = text.trim_matches(['[', ']']).parse::<IpAddr>() {
        return Ok((ip.to_string(), DEFAULT_PORT));
    }
    let (host, port) = match text.split_once(':') {
        Some((host, port)) => (host, port.parse().ok()),
        None => (text, Some(DEFAULT_PORT)),
    };
    let is_name = host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte))
        && !host.bytes().all(|byte| byte.is_ascii_digit());
    port.filter(|_| is_name).map(|port| (host.to_owned(), port)).ok_or_else(|| {
        ConnectError::Invalid(format!("{text:?} is not an address such as localhost:5555"))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_are_read_as_people_type_them() {
        let list = "fila-0.fila:7, localhost,[::1]:8,::1,[::1],10.0.0.1,".to_owned();
        let seeds = Dialer::new(&[list], PATIENCE).unwrap().seeds;
        let seeds: Vec<_> = seeds.iter().map(|(host, port)| format!("{host} {port}")).collect();
        let expected = "fila-0.fila 7,localhost 5555,::1 8,::1 5555,::1 5555,10.0.0.1 5555";
        assert_eq!(seeds.join(","), expected);
    }

    #[test]
    fn what_is_not_an_address_is_refused_without_a_look_up() {
        for text in ["", ",", "5555", ":5555", "host:", "host:70000", "tcp://host:1", "a b:1"] {
            let error = Dialer::new(&[text.to_owned()], PATIENCE).unwrap_err();
            assert!(matches!(error, ConnectError::Invalid(_)), "{text:?}: {error}");
        }
    }
}
