//! Backups, and the two commands that make a data directory without a server: restore and repair.

mod backup;
mod repair;
mod replay;
mod source;
mod staging;

pub use self::{
    backup::restore,
    repair::{Repaired, recover, repair},
    staging::Totals,
};
pub(crate) use self::{
    backup::stream,
    source::export,
    staging::{check_settled, has_originals, set_aside},
};
