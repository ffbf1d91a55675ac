//! Nested byte budgets with owned permits.
