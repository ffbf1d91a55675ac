//! The signals that ask a process to stop, or to reload.

use std::io;

use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;

/// The shell's code for death by SIGINT.
const INTERRUPTED: i32 = 130;

/// A future that ends at the first SIGTERM or SIGINT. A second SIGINT exits at once.
///
/// The handlers are in place when this returns, so call it, inside the runtime, before announcing
/// that the server is up.
pub fn shutdown_signal() -> io::Result<impl Future<Output = ()> + Send + 'static> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut impatient = signal(SignalKind::interrupt())?;
    tokio::spawn(async move {
        if impatient.recv().await.is_some() && impatient.recv().await.is_some() {
            std::process::exit(INTERRUPTED);
        }
    });
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

/// Each SIGHUP from now on, which no longer ends the process. Call it inside the runtime.
pub fn reload_signal() -> io::Result<watch::Receiver<()>> {
    let (mut hangup, (reload, reloads)) = (signal(SignalKind::hangup())?, watch::channel(()));
    tokio::spawn(async move {
        while hangup.recv().await.is_some() {
            reload.send_replace(());
        }
    });
    Ok(reloads)
}
