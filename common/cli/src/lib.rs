//! What the felix and fila command lines share.
