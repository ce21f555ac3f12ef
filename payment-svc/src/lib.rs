//! Charges, voids and refunds through a payment gateway.
