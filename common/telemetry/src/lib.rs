//! Logs, metrics and health endpoints for Felix and Fila.
