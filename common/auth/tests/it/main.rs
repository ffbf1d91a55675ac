mod grants;
mod keys;
mod pending_peers;

use felix_fila_auth::Grant;

fn grant(text: &str) -> Grant {
    text.parse().unwrap()
}
