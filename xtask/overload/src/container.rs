//! A broker in a container with a memory limit, on a network that leads nowhere else.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use felix_fila_harness::http_get;
use tokio::time::sleep;

const MEMORY: &str = "512m";
const NAME: &str = "felix-fila-overload";

/// Dropping it removes the container, its volume and its network.
pub(crate) struct Container {
    pub(crate) ip: IpAddr,
    probe_port: u16,
}

impl Container {
    /// `listeners` are the variables that open its ports to this machine. Nothing else is set.
    pub(crate) async fn start(image: &str, listeners: &[&str], probe_port: u16) -> Result<Self> {
        clean_up();
        let mut this = Self { ip: [0; 4].into(), probe_port };
        docker(&format!("network create --internal {NAME}"))?;
        // A development certificate is valid for the host's name, so that is the address to come.
        let gateway = "network inspect --format {{range.IPAM.Config}}{{.Gateway}}{{end}}";
        let gateway: Ipv4Addr = docker(&format!("{gateway} {NAME}"))?.trim().parse()?;
        let ip = Ipv4Addr::from_bits(gateway.to_bits() + 1);
        let variables: String = listeners.iter().map(|one| format!("--env={one} ")).collect();
        docker(&format!(
            "run --detach --no-healthcheck --name {NAME} --network {NAME} --memory {MEMORY} \
             --memory-swap {MEMORY} --hostname {ip} {variables} {image}"
        ))?;
        // The image has no tools, and the daemon's processes need not be visible from here.
        docker(&format!("cp --follow-link /bin/cat {NAME}:/cat"))?;
        this.wait_until_ready().await?;
        Ok(this)
    }

    pub(crate) fn addr(&self, port: u16) -> SocketAddr {
        SocketAddr::new(self.ip, port)
    }

    /// What a command in it prints.
    pub(crate) fn exec(&self, line: &str) -> Result<String> {
        docker(&format!("exec {NAME} {line}"))
    }

    /// Kills it, and starts it again with its volume.
    pub(crate) async fn restart(&mut self) -> Result<()> {
        docker(&format!("restart --signal KILL {NAME}"))?;
        self.wait_until_ready().await
    }

    /// The most resident memory that it has had, in MiB. It fails if the broker has ended.
    pub(crate) fn peak(&self) -> Result<u64> {
        let status = self.exec("/cat /proc/1/status");
        self.ensure_running()?;
        let status = status?;
        let kib = status.split("VmHWM:").nth(1).and_then(|rest| rest.split_whitespace().next());
        Ok(kib.context("no peak in the process's status")?.parse::<u64>()? >> 10)
    }

    fn ensure_running(&self) -> Result<()> {
        let state = inspect("{{.State.Running}},{{.State.OOMKilled}},{{.State.ExitCode}}")?;
        ensure!(state.starts_with("true"), "the broker has ended (running,OOM,code: {state})");
        Ok(())
    }

    async fn wait_until_ready(&mut self) -> Result<()> {
        self.ip = inspect("{{range.NetworkSettings.Networks}}{{.IPAddress}}{{end}}")?.parse()?;
        while !http_get(self.addr(self.probe_port), "/ready").is_ok_and(|(status, _)| status == 200)
        {
            self.ensure_running()?;
            sleep(Duration::from_millis(200)).await;
        }
        Ok(())
    }
}

impl Drop for Container {
    fn drop(&mut self) {
        clean_up();
    }
}

fn clean_up() {
    _ = docker(&format!("rm --force --volumes {NAME}"));
    _ = docker(&format!("network rm {NAME}"));
}

fn inspect(format: &str) -> Result<String> {
    Ok(docker(&format!("container inspect --format {format} {NAME}"))?.trim().into())
}

fn docker(args: &str) -> Result<String> {
    let output = Command::new("docker").args(args.split_whitespace()).output();
    let output = output.context("cannot run docker")?;
    ensure!(output.status.success(), "docker {args}: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}
