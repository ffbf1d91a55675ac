//! `/ready` for a broker of a cluster, which says why it is not.

use axum::Router;
use axum::extract::Request;
use axum::http::StatusCode;
use axum::middleware::{Next, from_fn};
use axum::response::IntoResponse;
use felix_broker::cluster::Cluster;

/// Has `/ready` of `probes` fail while the broker admits no session or has no lease. A lease runs
/// out without any event, so this looks at each request.
pub(crate) fn with_cluster(probes: Router, cluster: Cluster) -> Router {
    probes.layer(from_fn(move |request: Request, next: Next| {
        let check = || cluster.check_admitting().and_then(|()| cluster.check_lease_held()).err();
        let refusal = (request.uri().path() == "/ready").then(check).flatten();
        async move {
            match refusal {
                Some(why) => {
                    (StatusCode::SERVICE_UNAVAILABLE, format!("not ready: {why}\n")).into_response()
                }
                None => next.run(request).await,
            }
        }
    }))
}
