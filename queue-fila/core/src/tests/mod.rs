//! The core under a driver that has no I/O: scenarios, and a seeded simulation.

mod evictions;
mod fairness;
mod leases;
mod life;
mod simulation;
mod tallies;
mod throttles;
mod world;
