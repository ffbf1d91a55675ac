//! Where a development certificate is kept, which a broker and its local clients must agree on.

use std::path::{Path, PathBuf};

use felix_fila_config::Env;

/// The name that a development certificate is checked against on loopback.
pub const SERVER_NAME: &str = "localhost";

/// The state directory of `program` when none is configured: in the user's data directory, or,
/// for a user with no home, in the working directory.
pub fn default_state_dir(program: &str) -> PathBuf {
    dirs::data_local_dir().map_or_else(|| format!(".{program}").into(), |dir| dir.join(program))
}

/// The state directory that a client of `program` looks in: `variable`, or else the default.
pub fn state_dir(env: &Env, variable: &str, program: &str) -> PathBuf {
    env.get(variable).map_or_else(|| default_state_dir(program), PathBuf::from)
}

/// The development certificate in `state_dir`, without its key.
pub fn certificate_path(state_dir: &Path) -> PathBuf {
    state_dir.join("dev-cert.pem")
}
