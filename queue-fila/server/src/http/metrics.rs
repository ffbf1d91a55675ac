//! `/metrics`, and whether its reader may see the names of queues, topics and throttles.

use axum::{Router, http::HeaderMap, response::Response, routing::get};
use felix_fila_auth::{Kind, Session};
use felix_fila_http::{Peer, Refusal};
use felix_fila_telemetry::{View, scrape};
use felix_fila_wire::fila::limits::DLQ_SUFFIX;
use fila_broker::metrics::{QUEUE, THROTTLE, TOPIC};

use super::Current;
use crate::{config::Config, telemetry::Metrics};

pub(super) fn routes(config: &Config, current: &Current, gauges: &Metrics) -> Router {
    let policy = Policy {
        needs_key: config.auth.enabled,
        needs_certificate: config.tls.client_ca_file.is_some(),
        has_tls: config.tls.cert_file.is_some(),
    };
    let (current, gauges) = (current.clone(), gauges.clone());
    let metrics = async move |peer: Peer, headers: HeaderMap| -> Result<Response, Refusal> {
        Ok(scrape(policy.view(&current, &peer, &headers)?, gauges.refresher()).await)
    };
    Router::new().route("/metrics", get(metrics))
}

#[derive(Clone, Copy)]
struct Policy {
    needs_key: bool,
    needs_certificate: bool,
    has_tls: bool,
}

impl Policy {
    fn view(self, current: &Current, peer: &Peer, headers: &HeaderMap) -> Result<View, Refusal> {
        if !self.needs_key {
            // Only TLS asks for the certificate.
            let is_unknown = self.needs_certificate && !peer.is_encrypted();
            return Ok(if is_unknown { View::Totals } else { View::Everything });
        }
        if self.has_tls && !peer.is_encrypted() && Peer::has_api_key(headers) {
            return Err(Refusal::tls_required());
        }
        // A node that is starting or cut off cannot vouch for a key, and is most in need of a scrape.
        let Some(operations) = current.operations().ok().filter(|it| it.check_fresh().is_ok())
        else {
            return Ok(View::Totals);
        };
        let reader = peer.identify(operations.keyring(), headers)?;
        Ok(reader.filter(|reader| reader.has_any(Kind::Metrics)).map_or(View::Totals, granted))
    }
}

/// The series that `reader`'s grants cover, and those that name nothing.
fn granted(reader: Session) -> View {
    View::Only(Box::new(move |label| {
        let name = label.value();
        let allows = |name| reader.allows(Kind::Metrics, name);
        match label.key() {
            QUEUE => allows(name) || name.strip_suffix(DLQ_SUFFIX).is_some_and(allows),
            TOPIC | THROTTLE => allows(name),
            _ => true,
        }
    }))
}
