//! Layered configuration for Felix and Fila.
