//! Kubernetes without nodes, on loopback: etcd, the API server and the StatefulSet controller.

use std::fs::{self, File};
use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::{Child, Command};

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::deploy::tools::{Run, eventually, tool};

/// Dropping it stops its processes.
pub(super) struct ControlPlane {
    dir: PathBuf,
    processes: Vec<Child>,
}

impl ControlPlane {
    pub(super) fn start(dir: &Path) -> Result<Self> {
        let mut this = Self { dir: dir.into(), processes: Vec::new() };
        let [clients, peers, api] = free_ports()?;
        let token = tool("openssl", "rand -hex 32").text()?.trim().to_owned();
        tool("openssl", "genrsa -out accounts.key 2048").current_dir(dir).text()?;
        fs::write(dir.join("tokens.csv"), format!("{token},check,check,system:masters\n"))?;
        let cluster = json!({
            "server": format!("https://127.0.0.1:{api}"),
            "certificate-authority": "certs/apiserver.crt",
        });
        let kubeconfig = json!({
            "current-context": "check",
            "contexts": [{ "name": "check", "context": { "cluster": "check", "user": "check" } }],
            "clusters": [{ "name": "check", "cluster": cluster }],
            "users": [{ "name": "check", "user": { "token": token } }],
        });
        fs::write(dir.join("kubeconfig"), kubeconfig.to_string())?;

        let (etcd, peer) =
            (format!("http://127.0.0.1:{clients}"), format!("http://127.0.0.1:{peers}"));
        let flags = format!(
            "--listen-client-urls={etcd} --advertise-client-urls={etcd} --listen-peer-urls={peer}
             --initial-advertise-peer-urls={peer} --initial-cluster=default={peer}"
        );
        this.spawn("etcd", &flags)?;
        let flags = format!(
            "--etcd-servers={etcd} --bind-address=127.0.0.1 --secure-port={api} --cert-dir=certs
             --advertise-address=127.0.0.1 --endpoint-reconciler-type=none
             --token-auth-file=tokens.csv --authorization-mode=RBAC
             --service-cluster-ip-range=10.96.0.0/16 --service-account-issuer=check
             --service-account-key-file=accounts.key --service-account-signing-key-file=accounts.key"
        );
        this.spawn("kube-apiserver", &flags)?;
        eventually("kube-apiserver", || this.tool("kubectl", "get --raw /readyz").text())?;
        let flags = "--kubeconfig=kubeconfig --controllers=statefulset,serviceaccount
                     --leader-elect=false --secure-port=0";
        this.spawn("kube-controller-manager", flags)?;
        Ok(this)
    }

    /// `kubectl` or `helm`, which can reach only this cluster.
    pub(super) fn tool(&self, program: &str, args: &str) -> Command {
        let mut command = tool(program, args);
        command.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        command.env("HOME", &self.dir).env("KUBECONFIG", self.dir.join("kubeconfig"));
        command
    }

    pub(super) fn create(&self, object: &Value) -> Result<()> {
        self.tool("kubectl", "create -f -").input(&object.to_string())?.text().map(drop)
    }

    /// Makes an operator's kind known, with no schema.
    pub(super) fn declare(&self, group: &str, kind: &str) -> Result<()> {
        let plural = kind.to_lowercase() + "s";
        let schema = json!({ "type": "object", "x-kubernetes-preserve-unknown-fields": true });
        self.create(&json!({
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": { "name": format!("{plural}.{group}") },
            "spec": {
                "group": group,
                "scope": "Namespaced",
                "names": { "kind": kind, "plural": plural },
                "versions": [{
                    "name": "v1", "served": true, "storage": true,
                    "schema": { "openAPIV3Schema": schema },
                }],
            },
        }))
    }

    fn spawn(&mut self, program: &str, flags: &str) -> Result<()> {
        let log = File::create(self.dir.join(format!("{program}.log")))?;
        let mut command = self.tool(program, flags);
        command.current_dir(&self.dir).stdout(log.try_clone()?).stderr(log);
        self.processes.push(command.spawn().with_context(|| format!("cannot run {program}"))?);
        Ok(())
    }
}

impl Drop for ControlPlane {
    fn drop(&mut self) {
        for process in self.processes.iter_mut().rev() {
            _ = process.kill();
            _ = process.wait();
        }
    }
}

fn free_ports() -> Result<[u16; 3]> {
    let bind = || TcpListener::bind((Ipv4Addr::LOCALHOST, 0));
    let [a, b, c] = [bind()?, bind()?, bind()?];
    Ok([a.local_addr()?.port(), b.local_addr()?.port(), c.local_addr()?.port()])
}
