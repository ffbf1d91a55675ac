mod grants;
mod keys;
mod lobby;

use felix_fila_auth::Grant;

fn grant(text: &str) -> Grant {
    text.parse().unwrap()
}
