//! The sizes past which a key is refused.

/// Keys in one keyring.
pub const KEYS: usize = 10_000;
/// Grants of one key. A check tries each in turn.
pub const GRANTS: usize = 256;
/// The bytes of a grant's pattern, a key's name or a certificate's name.
pub const NAME_BYTES: usize = 255;
/// The bytes of a key's id.
pub const ID_BYTES: usize = 64;
/// The bytes of a secret, which must fit the small frame that a stranger may send.
pub const SECRET_BYTES: usize = 512;
/// Refusals logged in one second. The rest are counted.
pub const REFUSALS_LOGGED: u32 = 100;
