//! `felix config`.

use anyhow::{Context, Result};
use felix_fila::felix::Client;
use felix_fila_cli::{ConfigCommand, note, print, print_entries};

pub(super) async fn run(command: ConfigCommand, client: &Client) -> Result<()> {
    let admin = client.admin();
    let absent = |key| format!("{key} is not set");
    match command {
        ConfigCommand::Set { key, value } => admin.set_config(&key, &value).await?,
        ConfigCommand::Get { key } => {
            print(admin.get_config(&key).await?.with_context(|| absent(key))? + "\n")?;
        }
        ConfigCommand::List { prefix, json } => {
            print_entries(admin.list_config(&prefix).await?, json)?
        }
        ConfigCommand::Delete { key } => {
            if !admin.delete_config(&key).await? {
                note(absent(key));
            }
        }
    }
    Ok(())
}
