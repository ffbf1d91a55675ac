//! The Fila protocol.
