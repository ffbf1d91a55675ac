//! Finding a broker's program, and the command that runs it apart from all else.

use std::ffi::OsString;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

use super::StartError;

/// The names that tell one broker from the other.
#[derive(Debug)]
pub(super) struct Program {
    pub(super) name: &'static str,
    package: &'static str,
    dir_key: &'static str,
    /// The keys of its listeners: for clients, for its HTTP API, and with `/ready`.
    pub(super) listeners: [&'static str; 3],
}

pub(super) static FELIX: Program = Program {
    name: "felix",
    package: "broker-felix/server",
    dir_key: "state_dir",
    listeners: ["quic_bind", "http_bind", "metrics_bind"],
};

pub(super) static FILA: Program = Program {
    name: "fila",
    package: "queue-fila/server",
    dir_key: "storage.data_dir",
    listeners: ["server.listen_addr", "http.listen_addr", "http.listen_addr"],
};

impl Program {
    /// Its absolute path, in `dir` or else on the `PATH`.
    pub(super) fn find(&self, dir: Option<&Path>) -> Result<PathBuf, StartError> {
        let (dirs, place) = match dir {
            Some(dir) => (vec![dir.to_owned()], format!("in {}", dir.display())),
            None => {
                let path = env::var_os("PATH");
                (path.iter().flat_map(env::split_paths).collect(), "on the PATH".into())
            }
        };
        let can_run = |file: fs::Metadata| file.is_file() && file.permissions().mode() & 0o111 != 0;
        let mut paths = dirs.iter().map(|dir| dir.join(self.name));
        match paths.find(|path| path.metadata().is_ok_and(can_run)) {
            Some(path) => Ok(std::path::absolute(path)?),
            None => {
                Err(StartError::NotInstalled { program: self.name, place, package: self.package })
            }
        }
    }

    pub(super) fn data_dir(&self, dir: &Path) -> PathBuf {
        dir.join(self.name)
    }

    /// `serve` in `dir`, on free ports, with no variables of this process.
    pub(super) fn command(
        &self,
        path: &Path,
        dir: &Path,
        env: &[(OsString, OsString)],
    ) -> io::Result<Command> {
        // Naming a file keeps it from reading the machine's.
        let config = format!("{}.conf", self.name);
        fs::write(dir.join(&config), "")?;
        let mut command = Command::new(path);
        command.args(["serve", "--config", &config]).current_dir(dir);
        command.env_clear().envs(env.iter().cloned());
        command.envs(self.listeners.map(|key| (self.variable(key), "127.0.0.1:0")));
        command.env(self.variable(self.dir_key), self.data_dir(dir));
        Ok(command)
    }

    fn variable(&self, key: &str) -> String {
        format!("{}_{key}", self.name).replace('.', "_").to_uppercase()
    }
}
