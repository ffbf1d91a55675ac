//! Making a data directory without a running node: restore, repair and recover.

mod repair;
mod replay;
mod restore;
mod staging;
mod topics;

pub use self::{
    repair::{Repaired, recover, repair},
    restore::restore,
    staging::{Totals, check_settled, has_originals, set_aside},
};
