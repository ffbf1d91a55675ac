//! `felix cache`.

use std::ffi::OsString;
use std::time::Duration;

use anyhow::{Context, Result};
use felix_fila::felix::Client;
use felix_fila_cli::{note, parse_duration, print};

#[derive(Debug, clap::Subcommand)]
pub(super) enum CacheCommand {
    /// Store a value
    Put {
        /// The key
        key: OsString,
        /// The value
        #[arg(allow_negative_numbers = true)]
        value: OsString,
        /// Have it expire after this long, such as 30s
        #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
        ttl: Option<Duration>,
    },
    /// Print a key's value, or fail if it has none
    Get {
        /// The key
        key: OsString,
    },
    /// Remove a key
    Delete {
        /// The key
        key: OsString,
    },
}

impl CacheCommand {
    pub(super) async fn run(self, client: &Client) -> Result<()> {
        let cache = client.cache();
        let absent = |key: &OsString| format!("the cache has no value for {key:?}");
        match self {
            Self::Put { key, value, ttl } => {
                let put = cache.put(key.as_encoded_bytes(), value.into_encoded_bytes());
                ttl.into_iter().fold(put, |put, ttl| put.ttl(ttl)).await?;
            }
            Self::Get { key } => {
                let value =
                    cache.get(key.as_encoded_bytes()).await?.with_context(|| absent(&key))?;
                print([&value[..], b"\n"].concat())?;
            }
            Self::Delete { key } => {
                if !cache.delete(key.as_encoded_bytes()).await? {
                    note(absent(&key));
                }
            }
        }
        Ok(())
    }
}
