//! Runs brokers as real processes for tests and benchmarks.
