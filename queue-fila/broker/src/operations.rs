//! What a front end is given.

use std::sync::Arc;

use felix_fila_auth::{Keyring, MasterKey, Session as Caller};
use felix_fila_wire::fila::WireError;
use fila_replication::{MemberId, Shutdown};

use crate::{
    admin::Admin,
    backup::Backups,
    client::Client,
    meta::Meta,
    routing::{Pool, Responses},
    session::Session,
};

/// The way into one node. Clones share it.
#[derive(Clone)]
pub struct Operations {
    pub(crate) meta: Arc<Meta>,
    pub(crate) pool: Arc<Pool>,
    pub(crate) admin: Arc<Admin>,
    pub(crate) backups: Arc<Backups>,
    pub(crate) keyring: Keyring,
}

impl Operations {
    /// The keys in force, to authenticate a caller with. Call [`check_fresh`](Self::check_fresh) first.
    pub fn keyring(&self) -> &Keyring {
        &self.keyring
    }

    /// What the secrets of SQS keys are derived from, if that is set.
    pub fn sqs_master_key(&self) -> Option<&MasterKey> {
        self.admin.sqs_master_key.as_ref()
    }

    /// Refuses a caller if a key could have been revoked without this node knowing.
    pub fn check_fresh(&self) -> Result<(), WireError> {
        self.meta.check_fresh()
    }

    /// Cancelled once the node takes no new work. Whatever waits must also watch this.
    pub fn shutdown(&self) -> &Shutdown {
        &self.meta.shutdown
    }

    /// Which member of its cluster this node is.
    pub fn member(&self) -> MemberId {
        self.meta.mesh.me
    }

    /// For a connection that has many requests under way, and consumers. Its responses end once it
    /// is closed and every request is answered.
    pub fn session(&self, caller: Caller) -> (Session, Responses) {
        let (router, responses) = self.pool.routing.open(Some(caller.peer().ip()));
        let (admin, backups) = (self.admin.clone(), self.backups.clone());
        (Session::new(caller, router, admin, backups), responses)
    }

    /// For a caller that has no connection of its own.
    pub fn client(&self, caller: Caller) -> Client {
        Client::new(caller, self.pool.clone(), self.admin.clone())
    }
}
