//! Takes a loaded cluster of the last release to the working tree, by the steps of
//! `docs/operations.md`. All its clients are the release's command lines.

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;
use std::{fs, thread};

use anyhow::{Context, Result, ensure};
use felix_fila_harness::{Broker, BrokerBuilder, Command, Kind};

use super::tools::{Run, eventually, items, tool};
use super::{Binaries, passed};
use crate::cargo::{cargo, root, run};

/// The commit of the last release.
const RELEASE: &str = "6aec09e";
const QUEUES: [&str; 3] = ["plain", "throttled", "parked"];
/// The messages in one `fila enqueue`.
const BATCH: usize = 20;

#[derive(Debug, clap::Args)]
pub(crate) struct Options {
    #[command(flatten)]
    new: Binaries,
    /// Use the release's felix and fila in this directory instead of building them
    #[arg(long, value_name = "DIR")]
    released: Option<PathBuf>,
}

/// A server, which is started through a link so that its binary can be replaced.
struct Server {
    broker: Broker,
    kind: &'static Kind,
    link: PathBuf,
}

pub(super) fn check(options: &Options) -> Result<()> {
    let old = match &options.released {
        Some(dir) => std::path::absolute(dir)?,
        None => build_release(options.new.debug)?,
    };
    let (new, scratch) = (options.new.dir()?, tempfile::tempdir()?);
    let mut nodes = start_fila(&old, scratch.path())?;
    let mut brokers = start_felix(&old, scratch.path(), &nodes)?;
    let addrs = |servers: &[Server]| {
        servers.iter().map(|it| it.broker.addr().to_string()).collect::<Vec<_>>().join(",")
    };
    let (fila_addrs, felix_addrs) = (addrs(&nodes), addrs(&brokers));
    let command = |program: &str, args: &str| Command::new(old.join(program)).args(args.split(' '));
    let fila = |args: &str| command("fila", args).env("FILA_ADDR", &fila_addrs);
    let felix = |args: &str| {
        command("felix", args)
            .env("FELIX_ADDR", &felix_addrs)
            .env("FELIX_STATE_DIR", scratch.path())
    };

    fila("queue create plain").run().success();
    fila("queue create throttled --throttle api=200/1s").run().success();
    fila("queue create parked").run().success();
    felix("config set streams.ticks.replay 4096").run().success();
    let mut workers = ["plain", "throttled"].map(|queue| fila(&format!("consume {queue}")).spawn());
    let subscriber = felix("sub ticks").spawn();
    subscriber.wait_for_stderr("subscribed");

    let stop = AtomicBool::new(false);
    let sent = thread::scope(|scope| {
        let traffic = scope.spawn(|| {
            let mut sent = 0;
            while !stop.load(Relaxed) {
                for queue in QUEUES {
                    let lines: String = (sent..sent + BATCH).map(|n| format!("{n}\n")).collect();
                    fila(&format!("enqueue {queue}")).stdin(lines).run().success();
                }
                sent += BATCH;
                // A publish may fail while its stream moves. None is promised to arrive then.
                felix(&format!("pub ticks {sent}")).run();
                thread::sleep(Duration::from_millis(100));
            }
            sent
        });
        let upgraded = scope.spawn(|| {
            fila("backup").args([scratch.path().join("before.bak")]).run().success();
            nodes.iter_mut().try_for_each(|node| node.upgrade(&new.join("fila")))?;
            brokers.iter_mut().try_for_each(|broker| broker.upgrade(&new.join("felix")))
        });
        let upgraded = upgraded.join();
        stop.store(true, Relaxed);
        upgraded.ok().context("a server did not come back")??;
        traffic.join().ok().context("an enqueue failed")
    })?;
    passed(format_args!("three nodes and two brokers are upgraded, under {sent} messages a queue"));

    let numbers =
        |text: &str| text.lines().filter_map(|line| line.parse().ok()).collect::<BTreeSet<usize>>();
    for (queue, worker) in QUEUES.iter().zip(&mut workers) {
        eventually(&format!("all of {queue} to be delivered"), || {
            let count = numbers(&worker.stdout()).len();
            ensure!(count == sent, "{count} of {sent} were");
            Ok(())
        })?;
        ensure!(worker.exit_status().is_none(), "the worker of {queue} ended");
    }
    let parked = fila("consume parked --idle 2s").run().success();
    ensure!(
        parked.lines().count() == sent && numbers(&parked).len() == sent,
        "parked is not whole"
    );
    passed("no enqueue failed, the workers went on, and nothing is lost");

    felix("pub ticks upgraded").run().success();
    subscriber.wait_for_stdout("upgraded");
    let rule = felix("config get streams.ticks.replay").run().success();
    ensure!(rule.trim() == "4096", "the replay rule is now {rule:?}");
    passed("the subscriber resumed, and Felix has its rules");

    let status = nodes[0].broker.client(["cluster", "status", "--json"]).run().success();
    let status: serde_json::Value = serde_json::from_str(&status)?;
    let upgraded = items(&status).iter().filter(|node| node["level"].as_u64() > Some(1));
    ensure!(upgraded.count() == 3, "{status}");
    eventually("the new level to be committed", || {
        let made = nodes[0].broker.client(["auth", "create", "m", "--grant", "metrics:*"]).run();
        ensure!(made.status.success(), "{}", made.stderr);
        Ok(())
    })?;
    passed("every node shows the new level, and its features are in use");
    Ok(())
}

impl Server {
    fn link(old: &Path, scratch: &Path, name: String) -> Result<PathBuf> {
        let link = scratch.join(name);
        symlink(old, &link)?;
        Ok(link)
    }

    fn upgrade(&mut self, program: &Path) -> Result<()> {
        let http = self.broker.listener(self.kind.http_key).context("a server has no HTTP port")?;
        fs::remove_file(&self.link)?;
        symlink(program, &self.link)?;
        self.broker.setup().command().args(["--check"]).run().success();
        ensure!(self.broker.terminate().success(), "a server did not stop cleanly");
        self.broker.set_env(self.kind.variable(self.kind.http_key), http.to_string());
        self.broker.restart();
        // So that the cluster works for a while with each mix of releases.
        thread::sleep(Duration::from_secs(4));
        Ok(())
    }
}

fn start_fila(old: &Path, scratch: &Path) -> Result<Vec<Server>> {
    let free = [(); 3].map(|()| TcpListener::bind((Ipv4Addr::LOCALHOST, 0)));
    let addrs = free.into_iter().map(|free| free?.local_addr()).collect::<Result<Vec<_>, _>>()?;
    let peers: Vec<_> = (1..).zip(&addrs).map(|(id, addr)| format!("{id}={addr}")).collect();
    let start = |(id, addr): (u64, &std::net::SocketAddr)| {
        let link = Server::link(&old.join("fila"), scratch, format!("fila-{id}"))?;
        let setup = Broker::fila(&link)
            .env("FILA_CLUSTER_NODE_ID", id.to_string())
            .env("FILA_CLUSTER_LISTEN_ADDR", addr.to_string())
            .env("FILA_CLUSTER_PEERS", peers.join(","))
            .env("FILA_STORAGE_SEGMENT_SIZE", "64KiB");
        Ok(Server { broker: setup.spawn(), kind: Kind::FILA, link })
    };
    let mut nodes = (1..).zip(&addrs).map(start).collect::<Result<Vec<_>>>()?;
    nodes.iter_mut().for_each(|node| node.broker.wait_until_ready());
    Ok(nodes)
}

/// The brokers share a development certificate, which is left in `scratch` for clients.
fn start_felix(old: &Path, scratch: &Path, nodes: &[Server]) -> Result<Vec<Server>> {
    let urls = nodes.iter().filter_map(|node| node.broker.listener(Kind::FILA.http_key));
    let urls = urls.map(|addr| format!("http://{addr}")).collect::<Vec<_>>().join(",");
    Command::new(old.join("felix")).args(["cert"]).env("FELIX_STATE_DIR", scratch).run().success();
    let start = |id: u64| {
        let link = Server::link(&old.join("felix"), scratch, format!("felix-{id}"))?;
        let setup: BrokerBuilder = Broker::felix(&link).env("FELIX_CONTROLPLANE_URL", &urls);
        fs::create_dir_all(setup.data_dir())?;
        fs::copy(scratch.join("dev-identity.pem"), setup.data_dir().join("dev-identity.pem"))?;
        Ok(Server { broker: setup.start(), kind: Kind::FELIX, link })
    };
    (1..=2).map(start).collect()
}

/// Builds the release from git, and gives the directory of its binaries.
fn build_release(debug: bool) -> Result<PathBuf> {
    let source = root().join("target").join(format!("release-{RELEASE}"));
    if !source.join("Cargo.lock").exists() {
        fs::create_dir_all(&source)?;
        let archive = source.join("source.tar");
        tool("git", &format!("archive {RELEASE} --output"))
            .arg(&archive)
            .current_dir(root())
            .text()?;
        tool("tar", "-xf").arg(archive).current_dir(&source).text()?;
    }
    let mut build = cargo("build --locked --package felix-server --package fila-server");
    let target = source.join("target");
    run(build
        .args((!debug).then_some("--release"))
        .env("CARGO_TARGET_DIR", &target)
        .current_dir(source))?;
    Ok(target.join(if debug { "debug" } else { "release" }))
}
