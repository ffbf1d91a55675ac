//! The runtime store.

use felix_fila_runtime_store::Refused;
use felix_fila_wire::fila::{
    Code, WireError,
    admin::{PAGE, Page},
};

use crate::{limits, meta::Meta, registry::Change};

pub(crate) async fn set(
    meta: &Meta,
    key: String,
    value: String,
    request: Option<u64>,
) -> Result<(), WireError> {
    meta.change_once(request, move |registry| match registry.config().check_set(&key, &value) {
        Ok(()) => Ok((Some(Change::SetConfig { key, value }), ())),
        Err(full @ Refused::Full) => Err(WireError::refused(Code::LIMIT, full.to_string())),
        Err(other) => Err(WireError::invalid(other.to_string())),
    })
    .await
}

pub(crate) async fn delete(meta: &Meta, key: String) -> Result<bool, WireError> {
    meta.change(move |registry| {
        let existed = registry.config().get(&key).is_some();
        Ok((existed.then_some(Change::DeleteConfig(key)), existed))
    })
    .await
}

pub(super) fn list(meta: &Meta, prefix: &str, after: Option<String>) -> Page<(String, String)> {
    let snapshot = meta.store.snapshot();
    let mut entries = snapshot.list_after(prefix, after.as_deref().unwrap_or_default());
    let (mut items, mut bytes) = (Vec::new(), 0);
    while items.len() < PAGE as usize && bytes < limits::PAGE_BYTES {
        let Some((key, value)) = entries.next() else { break };
        bytes += key.len() + value.len();
        items.push((key.to_owned(), value.to_owned()));
    }
    super::page(items, entries.next().is_some(), |(key, _)| key.clone())
}
