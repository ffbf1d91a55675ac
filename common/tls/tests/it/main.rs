mod files;
mod refusals;
mod reload;

use std::path::Path;
use std::sync::Arc;

use felix_fila_tls::rustls::{ClientConnection, Connection, ServerConfig, ServerConnection};
use felix_fila_tls::testing::Issued;
use felix_fila_tls::{ClientTls, ServerTls, explain, names};

fn server(issued: &Issued, client_ca: Option<&Path>) -> Arc<ServerConfig> {
    Arc::new(ServerTls::load(&issued.cert, &issued.key, client_ca).unwrap().config(None).unwrap())
}

fn client(ca: &Path, issued: Option<Issued>) -> ClientTls {
    ClientTls { ca: Some(ca.into()), identity: issued.map(|issued| (issued.cert, issued.key)) }
}

/// Shakes hands with `localhost`. Gives the names that the client and the server then have for
/// each other, or the words that each has for the failure.
fn handshake(
    client: &ClientTls,
    server: &Arc<ServerConfig>,
) -> Result<[Vec<String>; 2], [String; 2]> {
    let config = Arc::new(client.config(None).unwrap());
    let mut sides: [Connection; 2] = [
        ClientConnection::new(config, "localhost".try_into().unwrap()).unwrap().into(),
        ServerConnection::new(server.clone()).unwrap().into(),
    ];
    let mut errors = [None, None];
    for (from, to) in [(0, 1), (1, 0)].repeat(3) {
        let mut wire = Vec::new();
        while sides[from].wants_write() {
            sides[from].write_tls(&mut wire).unwrap();
        }
        let mut wire = &wire[..];
        while !wire.is_empty() && errors[to].is_none() {
            sides[to].read_tls(&mut wire).unwrap();
            errors[to] = sides[to].process_new_packets().err().as_ref().map(explain);
        }
    }
    match errors {
        [None, None] => Ok(sides.map(|side| names(side.peer_certificates().unwrap_or_default()))),
        _ => Err(errors.map(Option::unwrap_or_default)),
    }
}
