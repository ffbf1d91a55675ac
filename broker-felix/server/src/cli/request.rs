//! `felix request`.

use std::time::Duration;

use anyhow::{Result, bail};
use felix_fila::felix::Client;
use felix_fila_cli::{Output, escape, parse_duration, parse_header};
use felix_server::event_json::EventJson;

/// The header by which NATS services say that they failed, and the one that has a number for it.
pub(super) const FAILURE: [&str; 2] = ["Nats-Service-Error", "Nats-Service-Error-Code"];

#[derive(Debug, clap::Args)]
pub(super) struct Request {
    /// The stream that its responders subscribe to
    stream: String,
    /// The request
    #[arg(default_value = "", hide_default_value = true)]
    payload: String,
    /// A header; may be repeated
    #[arg(short = 'H', long = "header", value_name = "NAME=VALUE", value_parser = parse_header)]
    headers: Vec<(String, String)>,
    /// How long to wait for the reply
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = parse_duration)]
    timeout: Duration,
    /// Print the reply as JSON, with its headers
    #[arg(long)]
    json: bool,
}

impl Request {
    pub(super) async fn run(self, client: &Client) -> Result<()> {
        let request = client.request(&self.stream, self.payload).timeout(self.timeout);
        let reply = self
            .headers
            .into_iter()
            .fold(request, |it, (name, value)| it.header(name, value))
            .await?;
        let (mut output, payload) = (Output::stdout()?, reply.payload());
        if let Some(why) = reply.headers().get(FAILURE[0]) {
            bail!("the responder failed: {}", escape(why));
        }
        match self.json {
            true => {
                output
                    .json(&EventJson::new(
                        reply.stream(),
                        reply.position(),
                        reply.headers(),
                        payload,
                    ))
                    .await?
            }
            false => output.line(payload.strip_suffix(b"\n").unwrap_or(payload)).await?,
        }
        Ok(output.flush().await?)
    }
}
