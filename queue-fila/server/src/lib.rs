//! Fila: a durable work queue that is fair to tenants.
