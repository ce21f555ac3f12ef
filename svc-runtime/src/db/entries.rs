//! A service's per-order rows. The rules' state is one JSON document, so every service shares this SQL.

use std::collections::{BTreeSet, HashMap};
use std::ops::RangeInclusive;

use serde::de::DeserializeOwned;
use shared_events::{OrderId, Time};
use sqlx::postgres::PgRow;
use sqlx::{AssertSqlSafe, PgConnection, PgExecutor, Row};
use uuid::Uuid;

use super::{Stamp, Writes};
use crate::{Anomaly, Change, Entry, Service, StateOf};

/// What a query selects for [`decode`].
pub const COLUMNS: &str = "order_id, state, book, due_at";

pub fn decode<State: DeserializeOwned>(row: &PgRow) -> sqlx::Result<(OrderId, Entry<State>)> {
    fn json<T: DeserializeOwned>(row: &PgRow, column: usize) -> sqlx::Result<T> {
        serde_json::from_str(row.try_get(column)?).map_err(|error| sqlx::Error::Decode(error.into()))
    }
    let entry = Entry { state: Some(json(row, 1)?), book: json(row, 2)?, due_at: row.try_get(3)? };
    Ok((OrderId(row.try_get(0)?), entry))
}

/// The states in rows that selected [`COLUMNS`].
pub fn states<State: DeserializeOwned>(rows: &[PgRow]) -> sqlx::Result<Vec<State>> {
    rows.iter().filter_map(|row| decode(row).map(|(_, entry)| entry.state).transpose()).collect()
}

pub async fn read<S: Service>(db: impl PgExecutor<'_>, order_id: OrderId) -> sqlx::Result<Option<StateOf<S>>> {
    let sql = format!("SELECT {COLUMNS} FROM {} WHERE order_id = $1", S::TABLE);
    Ok(states(&sqlx::query(AssertSqlSafe(sql)).bind(order_id.0).fetch_all(db).await?)?.pop())
}

/// The states of those of these orders that have a row, newest first.
pub async fn read_states<S: Service>(db: impl PgExecutor<'_>, ids: &[Uuid]) -> sqlx::Result<Vec<StateOf<S>>> {
    let sql = format!("SELECT {COLUMNS} FROM {} WHERE order_id = ANY($1) ORDER BY order_id DESC", S::TABLE);
    states(&sqlx::query(AssertSqlSafe(sql)).bind(ids).fetch_all(db).await?)
}

/// Those of the entries that exist. A row that cannot be read is returned as an anomaly.
pub(crate) async fn read_many<S: Service>(
    db: impl PgExecutor<'_>,
    ids: &[Uuid],
) -> sqlx::Result<Vec<(OrderId, Result<Entry<StateOf<S>>, Anomaly>)>> {
    let sql = format!("SELECT {COLUMNS} FROM {} WHERE order_id = ANY($1)", S::TABLE);
    sqlx::query(AssertSqlSafe(sql)).bind(ids).fetch_all(db).await?.iter().map(decode_or_blame).collect()
}

/// Up to `limit` entries in a range, oldest first. A row that cannot be read is returned as an anomaly.
pub async fn read_range<S: Service>(
    db: impl PgExecutor<'_>,
    range: RangeInclusive<OrderId>,
    limit: u32,
) -> sqlx::Result<Vec<(OrderId, Result<Entry<StateOf<S>>, Anomaly>)>> {
    let sql = format!("SELECT {COLUMNS} FROM {} WHERE order_id BETWEEN $1 AND $2 ORDER BY order_id LIMIT $3", S::TABLE);
    let query = sqlx::query(AssertSqlSafe(sql)).bind(range.start().0).bind(range.end().0).bind(i64::from(limit));
    query.fetch_all(db).await?.iter().map(decode_or_blame).collect()
}

pub(crate) type Entries<State> = HashMap<OrderId, Result<Entry<State>, Anomaly>>;

pub(crate) struct Found<State> {
    pub entries: Entries<State>,
    pub stamps: HashMap<OrderId, Stamp>,
}

/// Loads the entries that exist, and if asked locks them, in key order.
pub(crate) async fn load<S: Service>(
    db: &mut PgConnection,
    ids: BTreeSet<OrderId>,
    lock: bool,
) -> sqlx::Result<Found<StateOf<S>>> {
    let mut found = Found { entries: HashMap::with_capacity(ids.len()), stamps: HashMap::with_capacity(ids.len()) };
    if ids.is_empty() {
        return Ok(found);
    }
    let sql = format!(
        "SELECT entry.* FROM unnest($1) AS wanted (id),
         LATERAL (SELECT {COLUMNS}, xmin FROM {} WHERE order_id = wanted.id {}) AS entry",
        S::TABLE,
        if lock { "FOR NO KEY UPDATE" } else { "LIMIT 1" },
    );
    for row in sqlx::query(AssertSqlSafe(sql)).bind(ids.iter().map(|id| id.0).collect::<Vec<_>>()).fetch_all(db).await?
    {
        let (order_id, entry) = decode_or_blame(&row)?;
        found.entries.insert(order_id, entry);
        found.stamps.insert(order_id, Stamp::read(&row, 4)?);
    }
    Ok(found)
}

fn decode_or_blame<State: DeserializeOwned>(row: &PgRow) -> sqlx::Result<(OrderId, Result<Entry<State>, Anomaly>)> {
    let entry = decode(row).map(|(_, entry)| entry).map_err(|error| Anomaly::new("unreadable_row", error));
    Ok((OrderId(row.try_get(0)?), entry))
}

/// `changes` must have the new entries first. If someone else has written any of them meanwhile, it fails as a race.
pub(crate) fn save<S: Service>(changes: &[Change<StateOf<S>>], stamps: &HashMap<OrderId, Stamp>, writes: &mut Writes) {
    let table = S::TABLE;
    let (new, old) = changes.split_at(changes.partition_point(|change| change.before.is_none()));
    for (changes, is_new) in [(new, true), (old, false)] {
        let mut rows = writes.rows(changes);
        rows.column("order_id", |change| change.order_id.0)
            .json("state", |change| change.after)
            .json("book", |change| change.book)
            .column("due_at", |change| change.due_at);
        S::columns(&mut rows, is_new);
        if is_new {
            rows.write(&format!("INSERT INTO {table} ({{columns}}) SELECT * FROM {{rows}}"));
        } else {
            rows.expecting("stamp", |change| stamps[&change.order_id].0).write_each(&format!(
                "UPDATE {table} AS old SET {{assignments}} FROM {{rows}}
                 WHERE old.order_id = new.order_id AND old.xmin = new.stamp RETURNING 1"
            ));
        }
    }
}

/// A decision that changed nothing was made from these rows too.
pub(crate) fn check_unchanged<S: Service>(
    changes: &[Change<StateOf<S>>],
    stamps: &HashMap<OrderId, Stamp>,
    writes: &mut Writes,
) {
    let old = &changes[changes.partition_point(|change| change.before.is_none())..];
    let unchanged: Vec<_> =
        stamps.iter().filter(|(id, _)| old.binary_search_by_key(*id, |change| change.order_id).is_err()).collect();
    let sql =
        format!("SELECT FROM {} AS old, {{rows}} WHERE old.order_id = new.order_id AND old.xmin = new.stamp", S::TABLE);
    writes.rows(&unchanged).column("order_id", |row| row.0.0).expecting("stamp", |row| row.1.0).write_each(&sql);
}

/// The orders whose timers are due, longest overdue first.
pub(crate) async fn due<S: Service>(db: impl PgExecutor<'_>, now: Time, limit: usize) -> sqlx::Result<Vec<Uuid>> {
    let sql = format!("SELECT order_id FROM {} WHERE due_at <= $1 ORDER BY due_at LIMIT $2", S::TABLE);
    sqlx::query_scalar(AssertSqlSafe(sql)).bind(now).bind(limit as i64).fetch_all(db).await
}

/// Moves timers that could not be handled out of the others' way.
pub(crate) async fn postpone<S: Service>(db: impl PgExecutor<'_>, ids: &[Uuid], until: Time) -> sqlx::Result<()> {
    let sql = format!(
        "UPDATE {table} SET due_at = $2 WHERE order_id IN
         (SELECT order_id FROM {table} WHERE order_id = ANY($1) AND due_at < $2 FOR NO KEY UPDATE SKIP LOCKED)",
        table = S::TABLE
    );
    sqlx::query(AssertSqlSafe(sql)).bind(ids).bind(until).execute(db).await.map(drop)
}
