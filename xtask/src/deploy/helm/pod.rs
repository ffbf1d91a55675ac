//! A pod as the arguments of `docker run`.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use crate::deploy::tools::{items, plain};

/// A pod of one container, with the other objects of its namespace.
pub(super) struct Pod<'a> {
    pub(super) object: &'a Value,
    pub(super) namespace: &'a [Value],
}

impl Pod<'_> {
    pub(super) fn name(&self) -> String {
        plain(&self.object["metadata"]["name"])
    }

    pub(super) fn uid(&self) -> String {
        plain(&self.object["metadata"]["uid"])
    }

    fn container(&self) -> &Value {
        &self.object["spec"]["containers"][0]
    }

    /// Adds everything up to the container's own arguments. Mounted files are written under `dir`,
    /// and a Secret that does not exist is replaced by the directory `spare`.
    pub(super) fn describe(&self, run: &mut Command, dir: &Path, spare: &Path) -> Result<()> {
        let (container, security) = (self.container(), &self.object["spec"]["securityContext"]);
        run.arg(format!("--user={}:{}", security["runAsUser"], security["runAsGroup"]));
        run.args(["--read-only", "--cap-drop=ALL", "--security-opt=no-new-privileges"]);
        run.args(self.variables()?.iter().map(|(name, value)| format!("--env={name}={value}")));
        for mount in items(&container["volumeMounts"]) {
            let volumes = items(&self.object["spec"]["volumes"]);
            let volume = volumes.iter().find(|volume| volume["name"] == mount["name"]);
            let volume = volume.with_context(|| format!("no volume for {mount}"))?;
            let path = plain(&mount["mountPath"]);
            if let Some(claim) = volume["persistentVolumeClaim"]["claimName"].as_str() {
                run.arg(format!(
                    "--mount=source={label}-{claim},target={path},volume-label={label}",
                    label = super::LABEL
                ));
                continue;
            }
            let files = dir.join(self.uid()).join(plain(&mount["name"]));
            let source = if self.write_files(volume, &files)? { &files } else { spare };
            run.arg(format!("--volume={}:{path}:ro", source.display()));
        }
        run.arg(plain(&container["image"])).args(items(&container["args"]).iter().map(plain));
        Ok(())
    }

    /// The names under which Services make it known. Its own name is there from the start only if
    /// the headless Service says so, and that is the only case that a node can start in.
    pub(super) fn dns_names(&self) -> Vec<String> {
        let (meta, spec) = (&self.object["metadata"], &self.object["spec"]);
        let selects = |service: &&Value| {
            let selector = service["spec"]["selector"].as_object().into_iter().flatten();
            service["kind"] == "Service"
                && selector.into_iter().all(|(k, v)| meta["labels"][k] == *v)
        };
        let name = |service: &Value| {
            let (service, offer) = (&service["metadata"]["name"], &service["spec"]);
            let name =
                format!("{}.{}.svc.cluster.local", plain(service), plain(&meta["namespace"]));
            if offer["clusterIP"] != "None" {
                return Some(name);
            }
            (offer["publishNotReadyAddresses"] == true && *service == spec["subdomain"])
                .then(|| format!("{}.{name}", plain(&spec["hostname"])))
        };
        self.namespace.iter().filter(selects).filter_map(name).collect()
    }

    /// The port and path of `readinessProbe` or `livenessProbe`.
    pub(super) fn probe(&self, which: &str) -> Result<(u16, String)> {
        let get = &self.container()[which]["httpGet"];
        let port =
            items(&self.container()["ports"]).iter().find(|port| port["name"] == get["port"]);
        let port = port.with_context(|| format!("{which} names no port of the container"))?;
        Ok((plain(&port["containerPort"]).parse()?, plain(&get["path"])))
    }

    fn variables(&self) -> Result<Vec<(String, String)>> {
        let mut variables: Vec<(String, String)> = Vec::new();
        for entry in items(&self.container()["env"]) {
            let value = match entry["valueFrom"]["fieldRef"]["fieldPath"].as_str() {
                Some(field) => {
                    let label = field.split('\'').nth(1).context("only labels are supported")?;
                    plain(&self.object["metadata"]["labels"][label])
                }
                None => variables.iter().fold(plain(&entry["value"]), |text, (name, value)| {
                    text.replace(&format!("$({name})"), value)
                }),
            };
            variables.push((plain(&entry["name"]), value));
        }
        Ok(variables)
    }

    /// Says whether the volume's ConfigMap or Secret exists.
    fn write_files(&self, volume: &Value, dir: &Path) -> Result<bool> {
        let (kind, name) = match volume.get("secret") {
            Some(secret) => ("Secret", &secret["secretName"]),
            None => ("ConfigMap", &volume["configMap"]["name"]),
        };
        let is_source =
            |object: &&Value| object["kind"] == kind && object["metadata"]["name"] == *name;
        let Some(source) = self.namespace.iter().find(is_source) else { return Ok(false) };
        fs::create_dir_all(dir)?;
        for (file, text) in source["data"].as_object().into_iter().flatten() {
            let text = plain(text);
            let bytes = if kind == "Secret" { BASE64_STANDARD.decode(text)? } else { text.into() };
            fs::write(dir.join(file), bytes)?;
        }
        Ok(true)
    }
}
