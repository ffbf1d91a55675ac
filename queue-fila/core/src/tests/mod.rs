//! The core under a driver that has no I/O: scenarios, and a seeded simulation.

mod clocks;
mod costs;
mod counters;
mod evictions;
mod fairness;
mod feeds;
mod jobs;
mod latency;
mod leases;
mod life;
mod receives;
mod shares;
mod simulation;
mod throttles;
mod world;
