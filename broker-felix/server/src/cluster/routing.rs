//! The view that a client routes one stream's requests by.

use felix_fila_quic::FrameReader;
use felix_fila_wire::felix::cluster::ViewId;
use felix_fila_wire::felix::control::check_size;
use felix_fila_wire::felix::error::{Code, RequestError};
use tokio::time::timeout;

use super::Cluster;
use crate::broker::Broker;
use crate::limits::{CATCH_UP_TIMEOUT, HELLO_BYTES};
use crate::replies::End;

pub(crate) struct Routing<'a> {
    cluster: Option<&'a Cluster>,
    view: Option<ViewId>,
    /// Whether the broker did not have that view when it last looked.
    is_behind: bool,
}

impl<'a> Routing<'a> {
    pub(crate) fn new(broker: &'a Broker) -> Self {
        Self { cluster: broker.cluster.as_ref(), view: None, is_behind: false }
    }

    /// Whether the client has ever said which view it has.
    pub(crate) fn follows_views(&self) -> bool {
        self.view.is_some()
    }

    /// Reads a `USE_VIEW` frame of `len` bytes, and waits a little for a view that is news.
    pub(crate) async fn hear(&mut self, reader: &mut FrameReader, len: usize) -> Result<(), End> {
        check_size("the view's id", len, [("its limit", HELLO_BYTES)]).map_err(End::Fault)?;
        let view = ViewId::decode(&reader.body().await?)?;
        let is_news = self.view.as_ref() != Some(&view);
        self.view = Some(view);
        if let Some(cluster) = self.cluster.filter(|_| is_news && self.lag() != Some(0)) {
            let _ = timeout(CATCH_UP_TIMEOUT, cluster.refresh()).await;
        }
        self.is_behind = self.lag() > Some(1);
        Ok(())
    }

    /// Refuses to serve from a view so far behind the client's that what this broker owns may
    /// have been another's in between.
    #[inline]
    pub(crate) fn check(&self) -> Result<(), RequestError> {
        if self.is_behind && self.lag() > Some(1) {
            let why = "the broker has missed changes to its cluster, and cannot reach the control \
                       plane to learn of them";
            return Err(RequestError::redirect(Code::Unavailable, why, None));
        }
        Ok(())
    }

    /// By how many views the client is ahead, if the two can be compared.
    fn lag(&self) -> Option<u64> {
        let (theirs, settled) = (self.view.as_ref()?, self.cluster?.settled.borrow());
        let ours = &settled.as_ref()?.id;
        (theirs.cluster == ours.cluster).then(|| theirs.version.saturating_sub(ours.version))
    }
}
