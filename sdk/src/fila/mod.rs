//! The Fila client.
