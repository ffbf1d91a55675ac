//! API keys as they cross the wire. A grant is text, such as `produce:emails.*`.

use std::fmt;

use serde::{Deserialize, Serialize};

/// An API key's secret, which stays out of `Debug`.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[cfg_attr(feature = "schema", schemars(inline))]
#[serde(transparent)]
pub struct Secret(pub String);

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<hidden>")
    }
}

/// A key that has just been made.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct NewKey {
    /// What names it in listings and logs.
    pub id: String,
    /// Its secret, which is never shown again. A certificate's key has none.
    pub secret: Option<Secret>,
}

/// A key, without its secret.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[cfg_attr(feature = "schema", schemars(rename = "ApiKey"))]
pub struct KeySummary {
    /// Its id.
    pub id: String,
    /// What it is for, or the name in its certificates.
    pub name: String,
    /// It stands for client certificates.
    pub certificate: bool,
    /// It signs SQS requests.
    pub sqs: bool,
    /// What it may do.
    pub grants: Vec<String>,
    /// When it was made, in Unix milliseconds.
    pub created_at: u64,
}
