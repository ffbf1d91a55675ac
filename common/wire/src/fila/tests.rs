//! Round trips, the documented byte vectors, and arbitrary input.
