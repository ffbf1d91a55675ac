//! The queue state machine and scheduler of the Fila broker.
