//! The core under a driver that has no I/O: scenarios, and a seeded simulation.

mod clocks;
mod counters;
mod evictions;
mod fairness;
mod latency;
mod leases;
mod life;
mod receives;
mod shares;
mod simulation;
mod throttles;
mod world;
