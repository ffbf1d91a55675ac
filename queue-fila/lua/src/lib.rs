//! The Lua hooks of the Fila broker.
