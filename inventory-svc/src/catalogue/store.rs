//! The import's SQL. Each statement takes its rows as arrays, and finds the stored ones by key.

use std::collections::{BTreeSet, HashMap, HashSet};

use shared_events::Cents;
use sqlx::postgres::{PgArguments, PgRow};
use sqlx::query::Query;
use sqlx::{PgConnection, PgPool, PgTransaction, Postgres, Row};

use super::plan::{ProductChange, StockChange, Stored};
use super::{Level, Product};
use crate::rules::Counts;

/// Until it writes, the transaction is in nobody's way, and may wait for another import or for a slow reader of its
/// faults. Other joins would read a whole table for each statement.
pub async fn begin(pool: &PgPool) -> sqlx::Result<PgTransaction<'static>> {
    pool.begin_with(
        "BEGIN ISOLATION LEVEL READ COMMITTED;
         SET LOCAL enable_hashjoin = off; SET LOCAL enable_mergejoin = off;
         SET LOCAL statement_timeout = 0; SET LOCAL idle_in_transaction_session_timeout = 0",
    )
    .await
}

pub async fn wait_for_other_imports(tx: &mut PgConnection) -> sqlx::Result<()> {
    sqlx::raw_sql("SELECT pg_advisory_xact_lock('stock'::regclass::oid::bigint)").execute(tx).await.map(drop)
}

/// An import that is suspended, or stuck behind a lock, gives up instead of keeping orders waiting. It outwaits a
/// frozen replica, whose locks go after five seconds.
pub async fn limit_waits(tx: &mut PgConnection) -> sqlx::Result<()> {
    let limits = "SET LOCAL lock_timeout = '8s'; SET LOCAL statement_timeout = '30s';
                  SET LOCAL idle_in_transaction_session_timeout = '5s'";
    sqlx::raw_sql(limits).execute(tx).await.map(drop)
}

pub async fn products(tx: &mut PgConnection, ids: Vec<&str>) -> sqlx::Result<HashMap<String, Product>> {
    let rows = sqlx::query("SELECT * FROM products WHERE product_id = ANY($1)").bind(ids).fetch_all(tx).await?;
    rows.iter().map(|row| Ok((row.try_get("product_id")?, product(row)?))).collect()
}

pub fn product(row: &PgRow) -> sqlx::Result<Product> {
    Ok(Product {
        name: row.try_get("name")?,
        price: Cents(row.try_get("price_cents")?),
        active: row.try_get("active")?,
        max_per_order: row.try_get("max_per_order")?,
    })
}

/// Sets each change's `before` to the row as it stands.
pub async fn fill_in_stored(tx: &mut PgConnection, changes: &mut [StockChange<'_>]) -> sqlx::Result<()> {
    let sql = "SELECT position, stock.xmin::text::bigint, on_hand, reserved, committed, shortfall, price_cents
               FROM unnest($1, $2) WITH ORDINALITY AS wanted (hub_id, product_id, position)
               JOIN stock USING (hub_id, product_id)";
    for row in keyed(sql, changes).fetch_all(tx).await? {
        let number = |column| row.try_get::<i64, _>(column);
        let counts = Counts { on_hand: number(2)?, reserved: number(3)?, committed: number(4)?, shortfall: number(5)? };
        let level = Level { counts, hub_price: row.try_get::<Option<i64>, _>(6)?.map(Cents) };
        changes[number(0)? as usize - 1].before = Some(Stored { level, version: number(1)? });
    }
    Ok(())
}

/// The hubs that have stock, at one index probe each.
pub async fn hubs(tx: &mut PgConnection) -> sqlx::Result<BTreeSet<String>> {
    let sql = "WITH RECURSIVE hubs (id) AS (
                   SELECT min(hub_id) FROM stock
                   UNION ALL SELECT (SELECT min(hub_id) FROM stock WHERE hub_id > id) FROM hubs WHERE id IS NOT NULL
               )
               SELECT id FROM hubs WHERE id IS NOT NULL";
    Ok(sqlx::query_scalar(sql).fetch_all(tx).await?.into_iter().collect())
}

/// Writes only what the file says, so that a product delisted since the comparison stays delisted.
pub async fn write_products(tx: &mut PgConnection, changes: &[ProductChange<'_>]) -> sqlx::Result<()> {
    let whole = |sql| {
        sqlx::query(sql)
            .bind(array(changes, |change| change.product_id))
            .bind(array(changes, |change| &*change.after.name))
            .bind(array(changes, |change| change.after.price.0))
            .bind(array(changes, |change| change.after.active))
            .bind(array(changes, |change| change.after.max_per_order))
    };
    let insert = "INSERT INTO products (product_id, name, price_cents, active, max_per_order)
                  SELECT * FROM unnest($1, $2, $3, $4, $5) ON CONFLICT DO NOTHING";
    whole(insert).execute(&mut *tx).await?;
    whole(
        "UPDATE products AS old
         SET name          = CASE WHEN has_name   THEN new.name          ELSE old.name          END,
             price_cents   = CASE WHEN has_price  THEN new.price_cents   ELSE old.price_cents   END,
             active        = CASE WHEN has_active THEN new.active        ELSE old.active        END,
             max_per_order = CASE WHEN has_limit  THEN new.max_per_order ELSE old.max_per_order END
         FROM unnest($1, $2, $3, $4, $5, $6, $7, $8, $9)
              AS new (product_id, name, price_cents, active, max_per_order, has_name, has_price, has_active, has_limit)
         WHERE old.product_id = new.product_id AND old.xmin <> pg_current_xact_id()::xid",
    )
    .bind(array(changes, |change| change.entry.name.is_some()))
    .bind(array(changes, |change| change.entry.price.is_some()))
    .bind(array(changes, |change| change.entry.active.is_some()))
    .bind(array(changes, |change| change.entry.max_per_order.is_some()))
    .execute(tx)
    .await
    .map(drop)
}

pub async fn record_counts(tx: &mut PgConnection, changes: &[StockChange<'_>], reason: &str) -> sqlx::Result<()> {
    let (changes, counts): (Vec<_>, Vec<_>) =
        changes.iter().filter_map(|change| Some((*change, change.counted()?))).unzip();
    let sql = "INSERT INTO stock_changes (hub_id, product_id, on_hand, delta, kind, reason, created_at)
               SELECT *, 'count', $5, statement_timestamp() FROM unnest($1, $2, $3, $4)";
    let (on_hand, deltas): (Vec<i64>, Vec<i64>) = counts.into_iter().unzip();
    keyed(sql, &changes).bind(on_hand).bind(deltas).bind(reason).execute(tx).await.map(drop)
}

/// Takes back the history that this transaction has recorded for these rows.
pub async fn forget_counts(tx: &mut PgConnection, changes: &[StockChange<'_>]) -> sqlx::Result<()> {
    let sql = "DELETE FROM stock_changes AS old USING unnest($1, $2) AS moved (hub_id, product_id)
               WHERE (old.hub_id, old.product_id) = (moved.hub_id, moved.product_id)
                 AND old.xmin = pg_current_xact_id()::xid";
    keyed(sql, changes).execute(tx).await.map(drop)
}

/// Inserts the rows that were missing, and says of each change whether it did. A count may have added one first.
pub async fn add_stock(tx: &mut PgConnection, changes: &[StockChange<'_>]) -> sqlx::Result<Vec<bool>> {
    let missing: Vec<_> = changes.iter().filter(|change| change.before.is_none()).copied().collect();
    let taken = keyed(
        "WITH added AS (
             INSERT INTO stock (hub_id, product_id, on_hand, price_cents) SELECT * FROM unnest($1, $2, $3, $4)
             ON CONFLICT DO NOTHING RETURNING hub_id, product_id
         )
         SELECT * FROM unnest($1, $2) EXCEPT TABLE added",
        &missing,
    )
    .bind(array(&missing, |change| change.after().counts.on_hand))
    .bind(array(&missing, |change| change.after().hub_price.map(|price| price.0)))
    .fetch_all(tx)
    .await?;
    let taken: HashSet<(&str, &str)> =
        taken.iter().map(|row| Ok((row.try_get(0)?, row.try_get(1)?))).collect::<sqlx::Result<_>>()?;
    Ok(array(changes, |change| change.before.is_none() && !taken.contains(&(change.hub_id, change.product_id))))
}

/// Locks every row, in the order given. Updates those that are still as `before` has them, and returns the others.
pub async fn lock_and_update_stock<'a>(
    tx: &mut PgConnection,
    changes: &[StockChange<'a>],
) -> sqlx::Result<Vec<StockChange<'a>>> {
    let after = array(changes, StockChange::after);
    let moved = keyed(
        "WITH updated AS (
             UPDATE stock SET on_hand = new.on_hand, shortfall = new.shortfall, price_cents = new.price_cents
             FROM unnest($1, $2, $3, $4, $5, $6) WITH ORDINALITY
                      AS new (hub_id, product_id, on_hand, shortfall, price_cents, version, position),
                  LATERAL (SELECT ctid FROM stock WHERE hub_id = new.hub_id AND product_id = new.product_id
                           FOR NO KEY UPDATE) AS locked
             WHERE stock.ctid = locked.ctid AND stock.xmin::text::bigint = new.version
             RETURNING position
         )
         SELECT generate_series(1, cardinality($1)::bigint) EXCEPT TABLE updated ORDER BY 1",
        changes,
    )
    .bind(array(&after, |level| level.counts.on_hand))
    .bind(array(&after, |level| level.counts.shortfall))
    .bind(array(&after, |level| level.hub_price.map(|price| price.0)))
    .bind(array(changes, |change| change.before.map(|stored| stored.version)))
    .fetch_all(tx)
    .await?;
    moved.iter().map(|row| Ok(changes[row.try_get::<i64, _>(0)? as usize - 1])).collect()
}

pub async fn analyze(pool: &PgPool) -> sqlx::Result<()> {
    sqlx::raw_sql("ANALYZE products, stock, stock_changes").execute(pool).await.map(drop)
}

/// A statement whose first two parameters are these rows' hubs and products.
fn keyed(sql: &'static str, changes: &[StockChange]) -> Query<'static, Postgres, PgArguments> {
    sqlx::query(sql).bind(array(changes, |change| change.hub_id)).bind(array(changes, |change| change.product_id))
}

fn array<'a, R, T>(rows: &'a [R], value: impl Fn(&'a R) -> T) -> Vec<T> {
    rows.iter().map(value).collect()
}
