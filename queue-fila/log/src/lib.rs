//! The segmented log of the Fila broker.
