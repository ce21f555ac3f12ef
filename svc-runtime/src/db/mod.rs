//! PostgreSQL: connections, set-based writes, and the per-order rows.

mod connect;
pub mod entries;
mod failure;
mod writes;

pub use connect::{Database, pin, pinned};
pub(crate) use failure::Failure;
pub use writes::{Rows, Stamp, Writes};

use std::time::Duration;

use sqlx::{PgPool, PgTransaction};

const QUERY_TIMEOUT: Duration = Duration::from_secs(5);

/// For a short query in a task that others wait on, which a connection that has gone silent must not stop.
pub(crate) async fn in_time<T>(query: impl Future<Output = sqlx::Result<T>>) -> sqlx::Result<T> {
    tokio::time::timeout(QUERY_TIMEOUT, query).await.unwrap_or_else(|elapsed| Err(sqlx::Error::Io(elapsed.into())))
}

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
