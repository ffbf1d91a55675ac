//! Both compose files, used as `docs/docker.md` says to.

use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use tempfile::TempDir;

use super::tools::{Run, eventually, items, tool};
use super::{CHECK_TAG, deploy_file, durable_stream, image, passed};

const PROJECT: &str = "felix-fila-check";
/// Keeps clear of a cluster on the usual ports.
const PORT_PREFIX: &str = "1";
/// Enough that each of three brokers owns some.
const STREAMS: usize = 24;

pub(super) fn check(binaries: &Path) -> Result<()> {
    image::build(binaries, CHECK_TAG)?;
    Project::new("single.yml", binaries)?.explain(single)?;
    Project::new("cluster.yml", binaries)?.explain(cluster)
}

fn single(project: &Project) -> Result<()> {
    project.up(2)?;
    project.host("fila queue create jobs").text()?;
    project.enqueue("single")?;
    project.drain(&["single"])?;
    fan_out(|line| project.host(line))?;
    passed("single.yml serves the host");
    durable_stream(|line| project.host(line), |line| project.host(line))?;
    Ok(())
}

fn cluster(project: &Project) -> Result<()> {
    let host = |line: &str| project.host(line);
    project.compose("--profile monitoring config").text()?;
    project.up(6)?;
    project.all_nodes_up()?;
    passed("six containers are healthy");

    host("fila queue list --api-key-file=").refusal("API key")?;
    host("fila queue list --ca=").refusal("TLS")?;
    host("env -u FELIX_API_KEY_FILE felix stats").refusal("API key")?;
    host(r#"felix stats --ca "$0/node-ca.crt""#).refusal("cannot trust")?;
    passed("both brokers insist on TLS and a key");

    host("fila queue create jobs").text()?;
    // The containers' names mean nothing to the host, so it can only use the published ports.
    for (node, step) in [(1, 0), (2, 10), (3, 20)] {
        let addr = |port: u16| format!("--addr 127.0.0.1:{PORT_PREFIX}{}", port + step);
        host(&format!("fila enqueue jobs once {}", addr(5555))).text()?;
        let got = host(&format!("fila consume jobs --count 1 --idle 30s {}", addr(5555))).text()?;
        ensure!(got == "once\n", "fila-{node} delivered {got:?}");
        fan_out(|line| host(&format!("{line} {}", addr(5000))))?;
    }
    passed("the host is served from any one published address");
    let inside =
        |line: &str| project.compose(&format!("exec -T felix-1 {line} --addr felix-2:5000"));
    fan_out(inside)?;
    project.compose("exec -T fila-1 fila enqueue jobs inside --addr fila-2:5555").text()?;
    let got =
        project.compose("exec -T fila-1 fila consume jobs --count 1 --addr fila-3:5555").text()?;
    ensure!(got == "inside\n", "a container received {got:?}");
    passed("containers are served from the internal addresses");

    durable_stream(host, host)?;

    project.enqueue("before")?;
    let nodes = host("fila cluster status --json").json()?;
    let leader = items(&nodes).iter().max_by_key(|node| node["queues_led"].as_u64());
    let victims = format!("fila-{} felix-1", leader.map_or(&1.into(), |node| &node["id"]));
    tool("docker", "kill").args(project.containers(&victims)?).text()?;
    project.enqueue("during")?;
    fan_out(host)?;
    passed(format_args!("both serve after `docker kill` of {victims}"));

    project.compose("down").text()?;
    project.up(6)?;
    project.all_nodes_up()?;
    project.drain(&["before", "during"])?;
    fan_out(host)?;
    passed("every message is there after `down` and `up`");
    Ok(())
}

/// Publishes to streams on every broker, and reads them all back through one pattern. A change of
/// brokers that is under way empties replay rings, so it tries again.
fn fan_out(client: impl Fn(&str) -> Command) -> Result<()> {
    eventually("events from every Felix broker", || {
        let prefix = std::time::UNIX_EPOCH.elapsed()?.as_millis();
        for n in 0..STREAMS {
            client(&format!("felix pub {prefix}.{n} {n}")).text()?;
        }
        let sub = format!("felix sub {prefix}.* --from earliest --count {STREAMS} --idle 10s");
        let mut got: Vec<usize> = client(&sub).text()?.lines().flat_map(str::parse).collect();
        got.sort_unstable();
        ensure!(got.iter().copied().eq(0..STREAMS), "of {STREAMS} events, received {got:?}");
        Ok(())
    })
}

fn messages(batch: &str) -> impl Iterator<Item = String> {
    (0..500).map(move |n| format!("{batch}-{n}\n"))
}

/// One compose file with its secrets. Dropping it removes its containers and volumes.
struct Project<'a> {
    file: &'static str,
    binaries: &'a Path,
    secrets: TempDir,
    has_plugin: bool,
}

impl<'a> Project<'a> {
    fn new(file: &'static str, binaries: &'a Path) -> Result<Self> {
        let has_plugin = tool("docker", "compose version").text().is_ok();
        let project = Self { file, binaries, secrets: TempDir::new()?, has_plugin };
        project.with_variables(tool(deploy_file("compose/secrets.sh"), "")).text()?;
        // What an interrupted run has left.
        project.compose("down --volumes --remove-orphans").text()?;
        Ok(project)
    }

    /// Runs `steps`, and adds the containers' last words to a failure.
    fn explain(self, steps: fn(&Self) -> Result<()>) -> Result<()> {
        steps(&self).inspect_err(|_| _ = self.compose("logs --tail 20").status())
    }

    fn compose(&self, args: &str) -> Command {
        let mut command =
            if self.has_plugin { tool("docker", "compose") } else { tool("docker-compose", "") };
        command.args(["--project-name", PROJECT, "--file", self.file]).args(args.split(' '));
        self.with_variables(command)
    }

    fn with_variables(&self, mut command: Command) -> Command {
        command.current_dir(deploy_file("compose")).env("SECRETS_DIR", self.secrets.path());
        command.envs([("IMAGE_TAG", CHECK_TAG), ("PORT_PREFIX", PORT_PREFIX)]);
        command.envs([("EXTERNAL_HOST", "127.0.0.1"), ("BIND_ADDR", "127.0.0.1")]);
        command
    }

    /// A command line in a shell on the host that has read the `env` of `secrets.sh`.
    fn host(&self, line: &str) -> Command {
        let mut shell = tool("sh", "-c");
        shell.arg(format!(r#". "$0/env"; PATH="$1:$PATH"; {line}"#));
        shell.arg(self.secrets.path()).arg(self.binaries);
        shell
    }

    fn containers(&self, services: &str) -> Result<Vec<String>> {
        let ids = self.compose(format!("ps -q {services}").trim()).text()?;
        Ok(ids.lines().map(String::from).collect())
    }

    fn up(&self, count: usize) -> Result<()> {
        self.compose("up --detach --no-build").text()?;
        let containers = self.containers("")?;
        eventually("the health checks", || {
            let mut inspect = tool("docker", "inspect --format {{.State.Health.Status}}");
            let states = inspect.args(&containers).text()?;
            ensure!(states == "healthy\n".repeat(count), "they say {states:?}");
            Ok(())
        })
    }

    fn all_nodes_up(&self) -> Result<()> {
        eventually("three of each broker", || {
            let nodes = self.host("fila cluster status --json").json()?;
            let up = items(&nodes).iter().filter(|node| node["state"] == "up").count();
            ensure!(up == 3, "{nodes}");
            let brokers = self.host("fila cluster brokers --json").json()?;
            ensure!(items(&brokers).len() == 3, "{brokers}");
            Ok(())
        })
    }

    fn enqueue(&self, batch: &str) -> Result<()> {
        let lines: String = messages(batch).collect();
        self.host("fila enqueue jobs").input(&lines)?.text().map(drop)
    }

    fn drain(&self, batches: &[&str]) -> Result<()> {
        let sent: Vec<_> = batches.iter().flat_map(|batch| messages(batch)).collect();
        let got =
            self.host(&format!("fila consume jobs --count {} --idle 30s", sent.len())).text()?;
        ensure!(got == sent.concat(), "sent {} messages, but received:\n{got}", sent.len());
        Ok(())
    }
}

impl Drop for Project<'_> {
    fn drop(&mut self) {
        _ = self.compose("down --volumes --timeout 0").text();
    }
}
