//! Figures and searches for operators. Each reads a bounded number of rows, however many orders there are.
//!
//! Order ids sort by time, so a period is a range of the primary key, and the order path pays for no index or counter.

use chrono::TimeDelta;
use shared_events::{CancelReason, OrderId, Status, Step, Time};
use sqlx::{PgPool, QueryBuilder};
use svc_runtime::db::entries;
use svc_runtime::journal::{first_id_at, time_of};
use uuid::Uuid;

use crate::rules::Saga;
use crate::store::OrderService;

/// How many orders one search may pass over.
pub const MOST_SCANNED: i64 = 5_000;
/// The same, for a search that reads only the ids.
const MOST_IDS_SCANNED: i64 = 1_000_000;
/// A period with this many orders is sampled, and its sample has about this many.
const SAMPLE_SIZE: i64 = 5_000;
const LARGEST_SAMPLE: i64 = 4 * SAMPLE_SIZE;
/// A sample takes the same share of each of this many slices of its period.
const SLICES: i64 = 1_800;

#[derive(sqlx::FromRow)]
pub struct Outcome {
    pub order_id: Uuid,
    pub is_paid: bool,
    pub cancel_reason: Option<String>,
    pub total_cents: Option<i64>,
}

impl Outcome {
    pub fn placed_at(&self) -> Time {
        time_of(self.order_id)
    }
}

/// The orders of a period, or a fair share of them.
pub struct Sample {
    pub orders: Vec<Outcome>,
    /// How many orders each one stands for: 1 when all were read.
    pub weight: f64,
}

/// Samples by time and not by count, so that a burst weighs exactly as much as it should.
pub async fn sample(pool: &PgPool, from: Time, period: TimeDelta) -> sqlx::Result<Sample> {
    let all = outcomes(pool, [(from, from + period)].into_iter(), SAMPLE_SIZE).await?;
    if (all.len() as i64) < SAMPLE_SIZE {
        return Ok(Sample { orders: all, weight: 1.0 });
    }
    let slice_ms = (period.num_milliseconds() / SLICES).max(1);
    let take = async |width_ms| {
        let orders = outcomes(pool, windows(from, slice_ms, width_ms), LARGEST_SAMPLE).await?;
        Ok::<_, sqlx::Error>(Sample { orders, weight: slice_ms as f64 / width_ms as f64 })
    };
    let thinnest = take(1).await?;
    let mut width_ms = (SAMPLE_SIZE / (thinnest.orders.len() as i64 + 1)).min(slice_ms);
    while width_ms > 1 {
        let sample = take(width_ms).await?;
        if (sample.orders.len() as i64) < LARGEST_SAMPLE {
            return Ok(sample);
        }
        width_ms /= 8; // It met a burst that the thinnest sample missed.
    }
    Ok(thinnest)
}

/// One window in each slice. Its place varies, so that it cannot keep step with a periodic load.
fn windows(from: Time, slice_ms: i64, width_ms: i64) -> impl Iterator<Item = (Time, Time)> {
    (0..SLICES).map(move |slice| {
        let start = from + TimeDelta::milliseconds(slice * slice_ms + slice * 7919 % (slice_ms - width_ms + 1));
        (start, start + TimeDelta::milliseconds(width_ms))
    })
}

async fn outcomes(
    pool: &PgPool,
    windows: impl Iterator<Item = (Time, Time)>,
    limit: i64,
) -> sqlx::Result<Vec<Outcome>> {
    let (starts, ends): (Vec<_>, Vec<_>) = windows.map(|(start, end)| (first_id_at(start), first_id_at(end))).unzip();
    sqlx::query_as(
        "SELECT found.* FROM unnest($1::uuid[], $2::uuid[]) AS windows (first, last), LATERAL (
             SELECT order_id, status = 'PAID' AS is_paid, cancel_reason, total_cents
             FROM orders WHERE order_id >= first AND order_id < last OFFSET 0) found
         LIMIT $3",
    )
    .bind(starts)
    .bind(ends)
    .bind(limit)
    .fetch_all(pool)
    .await
}

/// Seconds from the event that called for a step to the step's success.
#[derive(sqlx::FromRow)]
pub struct StepTime {
    #[sqlx(try_from = "&'a str")]
    pub step: Step,
    pub median: f64,
    pub p95: f64,
}

/// Over these orders, in the saga's sequence.
pub async fn step_times(pool: &PgPool, order_ids: &[Uuid]) -> sqlx::Result<Vec<StepTime>> {
    let mut times: Vec<StepTime> = sqlx::query_as(
        "SELECT step, percentile_disc(0.5) WITHIN GROUP (ORDER BY took) AS median,
                percentile_disc(0.95) WITHIN GROUP (ORDER BY took) AS p95
         FROM (SELECT step, extract(epoch FROM created_at - (
                   SELECT created_at FROM saga_log WHERE (order_id, id) = (effect.order_id, effect.causation_id)
               ))::float8 AS took
               FROM saga_log effect WHERE order_id = ANY($1) AND status = 'SUCCEEDED' OFFSET 0) steps
         WHERE took IS NOT NULL GROUP BY step",
    )
    .bind(order_ids)
    .fetch_all(pool)
    .await?;
    times.sort_by_key(|time| time.step);
    Ok(times)
}

#[derive(Default)]
pub struct Unsettled {
    /// At most [`MOST_SCANNED`]: those that order-svc will look at next.
    pub count: i64,
    /// Of those.
    pub oldest: Option<OrderId>,
}

pub async fn unsettled(pool: &PgPool) -> sqlx::Result<Unsettled> {
    let found = sqlx::query_as(
        "SELECT count(*) OVER (), order_id
         FROM (SELECT order_id FROM orders WHERE due_at IS NOT NULL ORDER BY due_at LIMIT $1) due
         ORDER BY order_id LIMIT 1",
    );
    let found = found.bind(MOST_SCANNED).fetch_optional(pool).await?;
    Ok(found.map(|(count, oldest)| Unsettled { count, oldest: Some(OrderId(oldest)) }).unwrap_or_default())
}

/// Newest first.
pub async fn sagas(pool: &PgPool, order_ids: &[Uuid]) -> sqlx::Result<Vec<Saga>> {
    entries::read_states::<OrderService>(pool, order_ids).await
}

/// The order with this id, or the newest whose id ends with it, as in the reference that a shopper quotes.
pub async fn identify(pool: &PgPool, text: &str) -> sqlx::Result<Option<OrderId>> {
    let query = if let Ok(OrderId(id)) = text.parse() {
        sqlx::query_scalar("SELECT order_id FROM orders WHERE order_id = $1").bind(id)
    } else if (8..=12).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        let sql = "SELECT order_id FROM (SELECT order_id FROM orders ORDER BY order_id DESC LIMIT $1) AS newest
                   WHERE order_id::text LIKE '%' || lower($2) LIMIT 1";
        sqlx::query_scalar(sql).bind(MOST_IDS_SCANNED).bind(text)
    } else {
        return Ok(None);
    };
    Ok(query.fetch_optional(pool).await?.map(OrderId))
}

#[derive(Default)]
pub struct Search<'a> {
    pub user_id: Option<&'a str>,
    pub status: Option<Status>,
    pub cancel_reason: Option<CancelReason>,
    pub only_unsettled: bool,
    pub before: Option<OrderId>,
}

pub struct Found {
    pub sagas: Vec<Saga>,
    /// Where to go on from. With less than a full page, the search stopped at [`MOST_SCANNED`].
    pub next: Option<OrderId>,
}

impl Search<'_> {
    /// Whether it looks only among the orders that [`unsettled`] counts.
    pub fn is_among_unsettled(&self) -> bool {
        self.user_id.is_none()
            && (self.only_unsettled || matches!(self.status, Some(Status::Created | Status::Confirmed)))
    }

    /// Newest first.
    pub async fn run(&self, pool: &PgPool, page_size: usize) -> sqlx::Result<Found> {
        let mut query = QueryBuilder::new("SELECT * FROM (SELECT order_id, true");
        if let Some(status) = self.status {
            query.push(" AND status = ").push_bind(<&str>::from(status));
        }
        if let Some(reason) = self.cancel_reason {
            query.push(" AND cancel_reason IS NOT DISTINCT FROM ").push_bind(<&str>::from(reason));
        }
        if self.only_unsettled {
            query.push(" AND due_at IS NOT NULL");
        }
        query.push(" AS matches, row_number() OVER (ORDER BY order_id DESC) AS place FROM ");
        match self.user_id {
            Some(user_id) => query
                .push("checkouts, LATERAL (SELECT status, cancel_reason, due_at FROM orders")
                .push(" WHERE order_id = checkouts.order_id OFFSET 0) orders WHERE user_id = ")
                .push_bind(user_id),
            None if self.is_among_unsettled() => query.push(format_args!(
                "(SELECT * FROM orders WHERE due_at IS NOT NULL ORDER BY due_at LIMIT {MOST_SCANNED}) orders WHERE true"
            )),
            None if self.status == Some(Status::Cancelled) => query.push("orders WHERE cancel_reason IS NOT NULL"),
            None => query.push("orders WHERE true"),
        };
        query.push(" AND order_id < ").push_bind(self.before.unwrap_or(OrderId::MAX).0);
        // The last row scanned comes back even if it does not match, as the place to go on from.
        query.push(format_args!(
            " ORDER BY order_id DESC LIMIT {MOST_SCANNED}) scanned
              WHERE matches OR place = {MOST_SCANNED} ORDER BY order_id DESC LIMIT {}",
            page_size + 1
        ));
        let mut rows: Vec<(Uuid, bool, i64)> = query.build_query_as().fetch_all(pool).await?;
        let goes_on = rows.len() > page_size || rows.last().is_some_and(|(_, _, place)| *place == MOST_SCANNED);
        rows.truncate(page_size);
        let matching: Vec<_> = rows.iter().filter(|(_, matches, _)| *matches).map(|row| row.0).collect();
        let next = rows.last().filter(|_| goes_on).map(|row| OrderId(row.0));
        Ok(Found { sagas: sagas(pool, &matching).await?, next })
    }
}
