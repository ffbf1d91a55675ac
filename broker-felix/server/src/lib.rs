//! Felix: a broker that fans live events out over QUIC.
