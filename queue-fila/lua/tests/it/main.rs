//! The hooks, driven through their public API.

mod enqueue;
mod errors;
mod failure;
mod guide;
mod isolation;
mod limits;
mod script;
mod source;
