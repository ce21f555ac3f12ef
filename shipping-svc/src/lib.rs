//! Delivery slots, fees and dispatch.
