//! The chart, against a real API server and StatefulSet controller, with its pods run in Docker.

mod control_plane;
mod kubelet;
mod pod;

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::json;

use self::control_plane::ControlPlane;
use self::kubelet::Kubelet;
use super::tools::{Run, eventually, items, tool};
use super::{CHECK_TAG, deploy_file, image, passed};

/// The name of every release.
const RELEASE: &str = "demo";
/// The namespace of the one whose pods are run. YAML would take it for a number.
const NAMESPACE: &str = "2024";
/// Marks and names what this check makes in Docker.
const LABEL: &str = "felix-fila-helm";

/// Values that the chart must refuse, and what it must say.
const MISTAKES: [(&str, &str); 12] = [
    ("fila.settings.server.max_inflight=134217728", "max_inflight"),
    ("fila.settings.storage.segment_size=1048576", "segment_size"),
    ("felix.settings.cache_max_bytes=128Mi", "cache_max_bytes"),
    ("fila.replica=3", "replica"),
    ("fila.enabled=false", "felix.replicas=1"),
    ("auth.bootstrap=false", "keySecret"),
    ("fila.settings.cluster.peers=x", "is set by the chart"),
    ("fila.resources.limits.memory=256Mi", "allow at least 320Mi"),
    ("felix.resources.limits.memory=0.5Gi", "budgets come to 512Mi"),
    ("felix.settings.nats_bind=0.0.0.0:4222", "is set by the chart"),
    ("felix.nats.enabled=true,felix.nats.externalAddr=a:4222", "felix.external.addr"),
    ("felix.tokenSecret=ours,auth.enabled=false", "needs auth.enabled"),
];

/// Values, some text, and how often the chart must then render it.
const RENDERED: [(&str, &str, usize); 11] = [
    (EXTERNAL, "name: nats", 0),
    (EXTERNAL, "nats_bind", 0),
    (EXTERNAL, "auth_token", 0),
    (NATS, r#"nats_bind: "[::]:4222""#, 1),
    (NATS, "containerPort: 4222", 1),
    // The Service for clients and the headless one, and then each pod's own too.
    (NATS, "targetPort: nats", 2),
    (EXTERNAL_NATS, "targetPort: nats", 5),
    (EXTERNAL_NATS, r#"FELIX_NATS_ADVERTISE_ADDR, value: "a:4222""#, 1),
    (TOKENS, r#"auth_token_secret_file: "/etc/felix/token/token-secret""#, 1),
    (TOKENS, "mountPath: /etc/felix/token,", 1),
    (TOKENS, r#"name: token, secret: {secretName: "ours""#, 1),
];
const EXTERNAL: &str = "felix.external.addr=a:5000";
const NATS: &str = "felix.external.addr=a:5000,felix.nats.enabled=true";
const EXTERNAL_NATS: &str =
    "felix.external.addr=a:5000,felix.nats.enabled=true,felix.nats.externalAddr=a:4222";
const TOKENS: &str = "felix.tokenSecret=ours";

pub(super) fn check(binaries: &Path) -> Result<()> {
    render()?;
    image::build(binaries, CHECK_TAG)?;
    let dir = tempfile::tempdir()?;
    write_spare_secret(dir.path())?;
    let api = ControlPlane::start(dir.path())?;
    api.declare("cert-manager.io", "Certificate")?;
    api.declare("cert-manager.io", "Issuer")?;
    api.declare("monitoring.coreos.com", "ServiceMonitor")?;
    let mut kubelet = Kubelet::new(&api, dir.path())?;

    for file in fs::read_dir(deploy_file("helm/ci"))? {
        let file = file?.path();
        let name = file.file_stem().and_then(|name| name.to_str()).context("an odd file name")?;
        install(&api, &kubelet, name, &file)?;
    }
    install(&api, &kubelet, NAMESPACE, &deploy_file("helm/values.yaml"))?;
    operate(&api, &mut kubelet)
}

/// The checks that need only `helm`.
fn render() -> Result<()> {
    let template = |values| {
        let mut helm = tool("helm", "template --set");
        helm.arg(values).arg(deploy_file("helm"));
        helm
    };
    for (values, reason) in MISTAKES {
        template(values).refusal(reason)?;
    }
    passed("mistaken values are refused");
    for (values, text, expected) in RENDERED {
        let count = template(values).text()?.matches(text).count();
        ensure!(count == expected, "{values} renders `{text}` {count} times, not {expected}");
    }
    passed("the NATS port and the secret for tokens are there only when asked for");
    Ok(())
}

fn install(api: &ControlPlane, kubelet: &Kubelet, namespace: &str, values: &Path) -> Result<()> {
    tool("helm", "lint --strict --values").arg(values).arg(deploy_file("helm")).text()?;
    let labels = json!({ "pod-security.kubernetes.io/enforce": "restricted" });
    let metadata = json!({ "name": namespace, "labels": labels });
    api.create(&json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": metadata }))?;
    upgrade(api, namespace, "--install --values").arg(values).text()?;
    let pods = kubelet.check_settings(namespace)?;
    passed(format_args!("{namespace}: linted; {pods} pods are admitted and pass `serve --check`"));
    Ok(())
}

fn upgrade(api: &ControlPlane, namespace: &str, args: &str) -> Command {
    let mut helm = api.tool("helm", &format!("upgrade --namespace {namespace} {RELEASE}"));
    helm.arg(deploy_file("helm")).arg("--reuse-values");
    helm.arg(format!("--set=fila.image.tag={CHECK_TAG},felix.image.tag={CHECK_TAG}"));
    helm.args(args.split_whitespace());
    helm
}

/// The life of a release with the default values.
fn operate(api: &ControlPlane, kubelet: &mut Kubelet) -> Result<()> {
    settle(kubelet, 3)?;
    kubelet.exec("demo-fila-1", "fila queue create jobs").text()?;
    kubelet.exec("demo-fila-2", "fila enqueue jobs kept").text()?;
    passed("the pods form a cluster of each broker");
    super::durable_stream(
        |line| kubelet.exec("demo-fila-1", line),
        |line| kubelet.exec("demo-felix-1", line),
    )?;

    let before = kubelet.uids();
    upgrade(api, NAMESPACE, "--set fila.settings.scheduler.quantum=7").text()?;
    settle(kubelet, 3)?;
    for (name, uid) in kubelet.uids() {
        ensure!(
            (uid != before[&name]) == name.contains("fila"),
            "{name} was wrongly kept or replaced"
        );
    }
    let queue = kubelet.exec("demo-fila-3", "fila queue inspect jobs --json").text()?;
    ensure!(queue.contains(r#""quantum":7"#), "the setting is not in force: {queue}");
    passed("a changed setting rolls Fila's pods, and only those");

    api.tool("kubectl", &format!("delete pods --all --wait=false -n {NAMESPACE}")).text()?;
    settle(kubelet, 3)?;
    passed("all pods restart at once");

    for replicas in [4, 3] {
        scale(api, kubelet, replicas)?;
        passed(format_args!("scaling to {replicas} is refused, and the steps that it names work"));
    }
    reinstall(api, kubelet)?;
    passed("uninstalled, and installed again with IPv6 alone, with the same secrets");
    let got = kubelet.exec("demo-fila-1", "fila consume jobs --count 1 --idle 30s").text()?;
    ensure!(got == "kept\n", "the message from the start came back as {got:?}");
    passed("the message from the start is still there");
    Ok(())
}

/// Uninstalls the release, and installs it again over the volumes that are left.
fn reinstall(api: &ControlPlane, kubelet: &mut Kubelet) -> Result<()> {
    let secrets = || {
        let get = format!("get secrets -n {NAMESPACE} -l app.kubernetes.io/instance -o json");
        let list = api.tool("kubectl", &get).json()?;
        anyhow::Ok(Vec::from_iter(items(&list["items"]).iter().map(|it| it["data"].clone())))
    };
    let before = secrets()?;
    ensure!(before.len() == 6, "the chart has made {} secrets", before.len());
    api.tool("helm", &format!("uninstall --namespace {NAMESPACE} {RELEASE}")).text()?;
    // No controller here collects a StatefulSet's pods.
    api.tool("kubectl", &format!("delete pods --all --wait=false -n {NAMESPACE}")).text()?;
    kubelet.move_to_ipv6()?;
    upgrade(api, NAMESPACE, "--install").text()?;
    ensure!(secrets()? == before, "a secret has changed");
    // A pod is told of the others when it starts, so all must exist by then.
    kubelet.check_settings(NAMESPACE)?;
    settle(kubelet, 3)
}

/// Follows the refusal's steps as they are printed.
fn scale(api: &ControlPlane, kubelet: &mut Kubelet, replicas: usize) -> Result<()> {
    let change = format!("--set fila.replicas={replicas}");
    let refusal = upgrade(api, NAMESPACE, &change).refusal("does not change its members")?;
    for step in refusal.lines().filter_map(|line| line.strip_prefix("  ")) {
        if let Some((_, flag)) = step.split_once(" adding ") {
            upgrade(api, NAMESPACE, &format!("{change} {flag}")).text()?;
        } else if let Some((target, line)) = step.split_once(" -- ") {
            let pod = target.rsplit(' ').next().unwrap_or_default();
            eventually(step, || kubelet.sync().and_then(|_| kubelet.exec(pod, line).text()))?;
        } else {
            let args = step.strip_prefix("kubectl ").with_context(|| format!("a step {step:?}"))?;
            // No controller here lifts a claim's protection.
            api.tool("kubectl", args).arg("--wait=false").text()?;
        }
    }
    settle(kubelet, replicas)
}

/// Waits for the rollout, for `nodes` Fila nodes, and for an event to cross between Felix brokers.
fn settle(kubelet: &mut Kubelet, nodes: usize) -> Result<()> {
    kubelet.settle()?;
    eventually("both clusters to serve", || {
        let status = kubelet.exec("demo-fila-1", "fila cluster status --json").json()?;
        let states: Vec<_> = items(&status).iter().map(|node| &node["state"]).collect();
        ensure!(states == vec!["up"; nodes], "{status}");
        let stream = format!("check.{}", std::time::UNIX_EPOCH.elapsed()?.as_millis());
        kubelet.exec("demo-felix-1", &format!("felix pub {stream} hello")).text()?;
        for pod in ["demo-felix-2", "demo-felix-3"] {
            let sub = format!("felix sub {stream} --from earliest --count 1 --idle 5s");
            ensure!(kubelet.exec(pod, &sub).text()? == "hello\n", "{pod} did not get the event");
        }
        Ok(())
    })
}

/// Files that fit any Secret that the chart mounts but does not make.
fn write_spare_secret(dir: &Path) -> Result<()> {
    let (made, spare) = (dir.join("made"), dir.join("spare"));
    tool(deploy_file("compose/secrets.sh"), "").env("SECRETS_DIR", &made).text()?;
    fs::create_dir(&spare)?;
    for (from, to) in [
        ("server.crt", "tls.crt"),
        ("server.key", "tls.key"),
        ("ca.crt", "ca.crt"),
        ("admin.key", "admin-key"),
        ("admin.key", "api-key"),
        ("sqs-master.key", "master-key"),
        ("token.key", "token-secret"),
    ] {
        fs::copy(made.join(from), spare.join(to))?;
    }
    Ok(())
}
