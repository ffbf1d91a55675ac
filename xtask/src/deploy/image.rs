//! The images of `deploy/Dockerfile`, from local binaries and with no registry.
//!
//! The build stage is replaced by one that only holds the binaries. The base image is the libraries
//! that they load on this machine.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use felix_fila_cli::note;

use super::tools::{Run, tool};
use super::{Binaries, deploy_file};

const BROKERS: [&str; 2] = ["felix", "fila"];
const RUNTIME_STAGE: &str = "FROM ${RUNTIME_IMAGE}";
const LOCAL_STAGES: &str = "\
ARG RUNTIME_IMAGE=base
FROM scratch AS build
LABEL built-by=felix-fila-xtask
COPY out /out
FROM scratch AS base
LABEL built-by=felix-fila-xtask
COPY base /
ENV PATH=/usr/local/bin
";
/// What `--tls` and an `https://` collector are checked against.
const SYSTEM_CAS: &str = "/etc/ssl/certs/ca-certificates.crt";

#[derive(Debug, clap::Args)]
pub(crate) struct Options {
    #[command(flatten)]
    binaries: Binaries,
    /// The tag of both images
    #[arg(long, default_value = env!("CARGO_PKG_VERSION"))]
    tag: String,
}

pub(crate) fn run(options: &Options) -> Result<()> {
    ensure!(cfg!(target_os = "linux"), "this needs Linux; elsewhere, build deploy/Dockerfile");
    build(&options.binaries.dir()?, &options.tag)
}

pub(super) fn build(binaries: &Path, tag: &str) -> Result<()> {
    let context = tempfile::tempdir()?;
    let (out, base) = (context.path().join("out"), context.path().join("base"));
    fs::create_dir_all(out.join("empty"))?;
    let mut files = Vec::from_iter(Path::new(SYSTEM_CAS).exists().then(|| SYSTEM_CAS.to_owned()));
    for name in BROKERS {
        tool("strip", "-o").arg(out.join(name)).arg(binaries.join(name)).text()?;
        let libraries = tool("ldd", "").arg(binaries.join(name)).text()?;
        files.extend(libraries.split_whitespace().filter(|w| w.starts_with('/')).map(String::from));
    }
    for file in files {
        let copy = base.join(file.trim_start_matches('/'));
        fs::create_dir_all(copy.parent().expect("it is inside base"))?;
        fs::copy(&file, copy).with_context(|| format!("cannot copy {file}"))?;
    }
    // Whatever the umask, since the images' user owns none of this.
    tool("chmod", "-R a+rX").args([out, base]).text()?;

    let dockerfile = fs::read_to_string(deploy_file("Dockerfile"))?;
    let runtime = dockerfile.find(RUNTIME_STAGE).context("the Dockerfile has no runtime stage")?;
    fs::write(context.path().join("Dockerfile"), [LOCAL_STAGES, &dockerfile[runtime..]].concat())?;
    for name in BROKERS {
        let image = format!("{name}:{tag}");
        tool("docker", &format!("build --force-rm --target {name} --tag"))
            .arg(&image)
            .arg(context.path())
            .text()?;
        let size = tool("docker", "image ls --format {{.Size}}").arg(&image).text()?;
        note(format_args!("built {image} ({})", size.trim()));
    }
    // The untagged stages, and the images that these have replaced.
    tool("docker", "image prune --force --filter label=built-by=felix-fila-xtask").text().map(drop)
}
