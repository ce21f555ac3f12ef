//! These tests run the real servers.

mod lifecycle;
mod nats_permissions;
mod postgres;
mod secrets;
mod support;
