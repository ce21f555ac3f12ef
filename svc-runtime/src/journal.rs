//! The outbox. A row is the events of one transaction, and stays after it is published, as the journal.

use std::ops::Range;

use shared_events::{Envelope, Time};
use sqlx::{PgConnection, PgExecutor, PgPool};
use uuid::Uuid;

use crate::db::Writes;

const MOST_EVENTS_A_ROW: usize = 256;
const ROWS_A_SWEEP: i64 = 500;

#[derive(Debug, sqlx::FromRow)]
pub struct Page {
    pub id: Uuid,
    pub round: i32,
    /// Each is an envelope as JSON.
    pub events: Vec<String>,
}

/// Lower than the id of every page written at or after `time`.
pub fn first_id_at(time: Time) -> Uuid {
    Uuid::from_u128((time.timestamp_millis().max(0) as u128) << 80)
}

pub fn time_of(id: Uuid) -> Time {
    Time::from_timestamp_millis((id.as_u128() >> 80) as i64).unwrap_or_default()
}

/// Adds the events to a transaction's writes, and returns the pages to publish once it commits.
pub(crate) fn append(events: &[Envelope], writes: &mut Writes) -> Vec<Page> {
    let page = |events: &[Envelope]| {
        let page = Page { id: Uuid::now_v7(), round: 0, events: events.iter().map(Envelope::to_json).collect() };
        let (id, events) = (writes.bind(page.id), writes.bind(&page.events));
        writes.push(&format!("INSERT INTO outbox (id, events) VALUES ({id}, {events})"));
        page
    };
    events.chunks(MOST_EVENTS_A_ROW).map(page).collect()
}

/// Locks pages that nobody published, oldest first, passing over those that another replica is publishing.
pub(crate) async fn claim_unpublished(tx: &mut PgConnection, before: Time, limit: i64) -> sqlx::Result<Vec<Page>> {
    sqlx::query_as(
        "SELECT id, round, events FROM outbox WHERE NOT published AND id < $1
         ORDER BY id LIMIT $2 FOR UPDATE SKIP LOCKED",
    )
    .bind(first_id_at(before))
    .bind(limit)
    .fetch_all(tx)
    .await
}

/// Like [`claim_unpublished`], for the pages in a span of time that were never published at all.
pub(crate) async fn claim_missed(tx: &mut PgConnection, span: Range<Time>, limit: i64) -> sqlx::Result<Vec<Page>> {
    sqlx::query_as(
        "SELECT id, round, events FROM outbox WHERE NOT published AND round = 0 AND id >= $1 AND id < $2
         ORDER BY id LIMIT $3 FOR UPDATE SKIP LOCKED",
    )
    .bind(first_id_at(span.start))
    .bind(first_id_at(span.end))
    .bind(limit)
    .fetch_all(tx)
    .await
}

/// Marks pages by id and round, so that a replay asked for meanwhile still happens.
pub(crate) async fn mark_published(db: impl PgExecutor<'_>, pages: &[(Uuid, i32)]) -> sqlx::Result<()> {
    let (ids, rounds): (Vec<_>, Vec<_>) = pages.iter().copied().unzip();
    sqlx::query("UPDATE outbox SET published = true WHERE id = ANY($1) AND round = $2[array_position($1, id)]")
        .bind(ids)
        .bind(rounds)
        .execute(db)
        .await
        .map(drop)
}

/// The id and last event of the newest published page below an id.
pub(crate) async fn last_published(pool: &PgPool, below: Uuid) -> sqlx::Result<Option<(Uuid, String)>> {
    sqlx::query_as(
        "SELECT id, events[cardinality(events)] FROM outbox WHERE published AND id < $1 ORDER BY id DESC LIMIT 1",
    )
    .bind(below)
    .fetch_optional(pool)
    .await
}

/// Has the relay publish again every page from this id on. Returns how many pages that is.
pub async fn republish_from(pool: &PgPool, mut id: Uuid) -> sqlx::Result<u64> {
    let (end, mut pages) = (Uuid::now_v7(), 0);
    loop {
        let marked: Vec<Uuid> = sqlx::query_scalar(
            "UPDATE outbox SET published = false, round = round + 1
             WHERE id = ANY(ARRAY(SELECT id FROM outbox WHERE id BETWEEN $1 AND $2 ORDER BY id LIMIT $3)) RETURNING id",
        )
        .bind(id)
        .bind(end)
        .bind(ROWS_A_SWEEP)
        .fetch_all(pool)
        .await?;
        let Some(last) = marked.iter().max() else { return Ok(pages) };
        id = Uuid::from_u128(last.as_u128() + 1);
        pages += marked.len() as u64;
    }
}

/// How many pages written before `time` are yet to be published.
pub async fn unpublished(pool: &PgPool, before: Time) -> sqlx::Result<i64> {
    sqlx::query_scalar("SELECT count(*) FROM outbox WHERE NOT published AND id < $1")
        .bind(first_id_at(before))
        .fetch_one(pool)
        .await
}

pub async fn count(pool: &PgPool) -> sqlx::Result<i64> {
    sqlx::query_scalar("SELECT count(*) FROM outbox").fetch_one(pool).await
}

/// The pages after an id, oldest first.
pub async fn read(pool: &PgPool, after: Uuid, limit: i64) -> sqlx::Result<Vec<Page>> {
    sqlx::query_as("SELECT id, round, events FROM outbox WHERE id > $1 ORDER BY id LIMIT $2")
        .bind(after)
        .bind(limit)
        .fetch_all(pool)
        .await
}

/// Deletes the published pages written before `time`, a few at a time.
pub(crate) async fn trim(pool: &PgPool, before: Time) -> sqlx::Result<()> {
    let sql = "DELETE FROM outbox WHERE id = ANY(ARRAY(
                   SELECT id FROM outbox WHERE id < $1 AND published ORDER BY id LIMIT $2 FOR UPDATE SKIP LOCKED))";
    while sqlx::query(sql).bind(first_id_at(before)).bind(ROWS_A_SWEEP).execute(pool).await?.rows_affected() > 0 {}
    Ok(())
}
