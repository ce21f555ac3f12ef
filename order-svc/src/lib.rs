//! Takes checkouts and decides each order's fate.
