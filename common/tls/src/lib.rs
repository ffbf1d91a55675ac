//! TLS and QUIC set-up for Felix and Fila.
