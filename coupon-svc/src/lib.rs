//! Coupons and their uses.
