//! Typed payloads, as JSON through serde. This needs the cargo feature `json`.
//!
//! [`encode`] makes the payload of any call: an enqueue, a publish, a request, a reply, a result,
//! a schedule or a cache entry. What arrives has a method `json`, and [`decode`] reads bare bytes.
//! Nothing is added to the JSON, so the other side may be in any language.
//!
//! ```no_run
//! # #[cfg(feature = "fila")]
//! # async fn example(client: felix_fila::Client) -> Result<(), Box<dyn std::error::Error>> {
//! # async fn send(_: &str) -> std::io::Result<()> { Ok(()) }
//! use felix_fila::json;
//!
//! #[derive(serde::Serialize, serde::Deserialize)]
//! struct Email {
//!     to: String,
//! }
//!
//! client.enqueue("emails", json::encode(&Email { to: "ada@example.com".into() })?).await?;
//! client.worker("emails").run_json(|_job, email: Email| async move { send(&email.to).await }).await?;
//! # Ok(()) }
//! ```

#[cfg(feature = "felix")]
mod felix;
#[cfg(feature = "fila")]
mod fila;

use std::any::type_name;

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// Why a value and JSON do not fit. It names the type, and the field that could not be read.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

/// The JSON of `value`, as a payload. It fails for what JSON cannot hold, such as a map with
/// tuples for keys.
///
/// ```
/// # use felix_fila::json;
/// assert_eq!(json::encode(&("eur", 1.08))?, r#"["eur",1.08]"#);
/// # Ok::<(), json::Error>(())
/// ```
pub fn encode<T: Serialize + ?Sized>(value: &T) -> Result<Bytes, Error> {
    let failed = |why| Error(format!("cannot write {} as JSON: {why}", type_name::<T>()));
    serde_json::to_vec(value).map(Bytes::from).map_err(failed)
}

/// Reads bare bytes, such as a cache entry or a job's result.
///
/// ```no_run
/// # #[cfg(feature = "felix")]
/// # async fn example(cache: felix_fila::felix::Cache) -> Result<(), Box<dyn std::error::Error>> {
/// # use felix_fila::json;
/// cache.put("cart:7", json::encode(&[17, 18])?).await?;
/// let cart: Option<Vec<u32>> = cache.get("cart:7").await?.map(json::decode).transpose()?;
/// # Ok(()) }
/// ```
pub fn decode<T: DeserializeOwned>(bytes: impl AsRef<[u8]>) -> Result<T, Error> {
    read(bytes.as_ref())
}

fn read<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T, Error> {
    serde_json::from_slice(bytes).map_err(|error| {
        // Following the path costs time, so only what has failed is read that way.
        let again = &mut serde_json::Deserializer::from_slice(bytes);
        let located = serde_path_to_error::deserialize::<_, T>(again).err();
        let why = located.map_or_else(|| error.to_string(), |located| located.to_string());
        Error(format!("cannot read {} from JSON: {why}", type_name::<T>()))
    })
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn an_error_names_the_type_and_the_field() {
        let error = decode::<BTreeMap<String, Vec<u8>>>(r#"{"sizes":[1,300]}"#).unwrap_err().0;
        assert!(error.contains("BTreeMap") && error.contains("sizes[1]: invalid value"), "{error}");
    }

    #[test]
    fn nothing_may_follow_the_value() {
        assert!(decode::<u8>("1 2").unwrap_err().0.contains("trailing characters"));
    }

    #[test]
    fn what_json_cannot_hold_is_an_error() {
        let error = encode(&BTreeMap::from([((1, 2), 3)])).unwrap_err().0;
        assert!(error.contains("key must be a string"), "{error}");
    }
}
