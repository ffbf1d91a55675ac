//! What the store holds at most. A change past a limit is refused.

pub(crate) mod refused;

use self::refused::Refused;

/// The longest key.
pub const MAX_KEY_BYTES: usize = 512;
/// The longest value: room for a list or a small document.
pub const MAX_VALUE_BYTES: usize = 64 * 1024;
/// The most keys: room for one for each tenant.
pub const MAX_KEYS: usize = 100_000;
/// The most bytes of keys and values together, all of which stay in memory.
pub const MAX_TOTAL_BYTES: usize = 8 * 1024 * 1024;

/// Refuses a key that is empty, too long, or has a control character.
pub fn check_key(key: &str) -> Result<(), Refused> {
    if key.len() > MAX_KEY_BYTES {
        Err(Refused::KeyTooLong(key.len()))
    } else if key.is_empty() || key.contains(char::is_control) {
        Err(Refused::BadKey)
    } else {
        Ok(())
    }
}

/// Refuses an entry that no store would take, however empty.
pub fn check_entry(key: &str, value: &str) -> Result<(), Refused> {
    check_key(key)?;
    if value.len() > MAX_VALUE_BYTES {
        return Err(Refused::ValueTooLong(value.len()));
    }
    Ok(())
}
