//! Round trips and arbitrary input.
