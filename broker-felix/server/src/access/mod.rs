//! Who may connect: certificates, API keys, and the sessions that they open.

mod certificate;
pub mod key_file;
mod keys;
mod sessions;
pub mod tokens;

pub use certificate::identity;
pub(crate) use certificate::tls;
pub(crate) use keys::Keys;
pub(crate) use sessions::{Sessions, access_token};
