//! `felix serve`, `felix health` and `felix cert`.

use std::path::Path;

use anyhow::{Result, ensure};
use felix_fila::felix::ClientConfig;
use felix_fila_cli::{
    BindError, HealthArgs, ServeArgs, bind_tcp, exit_soon, print, reload_signal, shutdown_signal,
};
use felix_fila_config::{Env, Loaded};
use felix_server::config::PREFIX;
use felix_server::{Config, Listeners, Transport};

pub(super) fn serve(args: &ServeArgs) -> Result<()> {
    let env = Env::process();
    let loaded = load(&env, args.config.as_deref())?;
    let transport = Transport::load(&env)?;
    if args.check {
        felix_server::check(&loaded.config)?;
    }
    if args.only_reports() {
        return Ok(args.report(&loaded.showing(&transport, PREFIX))?);
    }
    felix_fila_cli::abort_on_panic();
    let _logs = felix_fila_telemetry::init_server_logs(loaded.config.log_format)?;
    loaded.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    tracing::info!(mib = loaded.config.memory().0 >> 20, "the memory limit");
    felix_fila_host::prepare();
    felix_fila_host::allocator::watch(loaded.config.memory())?;
    let config = loaded.config;
    let listeners = Listeners {
        quic: felix_fila_host::bind_udp(config.quic_bind)
            .map_err(|cause| BindError::new(config.quic_bind, PREFIX, "quic_bind", cause))?,
        metrics: bind_tcp(config.metrics_bind, PREFIX, "metrics_bind")?,
        http: config.http_bind.map(|addr| bind_tcp(addr, PREFIX, "http_bind")).transpose()?,
        nats: config.nats_bind.map(|addr| bind_tcp(addr, PREFIX, "nats_bind")).transpose()?,
    };
    exit_soon(felix_fila_cli::run(async {
        let (reloads, stop) = (reload_signal()?, shutdown_signal()?);
        Ok(felix_server::serve(config, transport.config, listeners, reloads, stop).await?)
    }))
}

pub(super) fn health(args: &HealthArgs) -> Result<()> {
    args.run(load(&Env::process(), args.config.as_deref())?.config.metrics_bind)
}

pub(super) fn cert(config: Option<&Path>) -> Result<()> {
    let loaded = load(&Env::process(), config)?;
    ensure!(
        loaded.config.tls_cert_file.is_none(),
        "this broker serves tls_cert_file; give its clients the CA that signed that"
    );
    Ok(print(felix_server::identity(&loaded.config)?.certificate_pem())?)
}

/// A broker often shares its environment with its clients, whose variables pass in silence.
pub(super) fn load(env: &Env, path: Option<&Path>) -> Result<Loaded<Config>> {
    let mut others = felix_fila_config::variables::<ClientConfig>(PREFIX);
    let own = ["ADDR", "API_KEY", "API_KEY_FILE", "CA", "CERT", "CERT_KEY", "CLIENT_CONFIG"];
    others.extend(own.map(|name| format!("{PREFIX}{name}")));
    Ok(Config::load(env, path, others)?)
}
