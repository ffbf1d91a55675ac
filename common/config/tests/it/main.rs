mod environment;
mod report;
mod text;
mod toml;
mod values;
mod yaml;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use felix_fila_config::{
    Env, File, HostPort, Loaded, Loader, Secret, Settings, Size, choice, sections, settings,
};

choice! {
    enum Policy {
        Block = "block",
        DropNew = "drop_new",
    }
}

settings! {
    struct Flat {
        /// Where to listen.
        bind: SocketAddr = "0.0.0.0:5000";
        /// Null means
        /// standalone.
        url: Option<String> = "";
        /// Wait | shed.
        wait: bool = false;
        /// Slots.
        queue_depth: usize = 64, min = 1, max = 4096, aliases = &["APP_OLD_DEPTH", "APP_OLDER"];
        /// When full.
        policy: Policy = "drop_new", env = "APP_MODE";
    }
}

settings! {
    struct Storage {
        /// Where.
        data_dir: PathBuf = "data", aliases = &["APP_DATA_DIR"];
        /// How much.
        cache: Size = "1MB";
        /// How long.
        timeout: Duration = "30s", min = "1ms";
    }
}

settings! {
    struct Auth {
        /// On or off.
        enabled: bool = false;
        /// The first key.
        key: Option<Secret> = "";
        /// Others.
        peers: Vec<HostPort> = "";
    }
}

sections! {
    struct Nested {
        storage: Storage,
        auth: Auth,
    }
}

/// Loads `contents` under `variables`. Errors call the file `F`.
fn load<T: Settings + Default>(
    format: File,
    contents: impl AsRef<[u8]>,
    variables: &[(&str, &str)],
) -> Result<Loaded<T>, String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, contents).unwrap();
    let env = Env::from_iter(variables.iter().copied());
    let loader = Loader::new("APP_", &env).allow(["APP_ADDR", "APP_CA"]);
    let loaded = loader.file(format.named(Some(&file))).load(T::default());
    loaded.map_err(|error| error.to_string().replace(file.path().to_str().unwrap(), "F"))
}

fn flat(yaml: impl AsRef<[u8]>, variables: &[(&str, &str)]) -> Result<Loaded<Flat>, String> {
    load(File::yaml(), yaml, variables)
}

fn nested(toml: impl AsRef<[u8]>, variables: &[(&str, &str)]) -> Result<Loaded<Nested>, String> {
    load(File::toml(), toml, variables)
}
