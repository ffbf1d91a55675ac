//! Layered configuration: defaults, a file and the environment.
//!
//! Each key is declared once, in [`settings!`]. Its variable, its line in `--print-config` and its
//! row in the [`reference()`] table all come from that declaration. A value is always parsed by its
//! key's type, never by guessing from its text.
//!
//! ```
//! use std::time::Duration;
//! use felix_fila_config::{Env, Loader, sections, settings};
//!
//! settings! {
//!     /// The `[scheduler]` section.
//!     pub struct Scheduler {
//!         /// Messages per unit of weight in a round.
//!         quantum: u32 = 1000, min = 1;
//!         /// The longest sleep.
//!         idle_timeout: Duration = "100ms", min = "1ms", max = "1h";
//!     }
//! }
//! sections! {
//!     /// The whole file.
//!     pub struct Config {
//!         /// Scheduling.
//!         scheduler: Scheduler,
//!     }
//! }
//!
//! let env = Env::from_iter([("FILA_SCHEDULER_QUANTUM", "50")]);
//! let loaded = Loader::new("FILA_", &env).load(Config::default())?;
//! assert_eq!(loaded.config.scheduler.quantum, 50);
//! assert_eq!(loaded.source("scheduler.quantum"), "env FILA_SCHEDULER_QUANTUM");
//! # Ok::<(), felix_fila_config::Error>(())
//! ```
//!
//! The features `yaml` and `toml` add the file formats.

mod declare;
mod env;
mod error;
#[cfg(any(feature = "toml", feature = "yaml"))]
mod file;
mod key;
mod layer;
mod loaded;
mod loader;
mod reference;
mod text;
mod value;

pub use env::Env;
pub use error::Error;
#[cfg(any(feature = "toml", feature = "yaml"))]
pub use file::File;
pub use key::{Field, Key, Settings, validate, variable_name, variables};
pub use loaded::Loaded;
pub use loader::Loader;
pub use reference::reference;
pub use serde_json::Value as Json;
pub use text::{NotText, decode_text};
pub use value::{HostPort, Secret, Size, Value, parse_choice, parse_duration, parse_size};
