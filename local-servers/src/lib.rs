//! A private PostgreSQL and a private nats-server, run as children of this process.
//!
//! Each server keeps its data, log and generated credentials in a folder of its own, listens on 127.0.0.1 only, and
//! has one owner at a time. Other processes reach a running server with `find`.

mod account;
mod files;
mod home;
mod initdb;
mod nats;
mod postgres;
mod roles;
mod server;
mod tools;

pub use files::secret;
pub use nats::{Nats, NatsUrls};
pub use postgres::{Postgres, PostgresUrls};
pub use tools::nats_server;
