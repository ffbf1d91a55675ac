//! Streams, subscriptions, the replay ring and the cache of the Felix broker.
