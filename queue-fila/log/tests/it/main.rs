//! The log through its public API, on real files and on the simulated disk.

mod compaction;
mod damage;
mod directory;
mod groups;
mod model;
mod power_loss;
mod salvage;
mod scattered;
mod space;
