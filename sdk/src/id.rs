//! The ids that a client gives itself and its requests.

/// Two ids that collide would be taken for one, so each comes from the operating system. A seeded
/// generator would give the same in every child of a fork.
pub(crate) fn random_id() -> u64 {
    getrandom::u64().expect("the operating system has randomness").max(1)
}
