//! Runs brokers and their command lines as real processes, for tests and benchmarks.
//!
//! Calls block, and panic with the process's output when something goes wrong. Every wait is for a
//! condition, and gives up after [`PATIENCE`].
//!
//! ```no_run
//! use felix_fila_harness::Broker;
//!
//! let mut fila = Broker::fila("target/debug/fila").env("FILA_SCHEDULER_QUANTUM", "10").start();
//! fila.client(["queue", "create", "jobs"]).run().success();
//! fila.client(["enqueue", "jobs"]).stdin("a\nb\n").run().success();
//! fila.kill();
//! fila.restart();
//! assert_eq!(fila.client(["consume", "jobs", "--count", "2"]).run().success(), "a\nb\n");
//! ```

mod broker;
#[cfg(feature = "collector")]
mod collector;
mod command;
mod docs;
mod finished;
mod http;
mod network;
mod process;
mod usage;
mod wait;

pub use broker::{Broker, BrokerBuilder, Kind, parse_listening};
#[cfg(feature = "collector")]
pub use collector::{Collector, MetricKind, Point, SpanRecord};
pub use command::Command;
pub use docs::check_generated;
pub use finished::Finished;
pub use http::{http_get, http_post, http_request, metric};
pub use network::{REMOTE_HOST, has_own_network};
pub use process::Process;
pub use rustix::process::Signal;
pub use usage::Usage;
pub use wait::{PATIENCE, wait_for, wait_until};
