//! `fila redrive`.

use anyhow::Result;
use felix_fila_cli::print;

use super::{Connection, show};

const EXAMPLES: &str = "\
Examples:
  fila queue peek emails.dlq
  fila redrive emails.dlq --key acme --count 100";

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Args {
    /// The dead-letter queue
    #[arg(value_name = "QUEUE.dlq")]
    queue: String,
    /// Move at most this many
    #[arg(long, value_name = "N")]
    count: Option<u64>,
    /// Move only the messages of this fairness key
    #[arg(long)]
    key: Option<String>,
}

impl Args {
    pub(super) async fn run(self, connection: &Connection) -> Result<()> {
        let mut redrive = connection.admin().await?.redrive(self.queue);
        if let Some(count) = self.count {
            redrive = redrive.count(count);
        }
        if let Some(key) = self.key {
            redrive = redrive.key(key);
        }
        let moved = show::with_progress("redriving", redrive).await?;
        Ok(print(format!("redrove {}\n", show::messages(moved)))?)
    }
}
