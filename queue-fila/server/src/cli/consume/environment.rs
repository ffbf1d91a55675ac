//! The variables that tell a command about its message.

use felix_fila::fila::Job;
use felix_fila_cli::{json, note};
use tokio::process::Command;

/// What the name of each header's variable starts with. It keeps a producer from setting a variable
/// that means something to a shell or the loader, such as `PATH`.
const HEADER_PREFIX: &str = "FILA_HEADER_";
const ALL_HEADERS: &str = "FILA_HEADERS";
/// Linux's `MAX_ARG_STRLEN`. With a longer `NAME=VALUE`, counting its final NUL, no program starts.
const VARIABLE_BYTES: usize = 128 << 10;

/// Sets the variables of `job`'s message.
pub(super) fn describe(job: &Job, command: &mut Command) {
    // A worker that was started by another's command has that message's headers.
    for (name, _) in std::env::vars_os() {
        if name == ALL_HEADERS || name.as_encoded_bytes().starts_with(HEADER_PREFIX.as_bytes()) {
            command.env_remove(name);
        }
    }
    let mut set = |name: &str, value: &str| {
        let value = value.replace('\0', "\u{fffd}");
        if name.len() + value.len() + 2 <= VARIABLE_BYTES {
            command.env(name, value);
        } else {
            note(format_args!("message {}: {name} is too long to be set", job.id()));
        }
    };
    set("FILA_MESSAGE_ID", &job.id().to_string());
    set("FILA_ATTEMPT", &job.attempt().to_string());
    set("FILA_FAIRNESS_KEY", job.fairness_key().unwrap_or(""));
    set(ALL_HEADERS, &json::object(job.headers().iter()).to_string());
    for (name, value) in job.headers().iter() {
        set(&header_variable(name), value);
    }
}

/// A name that every shell can read.
fn header_variable(header: &str) -> String {
    let portable = |c: char| if c.is_ascii_alphanumeric() { c.to_ascii_uppercase() } else { '_' };
    HEADER_PREFIX.chars().chain(header.chars().map(portable)).collect()
}
