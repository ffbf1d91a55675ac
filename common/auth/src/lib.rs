//! Who may do what, for both brokers.
//!
//! A [`Key`] is what is stored: a hashed secret or a certificate's name, with its [`Grant`]s. A
//! [`Keyring`] holds the current keys and turns what a client presents into a [`Session`], which
//! follows its key from then on. [`PendingPeers`] bounds the peers that have not got that far, and
//! [`LoopbackOnly`] keeps other hosts out while there are no keys.
//!
//! ```
//! use felix_fila_auth::{Key, Keyring, Kind};
//!
//! let (key, secret) = Key::mint("billing", vec!["produce:invoices.*".parse()?], 0)?;
//! let keyring = Keyring::new(None);
//! keyring.replace([key]);
//!
//! let session = keyring.authenticate(Some(secret.expose()), &[], "127.0.0.1:1".parse()?)?;
//! assert!(session.check("enqueue", Kind::Produce, "invoices.eu").is_ok());
//! keyring.replace([]);
//! assert!(session.check("enqueue", Kind::Produce, "invoices.eu").is_err());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![warn(missing_docs)]

pub mod audit;
mod grant;
mod key;
mod keyring;
pub mod limits;
mod loopback;
mod master;
mod pattern;
mod pending_peers;
mod reply_key;
mod secret;
mod session;
mod token;

pub use felix_fila_config::Secret;
pub use grant::{Grant, Kind};
pub use key::{Credential, Key};
pub use keyring::{Keyring, Unauthenticated};
pub use loopback::{LoopbackOnly, Remote};
pub use master::MasterKey;
pub use pending_peers::{PendingPeers, Slot, SlotLost};
pub use reply_key::{Proof, ReplyKey};
pub use secret::{Digest, configured_secret, read_secret};
pub use session::{Denied, Session};
pub use token::{Token, Verifier};

/// Why a grant, a key or a secret is not acceptable. It never quotes a secret.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Invalid(pub String);
