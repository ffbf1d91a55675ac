//! `fila config`: the runtime store.

use anyhow::{Context, Result};
use felix_fila_cli::{ConfigCommand, note, print, print_entries};

use super::Connection;

pub(super) async fn run(command: ConfigCommand, connection: &Connection) -> Result<()> {
    let admin = connection.admin().await?;
    match command {
        ConfigCommand::Set { key, value } => admin.set_config(&key, &value).await?,
        ConfigCommand::Get { key } => {
            let value = admin.get_config(&key).await?;
            let missing = || format!("{key:?} is not set; `fila config list` shows what is");
            print(value.with_context(missing)? + "\n")?;
        }
        ConfigCommand::List { prefix, json } => {
            print_entries(admin.list_config(&prefix).await?, json)?
        }
        ConfigCommand::Delete { key } => {
            if !admin.delete_config(&key).await? {
                note(format_args!("{key:?} was not set"));
            }
        }
    }
    Ok(())
}
