//! What the `felix` and `fila` command lines share.
//!
//! Data goes to stdout and everything else to stderr. A failure is one line and a non-zero exit.
//! A closed pipe ends a command quietly.

mod args;
mod exit;
mod health;
pub mod json;
mod lines;
mod output;
mod serve;
mod signal;
mod table;

pub use args::{ConfigCommand, Shell, completions, parse_header, print_entries};
pub use exit::{abort_on_panic, exit, exit_soon, note, run};
pub use felix_fila_config::{parse_duration, parse_size};
pub use health::HealthArgs;
pub use lines::{Lines, LinesError};
pub use output::{Output, OutputError, print};
pub use serve::{BindError, ServeArgs, bind_tcp};
pub use signal::{reload_signal, shutdown_signal};
pub use table::{escape, table};
