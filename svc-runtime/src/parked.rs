//! What waits for a person, as operators see and answer it. The service itself carries out their requests.

use serde::{Deserialize, Serialize};
use shared_events::{OrderId, Time};
use sqlx::PgPool;
use uuid::Uuid;

#[derive(Clone, Debug, Serialize, sqlx::FromRow)]
pub struct Parked {
    pub id: Uuid,
    /// Nil for a message that names no order.
    pub order_id: Uuid,
    pub step: String,
    /// The event type or `work` that failed, or `raised` when the rules asked for a person.
    pub input: String,
    pub cause: String,
    pub reason: String,
    /// An old outage, whose retries go on.
    pub retrying: bool,
    #[serde(skip)]
    pub message: Option<Vec<u8>>,
    pub attempts: i32,
    pub parked_at: Time,
    pub failed_at: Time,
    /// What an operator asked for, until the service has done it.
    pub request: Option<String>,
    /// All that operators have asked for, oldest first.
    #[sqlx(json)]
    pub requests: Vec<Asked>,
    pub closed_at: Option<Time>,
    pub outcome: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Asked {
    pub request: String,
    pub by: String,
    pub reason: Option<String>,
    pub at: Time,
}

#[derive(Clone, Debug, Serialize, sqlx::FromRow)]
pub struct Cause {
    pub cause: String,
    pub step: String,
    pub count: i64,
    pub oldest: Time,
    /// One of the reasons given.
    pub example: String,
}

/// Which rows to act on. The default is every open one.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    /// Ids of parked rows, or of their orders.
    pub ids: Option<Vec<Uuid>>,
    pub cause: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Request {
    Retry,
    /// Takes it off the list. It settles nothing, and comes back if the step fails again.
    Dismiss,
    /// Records that a person did the step, as when they paid a refund by bank transfer.
    DoneByHand,
}

impl Request {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Retry => "retry",
            Self::Dismiss => "dismiss",
            Self::DoneByHand => "done_by_hand",
        }
    }
}

macro_rules! matching {
    () => {
        "($1::uuid[] IS NULL OR id = ANY($1) OR order_id = ANY($1)) AND ($2::text IS NULL OR cause = $2)"
    };
}

/// Oldest first.
pub async fn list(pool: &PgPool, filter: &Filter, closed_too: bool, limit: i64) -> sqlx::Result<Vec<Parked>> {
    sqlx::query_as(concat!(
        "SELECT * FROM parked WHERE ",
        matching!(),
        " AND ($3 OR closed_at IS NULL) ORDER BY parked_at, id LIMIT $4"
    ))
    .bind(&filter.ids)
    .bind(&filter.cause)
    .bind(closed_too)
    .bind(limit)
    .fetch_all(pool)
    .await
}

pub async fn by_cause(pool: &PgPool) -> sqlx::Result<Vec<Cause>> {
    sqlx::query_as(
        "SELECT cause, step, count(*), min(parked_at) AS oldest, min(reason) AS example
         FROM parked WHERE closed_at IS NULL GROUP BY cause, step ORDER BY count(*) DESC, cause, step",
    )
    .fetch_all(pool)
    .await
}

/// Open rows, of one order or of the oldest orders. Unlike [`list`], it costs no more when there are very many.
pub async fn some_open(pool: &PgPool, order_id: Option<Uuid>, limit: i64) -> sqlx::Result<Vec<Parked>> {
    sqlx::query_as(
        "SELECT * FROM parked WHERE closed_at IS NULL AND order_id BETWEEN $1 AND $2 ORDER BY order_id LIMIT $3",
    )
    .bind(order_id.unwrap_or(Uuid::nil()))
    .bind(order_id.unwrap_or(Uuid::max()))
    .bind(limit)
    .fetch_all(pool)
    .await
}

pub async fn is_open_for(pool: &PgPool, order_id: OrderId) -> sqlx::Result<bool> {
    sqlx::query_scalar("SELECT EXISTS (SELECT FROM parked WHERE order_id = $1 AND closed_at IS NULL)")
        .bind(order_id.0)
        .fetch_one(pool)
        .await
}

/// Records who asks for what and why. Returns the ids of the open rows that matched.
pub async fn request(pool: &PgPool, filter: &Filter, what: Request, by: &str, why: &str) -> sqlx::Result<Vec<Uuid>> {
    let reason = Some(why).filter(|why| !why.is_empty()).map(String::from);
    let asked = Asked { request: what.name().into(), by: by.into(), reason, at: crate::now() };
    sqlx::query_scalar(concat!(
        "UPDATE parked SET request = $3, requests = requests || $4 WHERE closed_at IS NULL AND ",
        matching!(),
        " RETURNING id"
    ))
    .bind(&filter.ids)
    .bind(&filter.cause)
    .bind(what.name())
    .bind(sqlx::types::Json([asked]))
    .fetch_all(pool)
    .await
}

/// Of these rows, how many have a request that the service has yet to carry out, and how many are still open.
pub async fn progress(pool: &PgPool, ids: &[Uuid]) -> sqlx::Result<(i64, i64)> {
    sqlx::query_as("SELECT count(request), count(*) - count(closed_at) FROM parked WHERE id = ANY($1)")
        .bind(ids)
        .fetch_one(pool)
        .await
}

pub(crate) async fn requested(pool: &PgPool, limit: i64) -> sqlx::Result<Vec<Parked>> {
    sqlx::query_as("SELECT * FROM parked WHERE request IS NOT NULL LIMIT $1").bind(limit).fetch_all(pool).await
}
