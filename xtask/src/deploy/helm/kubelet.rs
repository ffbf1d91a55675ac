//! A stand-in for the kubelet. It runs one namespace's pods in Docker, and reports their probes, so
//! that the real StatefulSet controller decides when each is replaced.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::SystemTime;

use anyhow::{Result, ensure};
use felix_fila_harness::http_get;
use serde_json::{Value, json};

use super::control_plane::ControlPlane;
use super::pod::Pod;
use super::{LABEL, NAMESPACE};
use crate::deploy::tools::{Run, eventually, items, plain, tool};

/// A unique local prefix, since a daemon need not have a pool of IPv6 addresses.
const IPV6_PREFIX: &str = "fd5c:9e21:7b04::";

/// Dropping it removes its containers, volumes and network.
pub(super) struct Kubelet<'a> {
    api: &'a ControlPlane,
    dir: PathBuf,
    /// By the pod's name.
    running: BTreeMap<String, Container>,
    is_ipv6: bool,
}

struct Container {
    uid: String,
    ip: IpAddr,
    is_ready: bool,
}

impl<'a> Kubelet<'a> {
    /// `dir` has `spare`, the files that stand in for a Secret that somebody else would make.
    pub(super) fn new(api: &'a ControlPlane, dir: &Path) -> Result<Self> {
        clean_up();
        tool("docker", &format!("network create --internal --label {LABEL} {LABEL}")).text()?;
        Ok(Self { api, dir: dir.into(), running: BTreeMap::new(), is_ipv6: false })
    }

    /// Waits until the controller has made all pods of `namespace`, which means that pod security
    /// has admitted them, and runs each with `--check`. Gives their number.
    pub(super) fn check_settings(&self, namespace: &str) -> Result<usize> {
        let objects = eventually("the pods to be admitted", || {
            let objects = self.objects(namespace)?;
            let replicas = |set: &Value| set["spec"]["replicas"].as_u64();
            let wanted: u64 = of_kind(&objects, "StatefulSet").filter_map(replicas).sum();
            let made = of_kind(&objects, "Pod").count() as u64;
            ensure!(made > 0 && made == wanted, "only {made} exist");
            Ok(objects)
        })?;
        for pod in pods(&objects) {
            let mut run = tool("docker", "run --rm --network=none");
            pod.describe(&mut run, &self.dir, &self.dir.join("spare"))?;
            let output = run.arg("--check").output()?;
            let said = String::from_utf8_lossy(&output.stderr);
            ensure!(said == "the configuration is valid\n", "{}: {said}", pod.name());
        }
        Ok(pods(&objects).count())
    }

    /// Runs the pods until each is ready and has its StatefulSet's latest settings.
    pub(super) fn settle(&mut self) -> Result<()> {
        let settled = eventually("the rollout", || {
            let objects = self.sync()?;
            for set in of_kind(&objects, "StatefulSet") {
                let (status, replicas) = (&set["status"], &set["spec"]["replicas"]);
                let counts = ["replicas", "readyReplicas", "updatedReplicas"];
                let is_done = status["observedGeneration"] == set["metadata"]["generation"]
                    && counts.iter().all(|count| status[count] == *replicas);
                ensure!(is_done, "{} is at {status}", set["metadata"]["name"]);
            }
            ensure!(self.running.values().all(|one| one.is_ready), "a pod is not ready");
            Ok(())
        });
        settled.inspect_err(|_| {
            for name in self.running.keys() {
                _ = tool("docker", &format!("logs --tail 20 {LABEL}-{name}")).status();
            }
        })
    }

    /// Starts and stops containers to match the pods, and reports what the probes say.
    pub(super) fn sync(&mut self) -> Result<Vec<Value>> {
        let objects = self.objects(NAMESPACE)?;
        let is_gone =
            |_: &String, one: &mut Container| pods(&objects).all(|pod| pod.uid() != one.uid);
        let gone = self.running.extract_if(.., is_gone).map(|(name, _)| format!("{LABEL}-{name}"));
        let gone: Vec<_> = gone.collect();
        if !gone.is_empty() {
            tool("docker", "stop").args(&gone).text()?;
            tool("docker", "rm").args(&gone).text()?;
        }
        for pod in pods(&objects) {
            if !self.running.contains_key(&pod.name()) {
                self.running.insert(pod.name(), self.start(&pod, &objects)?);
            }
            let container = self.running.get_mut(&pod.name()).expect("it was just started");
            let passes = |which| {
                let (port, path) = pod.probe(which)?;
                let answer = http_get(SocketAddr::new(container.ip, port), &path);
                anyhow::Ok(answer.is_ok_and(|(status, _)| status == 200))
            };
            let is_ready = passes("livenessProbe")? && passes("readinessProbe")?;
            if is_ready != container.is_ready {
                report(self.api, &pod, is_ready)?;
                container.is_ready = is_ready;
            }
        }
        Ok(objects)
    }

    /// Waits for the pods to be gone, and gives later ones a network on which names and probes are
    /// IPv6 alone. A daemon before Docker 28 cannot leave IPv4 out, so its resolver is not used.
    pub(super) fn move_to_ipv6(&mut self) -> Result<()> {
        eventually("the pods to go", || {
            self.sync()?;
            ensure!(self.running.is_empty(), "some still run");
            Ok(())
        })?;
        tool("docker", &format!("network rm {LABEL}")).text()?;
        let create = format!("network create --internal --ipv6 --subnet {IPV6_PREFIX}/64 --label");
        self.is_ipv6 = true;
        tool("docker", &create).args([LABEL, LABEL]).text().map(drop)
    }

    /// What `kubectl exec` would run.
    pub(super) fn exec(&self, pod: &str, line: &str) -> Command {
        tool("docker", &format!("exec {LABEL}-{pod} {line}"))
    }

    /// Each running pod's name, and the id that tells it from its replacement.
    pub(super) fn uids(&self) -> BTreeMap<String, String> {
        self.running.iter().map(|(name, one)| (name.clone(), one.uid.clone())).collect()
    }

    fn start(&self, pod: &Pod, objects: &[Value]) -> Result<Container> {
        let name = format!("{LABEL}-{}", pod.name());
        let mut run = tool("docker", &format!("run --detach --no-healthcheck --name {name}"));
        run.args(["--label", LABEL, "--network", LABEL]);
        if self.is_ipv6 {
            for (number, other) in (2..).zip(pods(objects)) {
                let ip = format!("{IPV6_PREFIX}{number}");
                run.args(other.dns_names().iter().map(|name| format!("--add-host={name}:{ip}")));
                run.args((other.name() == pod.name()).then(|| format!("--ip6={ip}")));
            }
        } else {
            run.args(pod.dns_names().iter().map(|name| format!("--network-alias={name}")));
        }
        pod.describe(&mut run, &self.dir, &self.dir.join("spare"))?;
        run.text()?;
        let found = tool("docker", "inspect").arg(name).json()?;
        let network = &found[0]["NetworkSettings"]["Networks"][LABEL];
        let ip = plain(&network[if self.is_ipv6 { "GlobalIPv6Address" } else { "IPAddress" }])
            .parse()?;
        Ok(Container { uid: pod.uid(), ip, is_ready: false })
    }

    fn objects(&self, namespace: &str) -> Result<Vec<Value>> {
        let kinds = "statefulsets,pods,services,configmaps,secrets";
        let list =
            self.api.tool("kubectl", &format!("get {kinds} -n {namespace} -o json")).json()?;
        Ok(items(&list["items"]).to_vec())
    }
}

impl Drop for Kubelet<'_> {
    fn drop(&mut self) {
        clean_up();
    }
}

fn report(api: &ControlPlane, pod: &Pod, is_ready: bool) -> Result<()> {
    let ready = json!({
        "type": "Ready",
        "status": if is_ready { "True" } else { "False" },
        "lastTransitionTime": humantime::format_rfc3339_seconds(SystemTime::now()).to_string(),
    });
    let patch = json!({ "status": { "phase": "Running", "conditions": [ready] } });
    let args = format!("patch pod {} -n {NAMESPACE} --subresource=status -p", pod.name());
    api.tool("kubectl", &args).arg(patch.to_string()).text().map(drop)
}

fn of_kind<'a>(objects: &'a [Value], kind: &'a str) -> impl Iterator<Item = &'a Value> {
    objects.iter().filter(move |object| object["kind"] == kind)
}

fn pods(namespace: &[Value]) -> impl Iterator<Item = Pod<'_>> {
    of_kind(namespace, "Pod").map(|object| Pod { object, namespace })
}

/// Removes what has this check's label, also after an interrupted run.
fn clean_up() {
    for (list, remove) in
        [("ps --all", "rm --force"), ("volume ls", "volume rm"), ("network ls", "network rm")]
    {
        let ids = tool("docker", &format!("{list} --quiet --filter label={LABEL}")).text();
        _ = tool("docker", &format!("{remove} {}", ids.unwrap_or_default())).text();
    }
}
