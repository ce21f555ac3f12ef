//! A checkout backend that never oversells, never charges twice and never leaves an order hanging.
