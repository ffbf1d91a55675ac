//! The environment as data, and the rules for variables that no key claims.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};

use crate::error::{nearest, one_line};
use crate::layer::Layer;
use crate::{Error, Key};

/// A set of environment variables. Tests build their own instead of changing the process's.
#[derive(Clone, Default)]
pub struct Env(BTreeMap<String, OsString>);

impl Env {
    /// The variables of this process.
    pub fn process() -> Self {
        std::env::vars_os().collect()
    }

    /// The value of `name`, unless it is unset or empty.
    pub fn get(&self, name: &str) -> Option<&OsStr> {
        self.0.get(name).map(OsString::as_os_str).filter(|value| !value.is_empty())
    }

    pub(crate) fn layer(&self, prefix: &str, keys: &[Key]) -> Result<Layer, Error> {
        let mut layer = Layer::new("env");
        for key in keys {
            let (blank, given): (Vec<_>, Vec<_>) = (key.variables(prefix).into_iter())
                .filter_map(|name| Some((self.0.get(&name)?.to_string_lossy(), name)))
                .partition(|(text, _)| text.trim().is_empty());
            if let Some(((text, name), others)) = given.split_first() {
                layer.set(key, text, name.clone())?;
                for (_, other) in others.iter().filter(|(other, _)| other != text) {
                    layer.warn(&format!("{other} is ignored, because {name} is set too"));
                }
            } else if let Some((_, name)) = blank.into_iter().next() {
                layer.set_blank(key, name)?;
            }
        }
        Ok(layer)
    }

    /// Refuses a prefixed variable that looks like a slip for a `known` one, and warns of others.
    pub(crate) fn check_unknown(
        &self,
        prefix: &str,
        known: &[String],
        warnings: &mut Vec<String>,
    ) -> Result<(), Error> {
        for (name, value) in &self.0 {
            if !name.starts_with(prefix) || known.contains(name) || from_kubernetes(name, value) {
                continue;
            }
            let near = nearest(name, known.iter().map(String::as_str));
            // Two edits turn a name as short as FILA_CA into anything, so they prove no slip.
            match near.filter(|&(edits, real)| edits <= 2 && prefix.len() + edits < real.len()) {
                Some((_, real)) => {
                    let message = format!("{name}: unknown variable; did you mean {real}?");
                    return Err(Error::new(message));
                }
                None => warnings.push(one_line(&format!("{name} is not a setting and is ignored"))),
            }
        }
        Ok(())
    }
}

/// Whether Kubernetes sets such a variable for a Service whose name starts like ours.
fn from_kubernetes(name: &str, value: &OsStr) -> bool {
    let parts: Vec<_> = name.split('_').collect();
    let is_port = |part: &str| part.parse::<u16>().is_ok();
    let is_link = ["tcp://", "udp://", "sctp://"]
        .iter()
        .any(|scheme| value.as_encoded_bytes().starts_with(scheme.as_bytes()));
    (name.ends_with("_PORT") && is_link)
        || name.ends_with("_SERVICE_HOST")
        || parts.windows(2).any(|run| run == ["SERVICE", "PORT"])
        || parts
            .windows(3)
            .any(|run| matches!(run, ["PORT", port, "TCP" | "UDP" | "SCTP"] if is_port(port)))
}

impl<N: Into<OsString>, V: Into<OsString>> FromIterator<(N, V)> for Env {
    fn from_iter<I: IntoIterator<Item = (N, V)>>(variables: I) -> Self {
        let entry = |(name, value): (N, V)| (name.into().to_string_lossy().into(), value.into());
        Self(variables.into_iter().map(entry).collect())
    }
}

/// Names only: values may be secrets.
impl std::fmt::Debug for Env {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_set().entries(self.0.keys()).finish()
    }
}
