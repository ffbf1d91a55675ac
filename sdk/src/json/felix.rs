//! Reading what Felix delivers as JSON.

use serde::Deserialize;

use super::{Error, read};
use crate::felix::Event;

impl Event {
    /// Its payload, read as JSON. This needs the feature `json`.
    ///
    /// ```no_run
    /// # use felix_fila::json;
    /// # async fn example(client: felix_fila::Client) -> Result<(), Box<dyn std::error::Error>> {
    /// let reply = client.request("quotes", json::encode(&["eur", "usd"])?).await?;
    /// let rate: f64 = reply.json()?;
    /// # Ok(()) }
    /// ```
    pub fn json<'a, T: Deserialize<'a>>(&'a self) -> Result<T, Error> {
        read(self.payload())
    }
}
