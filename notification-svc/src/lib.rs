//! Tells shoppers and the shop how each order ended.
