//! The live key-value layer of Felix and Fila.
