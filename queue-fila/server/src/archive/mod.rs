//! Backups, and the two commands that make a data directory without a server: restore and repair.

mod backup;
mod repair;
mod replay;
mod staging;

pub use self::{
    backup::restore,
    repair::{Repaired, repair},
    staging::Totals,
};
pub(crate) use self::{backup::stream, staging::check_settled};
