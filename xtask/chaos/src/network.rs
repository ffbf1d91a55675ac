//! Hosts on one bridge, each in a network namespace, and the rules that drop their packets.
//!
//! The clients live in the run's own namespace, with the bridge.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio::process::Command;

/// The last byte of an address.
pub(crate) type Host = u64;

pub(crate) const CLIENTS: Host = 100;

pub(crate) struct Network {
    /// The hosts that have rules.
    disturbed: BTreeSet<Host>,
    congested: BTreeSet<Host>,
}

pub(crate) fn address(host: Host) -> Ipv4Addr {
    Ipv4Addr::new(10, 77, 0, host as u8)
}

/// A command that runs `program` on `host`, as the process that it starts.
pub(crate) fn command_on(host: Host, program: impl AsRef<Path>) -> Command {
    let mut command = Command::new("nsenter");
    command.arg(format!("--net=/run/netns/host{host}")).arg(program.as_ref());
    command
}

impl Network {
    pub(crate) async fn new() -> Result<Self> {
        // The names of the hosts' namespaces then exist only in this mount namespace.
        run(Command::new("mount").args(["-t", "tmpfs", "chaos", "/run"])).await?;
        let own = format!("addr add {}/24 dev hub", address(CLIENTS));
        for line in ["link set lo up", "link add hub type bridge", &own, "link set hub up"] {
            run(Command::new("ip").args(line.split(' '))).await?;
        }
        run(Command::new("nft").args(["list", "ruleset"])).await?;
        Ok(Self { disturbed: BTreeSet::new(), congested: BTreeSet::new() })
    }

    pub(crate) async fn add(&self, host: Host) -> Result<()> {
        for line in [
            format!("netns add host{host}"),
            format!("link add port{host} type veth peer name eth0 netns host{host}"),
            format!("link set port{host} master hub up"),
        ] {
            run(Command::new("ip").args(line.split(' '))).await?;
        }
        let own = format!("addr add {}/24 dev eth0", address(host));
        for line in ["link set lo up", &own, "link set eth0 up"] {
            run(command_on(host, "ip").args(line.split(' '))).await?;
        }
        Ok(())
    }

    /// Drops every packet between the two sides.
    pub(crate) async fn cut(&mut self, one: &[Host], other: &[Host]) -> Result<()> {
        for (near, far) in [(one, other), (other, one)] {
            for &host in near.iter().filter(|host| **host != CLIENTS) {
                self.drop_on(host, "input", &format!("ip saddr {}", set(far))).await?;
                self.drop_on(host, "output", &format!("ip daddr {}", set(far))).await?;
            }
        }
        Ok(())
    }

    /// Drops what reaches `host` from `senders`, if it fits nftables' `condition`.
    pub(crate) async fn deafen(
        &mut self,
        host: Host,
        senders: &[Host],
        condition: &str,
    ) -> Result<()> {
        self.drop_on(host, "input", &format!("ip saddr {} {condition}", set(senders))).await
    }

    /// Has what `host` sends queue for up to `delay`, behind a link of so many kbit/s. That needs no
    /// netem, which not every kernel has.
    pub(crate) async fn congest(&mut self, host: Host, rate: u32, delay: Duration) -> Result<()> {
        self.congested.insert(host);
        let delay = delay.as_millis();
        let line =
            format!("qdisc add dev eth0 root tbf rate {rate}kbit burst 4k latency {delay}ms");
        run(command_on(host, "tc").args(line.split(' '))).await
    }

    pub(crate) async fn heal_host(&mut self, host: Host) -> Result<()> {
        self.disturbed.remove(&host);
        run(command_on(host, "nft").args(["flush", "ruleset"])).await
    }

    pub(crate) async fn heal(&mut self) -> Result<()> {
        while let Some(host) = self.congested.pop_first() {
            run(command_on(host, "tc").args("qdisc del dev eth0 root".split(' '))).await?;
        }
        while let Some(&host) = self.disturbed.first() {
            self.heal_host(host).await?;
        }
        Ok(())
    }

    async fn drop_on(&mut self, host: Host, hook: &str, packets: &str) -> Result<()> {
        self.disturbed.insert(host);
        let script = format!(
            "add table ip chaos; add chain ip chaos {hook} {{ type filter hook {hook} priority 0; }}; \
             add rule ip chaos {hook} {packets} drop"
        );
        run(command_on(host, "nft").arg(script)).await
    }
}

fn set(hosts: &[Host]) -> String {
    let addresses: Vec<_> = hosts.iter().map(|host| address(*host).to_string()).collect();
    format!("{{ {} }}", addresses.join(", "))
}

pub(crate) async fn run(command: &mut Command) -> Result<()> {
    let shown = format!("{:?}", command.as_std());
    let output = command.output().await.with_context(|| {
        format!("cannot run {shown}; a run needs util-linux, mount, iproute2 and nftables")
    })?;
    ensure!(output.status.success(), "{shown}: {}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(())
}
