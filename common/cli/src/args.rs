//! Arguments and subcommands that both binaries have.

use clap::{CommandFactory, Subcommand};
pub use clap_complete::Shell;

use crate::{OutputError, json, print, table};

/// Reads and changes the runtime store.
#[derive(Debug, Clone, PartialEq, Eq, Subcommand)]
pub enum ConfigCommand {
    /// Set a key; it takes effect at once
    Set {
        /// The key
        key: String,
        /// Its new value
        #[arg(allow_hyphen_values = true)]
        value: String,
    },
    /// Print a key's value, or fail if it is not set
    Get {
        /// The key
        key: String,
    },
    /// List keys and their values
    List {
        /// Only the keys that start with this
        #[arg(default_value = "", hide_default_value = true)]
        prefix: String,
        /// Print one JSON object instead of a table
        #[arg(long)]
        json: bool,
    },
    /// Remove a key
    Delete {
        /// The key
        key: String,
    },
}

/// Prints the answer to [`ConfigCommand::List`].
pub fn print_entries<K: AsRef<str>, V: AsRef<str>>(
    entries: impl IntoIterator<Item = (K, V)>,
    as_json: bool,
) -> Result<(), OutputError> {
    if as_json {
        return print(format!("{}\n", json::object(entries)));
    }
    let row = |(key, value): (K, V)| [key.as_ref().to_owned(), value.as_ref().to_owned()];
    print(table(["KEY", "VALUE"], entries.into_iter().map(row)))
}

/// Reads `-H NAME=VALUE`. Fits clap's `value_parser`.
pub fn parse_header(text: &str) -> Result<(String, String), String> {
    match text.split_once('=') {
        Some((name, value)) if !name.trim().is_empty() => Ok((name.trim().into(), value.into())),
        _ => Err("expected NAME=VALUE, such as tenant=acme".into()),
    }
}

/// Prints the script that completes the command line `C` in `shell`.
pub fn completions<C: CommandFactory>(shell: Shell) -> Result<(), OutputError> {
    let mut command = C::command();
    let name = command.get_name().to_owned();
    // The generator panics if a write fails, so it does not get stdout.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command, name, &mut script);
    print(script)
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    #[test]
    fn a_header_splits_at_its_first_equals_sign() {
        assert_eq!(parse_header("a=b=c"), Ok(("a".into(), "b=c".into())));
        assert_eq!(parse_header("a="), Ok(("a".into(), String::new())));
        assert!(parse_header("a: b").is_err() && parse_header("=b").is_err());
    }

    #[test]
    fn a_value_may_start_with_a_hyphen() {
        #[derive(Parser)]
        struct Cli {
            #[command(subcommand)]
            command: ConfigCommand,
        }
        let parsed = Cli::try_parse_from(["config", "set", "k", "-1"]).unwrap().command;
        assert_eq!(parsed, ConfigCommand::Set { key: "k".into(), value: "-1".into() });
    }
}
