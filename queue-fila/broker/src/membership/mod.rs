//! Founding the cluster, and keeping its members and placements in step with the nodes that exist.
//!
//! This works on the meta group's leader, and only changes the registry. Each group's leader then
//! moves the group to match.

mod balance;
mod controller;

pub(crate) use self::controller::Controller;
