//! PostgreSQL: connections, set-based writes, and the per-order rows.

mod connect;
pub mod entries;
mod failure;
mod writes;

pub use connect::{Database, pin, pinned};
pub(crate) use failure::Failure;
pub use writes::{Rows, Writes};

use sqlx::{PgPool, PgTransaction};

/// A read-only transaction that sees one moment, and may scan whole tables for as long as it takes.
pub async fn snapshot(pool: &PgPool) -> sqlx::Result<PgTransaction<'static>> {
    pool.begin_with(
        "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY;
         SET LOCAL enable_seqscan = on;
         SET LOCAL statement_timeout = 0;
         SET LOCAL idle_in_transaction_session_timeout = 0",
    )
    .await
}

/// Reads a text column into the type that wrote it.
pub fn parse<T: std::str::FromStr>(text: &str) -> sqlx::Result<T> {
    text.parse().map_err(|_| sqlx::Error::Decode(format!("unexpected value {text:?}").into()))
}
