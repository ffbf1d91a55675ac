//! What the user is told once the brokers are up.

use std::ffi::OsStr;
use std::path::Path;

use felix_fila_cli::table;
use felix_fila_harness::Kind;

use super::clients::Clients;
use super::node::Node;

pub(super) fn addresses(nodes: &[Node]) -> String {
    let row = |node: &Node| {
        let kind = node.plan.kind;
        let metrics = format!("http://{}/metrics", node.addr(kind.http_key));
        let api = format!("http://{}", node.addr(node.plan.api_key()));
        [node.plan.name.clone(), node.addr(kind.client_key).to_string(), api, metrics]
    };
    let table = table(["BROKER", "ADDRESS", "HTTP", "METRICS"], nodes.iter().map(row));
    format!("\n{table}\nThe dashboard is at http://{}/\n\n", nodes[0].addr(Kind::FILA.http_key))
}

pub(super) fn commands(fila: &Clients, felix: &Clients) -> String {
    let binaries = fila.program.parent().unwrap_or(Path::new("."));
    let variables = fila.env.iter().chain(&felix.env);
    let variables: Vec<_> =
        variables.map(|(name, value)| format!("{name}={}", word(value))).collect();
    format!(
        "Paste into another terminal:

  export PATH={}:\"$PATH\"
  export {}

  felix pub prices.eur 1.08
  felix sub 'prices.*' --from earliest --count 1

  fila queue create emails
  fila enqueue emails welcome --key acme
  fila consume emails --count 1

`consume` deletes the message that it prints. Ctrl-C stops everything.
",
        word(binaries.as_os_str()),
        variables.join(" "),
    )
}

/// `text` as one word of a POSIX shell.
fn word(text: &OsStr) -> String {
    let text = text.to_string_lossy();
    if text.chars().all(|c| c.is_ascii_alphanumeric() || "/.,:_-".contains(c)) {
        text.into()
    } else {
        format!("'{}'", text.replace('\'', r"'\''"))
    }
}
