//! The command line of one kind of broker, pointed at all of its nodes.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::{Output, Stdio};

use anyhow::{Result, ensure};
use felix_fila_harness::Kind;
use tokio::process::{Child, Command};

use super::node::Node;

#[derive(Debug)]
pub(super) struct Clients {
    pub(super) program: PathBuf,
    pub(super) env: Vec<(String, OsString)>,
}

impl Clients {
    /// For the nodes of this kind, which are ready.
    pub(super) fn of(kind: &Kind, nodes: &[Node]) -> Self {
        let nodes: Vec<_> = nodes.iter().filter(|node| node.plan.kind == kind).collect();
        let addrs: Vec<_> =
            nodes.iter().map(|node| node.addr(kind.client_key).to_string()).collect();
        let mut env = vec![(kind.variable("addr"), addrs.join(",").into())];
        // Felix's clients trust the development certificate that they find there.
        if let Some(dir) = nodes[0].plan.dir.as_ref().filter(|_| kind == Kind::FELIX) {
            env.push((kind.dir_variable.into(), dir.into()));
        }
        Self { program: nodes[0].plan.program.clone(), env }
    }

    /// A client that ends when it is dropped. `args` is split at spaces.
    pub(super) fn command(&self, args: &str) -> Command {
        let mut command = Command::new(&self.program);
        command.args(args.split(' ')).envs(self.env.iter().cloned()).kill_on_drop(true);
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    /// Runs a client to success, and gives its stdout.
    pub(super) async fn run(&self, args: &str) -> Result<String> {
        finish(self.command(args).spawn()?).await
    }

    /// Gives a queue or a topic these settings. A kept data directory has it already.
    pub(super) async fn declare(&self, kind: &str, name: &str, settings: &str) -> Result<()> {
        let exists = self.run(&format!("{kind} inspect {name}")).await.is_ok();
        let verb = if exists { "update" } else { "create" };
        self.run(&format!("{kind} {verb} {name} {settings}")).await.map(drop)
    }
}

pub(super) async fn finish(client: Child) -> Result<String> {
    let Output { status, stdout, stderr } = client.wait_with_output().await?;
    ensure!(status.success(), "{} ({status})", String::from_utf8_lossy(&stderr).trim());
    Ok(String::from_utf8_lossy(&stdout).into())
}
