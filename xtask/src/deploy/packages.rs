//! What a user gets from the packages and from git, in a directory outside the checkout.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use felix_fila_harness::Broker;

use super::passed;
use super::tools::{Run, items, plain, tool};
use crate::cargo::{cargo, forget_package, given_or_built_brokers, root, run};
use crate::python;
use crate::venv::{self, Venv};

const SERVERS: [&str; 2] = ["felix-server", "fila-server"];
const VERSION: &str = env!("CARGO_PKG_VERSION");

#[derive(Debug, clap::Args)]
pub(crate) struct Options {
    /// Install debug builds, which is quicker
    #[arg(long)]
    debug: bool,
    /// Check only the Python SDK, against brokers that are built from the working tree
    #[arg(long)]
    python: bool,
    /// Build here, instead of from nothing in a scratch directory
    #[arg(long, value_name = "DIR")]
    target_dir: Option<PathBuf>,
}

struct Scratch {
    dir: PathBuf,
    target: PathBuf,
    debug: bool,
}

pub(super) fn check(options: &Options) -> Result<()> {
    let dir = tempfile::tempdir()?;
    let target =
        std::path::absolute(options.target_dir.clone().unwrap_or(dir.path().join("target")))?;
    let scratch = Scratch { dir: dir.path().into(), target, debug: options.debug };
    let url = format!("file://{}", root().canonicalize()?.display());
    let binaries =
        if options.python { given_or_built_brokers()? } else { check_crates(&scratch, &url)? };

    scratch.run_python_example(scratch.build_wheel()?.as_os_str(), &binaries)?;
    passed("the wheel installs in a new environment, and runs the README's Python example");
    let source = format!("git+{url}#subdirectory=sdk/python");
    scratch.run_python_example(source.as_ref(), &binaries)?;
    passed("so does the last commit, which pip builds from its git URL");
    Ok(())
}

/// Gives the directory of the brokers that it has installed.
fn check_crates(scratch: &Scratch, url: &str) -> Result<PathBuf> {
    let patches = scratch.package()?;
    for server in SERVERS {
        let package = scratch.dir.join(format!("{server}-{VERSION}"));
        // Offline, it takes the versions that the lock file made cargo fetch.
        let mut install = scratch.install("from-packages");
        run(install.args(["--offline", "--config"]).arg(&patches).arg("--path").arg(package))?;
    }
    let example = scratch.build_readme_example(&patches)?;
    round_trips(&scratch.dir.join("from-packages/bin"), &example)?;
    passed("the packages install, and a new project runs the README's example against them");

    run(scratch.install("from-git").args(["--locked", "--git", url]).args(SERVERS))?;
    round_trips(&scratch.dir.join("from-git/bin"), &example)?;
    passed("the last commit installs from its git URL, and serves the same example");
    Ok(scratch.dir.join("from-git/bin"))
}

impl Scratch {
    fn cargo(&self, args: &str) -> Command {
        let mut command = cargo(args);
        command.env("CARGO_TARGET_DIR", &self.target);
        command
    }

    fn install(&self, root: &str) -> Command {
        let mut command = self.cargo("install --root");
        command
            .arg(self.dir.join(root))
            .args(self.debug.then_some("--debug"))
            .current_dir(&self.dir);
        command
    }

    /// Packs and unpacks every published crate. Gives a cargo configuration under which they stand
    /// for the registry's. Building them that way is the verification.
    fn package(&self) -> Result<PathBuf> {
        let metadata = cargo("metadata --locked --no-deps --format-version 1").json()?;
        let published = items(&metadata["packages"]).iter().filter(|one| one["publish"].is_null());
        let names: Vec<_> = published.map(|package| plain(&package["name"])).collect();
        let mut package = self.cargo("package --locked --allow-dirty --no-verify");
        run(package.args(names.iter().map(|name| format!("--package={name}"))))?;

        let mut patches = String::from("[patch.crates-io]\n");
        for name in names {
            let archive = self.target.join(format!("package/{name}-{VERSION}.crate"));
            tool("tar", "-xzmf").arg(archive).current_dir(&self.dir).text()?;
            patches += &format!("{name}.path = {:?}\n", self.dir.join(format!("{name}-{VERSION}")));
        }
        let file = self.dir.join("patches.toml");
        fs::write(&file, patches)?;
        Ok(file)
    }

    /// A project with only the dependencies and the program that the README shows.
    fn build_readme_example(&self, patches: &Path) -> Result<PathBuf> {
        // The usual ports may be taken.
        let program = readme_block("rust")?
            .replace(r#""localhost:5000""#, r#"std::env::var("FELIX_ADDR")?"#)
            .replace(r#""localhost:5555""#, r#"std::env::var("FILA_ADDR")?"#);
        let dependencies = readme_block("toml")?;
        let sdk = dependencies.lines().find(|line| line.starts_with("felix-fila ="));
        let sdk = sdk.context("the README does not depend on the SDK")?;
        let dependencies = dependencies.replace(sdk, &format!("felix-fila = {VERSION:?}"));

        let project = self.dir.join("newcomer");
        fs::create_dir_all(project.join("src"))?;
        fs::write(project.join("src/main.rs"), program)?;
        let package = "[package]\nname = \"newcomer\"\nedition = \"2024\"\n";
        fs::write(project.join("Cargo.toml"), format!("{package}{dependencies}"))?;
        run(self.cargo("build --offline --config").arg(patches).current_dir(project))?;
        Ok(self.target.join("debug/newcomer"))
    }

    fn profile(&self) -> &'static str {
        if self.debug { "dev" } else { "release" }
    }

    fn build_wheel(&self) -> Result<PathBuf> {
        let mut maturin = python::maturin(&python::tools(&self.dir.join("tools"))?, self.profile());
        python::build_wheel(maturin.env("CARGO_TARGET_DIR", &self.target), &self.dir.join("wheel"))
    }

    /// Installs `source` into a new environment, and runs the README's program there.
    fn run_python_example(&self, source: &OsStr, binaries: &Path) -> Result<()> {
        let venv = Venv::empty(&self.dir.join("newcomer-venv"))?;
        let mut install = venv.tool("pip install --quiet");
        forget_package(&mut install);
        install.env("MATURIN_PEP517_ARGS", format!("--profile {}", self.profile()));
        venv::run(
            install.env("CARGO_TARGET_DIR", &self.target).arg(source).current_dir(&self.dir),
        )?;
        let program = self.dir.join("example.py");
        fs::write(&program, readme_block("python")?)?;
        let python = felix_fila_harness::Command::new(venv.bin().join("python")).args([program]);
        let printed = with_brokers(binaries, python.dir(&self.dir));
        ensure!(
            printed.contains("2026-11.csv") && printed.contains("1.08"),
            "it printed {printed:?}"
        );
        Ok(())
    }
}

/// The README's first block of code in `language`.
fn readme_block(language: &str) -> Result<String> {
    let readme = fs::read_to_string(root().join("README.md"))?;
    let rest = readme.split_once(&format!("```{language}\n")).map(|(_, rest)| rest);
    let block = rest.and_then(|rest| rest.split("```").next());
    Ok(block.with_context(|| format!("the README has no {language}"))?.into())
}

fn round_trips(binaries: &Path, example: &Path) -> Result<()> {
    let printed = with_brokers(binaries, felix_fila_harness::Command::new(example));
    ensure!(printed.contains("1.08") && printed.contains("Welcome!"), "it printed {printed:?}");
    Ok(())
}

/// What `example` prints, with new brokers that have the queue of the README's commands.
fn with_brokers(binaries: &Path, example: felix_fila_harness::Command) -> String {
    let felix = Broker::felix(binaries.join("felix")).start();
    let fila = Broker::fila(binaries.join("fila")).start();
    fila.client(["queue", "create", "emails"]).run().success();
    example
        .env("FELIX_ADDR", felix.addr().to_string())
        .env("FELIX_STATE_DIR", felix.setup().data_dir())
        .env("FILA_ADDR", fila.addr().to_string())
        .run()
        .success()
}
