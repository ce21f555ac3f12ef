//! Stock as operators browse it. Each query reads a bounded number of rows, however large the catalogue is.

use sqlx::PgPool;
use svc_runtime::http::Page;

/// How many products one search may pass over.
pub const MOST_SCANNED: i64 = 10_000;
const MOST_HUBS: i64 = 200;

#[derive(sqlx::FromRow)]
pub struct Shelf {
    pub product_id: String,
    pub name: String,
    pub active: bool,
    /// What this hub charges.
    pub price_cents: i64,
    pub on_hand: i64,
    pub reserved: i64,
    pub committed: i64,
    pub available: i64,
    matches: bool,
    place: i64,
}

/// One hub's shelves after a product id, whose id or name holds `text`. A short page that goes on has stopped at
/// [`MOST_SCANNED`].
pub async fn shelves(pool: &PgPool, hub_id: &str, text: &str, after: &str, size: usize) -> sqlx::Result<Page<Shelf>> {
    // The last row scanned comes back even if it does not match, as the place to go on from.
    let mut data: Vec<Shelf> = sqlx::query_as(
        "SELECT p.product_id, name, active, matches, place, coalesce(s.price_cents, p.price_cents) AS price_cents,
                coalesce(on_hand, 0) AS on_hand, coalesce(reserved, 0) AS reserved, coalesce(committed, 0) AS committed,
                coalesce(on_hand - reserved - committed, 0) AS available
         FROM (SELECT * FROM (
                   SELECT *, strpos(lower(product_id || ' ' || name), lower($2)) > 0 AS matches,
                          row_number() OVER (ORDER BY product_id) AS place
                   FROM products WHERE product_id > $3 ORDER BY product_id LIMIT $4) scanned
               WHERE matches OR place = $4 ORDER BY product_id LIMIT $5) p
         LEFT JOIN LATERAL (SELECT * FROM stock WHERE hub_id = $1 AND product_id = p.product_id OFFSET 0) s ON true
         ORDER BY p.product_id",
    )
    .bind(hub_id)
    .bind(text)
    .bind(after)
    .bind(MOST_SCANNED)
    .bind(size as i64 + 1)
    .fetch_all(pool)
    .await?;
    let goes_on = data.len() > size || data.last().is_some_and(|last| last.place == MOST_SCANNED);
    data.truncate(size);
    let next = data.last().filter(|_| goes_on).map(|last| last.product_id.clone());
    data.retain(|shelf| shelf.matches);
    Ok(Page { data, next })
}

/// The hubs that stock anything. It steps from one to the next in the index.
pub async fn hubs(pool: &PgPool) -> sqlx::Result<Vec<String>> {
    sqlx::query_scalar(
        "WITH RECURSIVE hubs (hub_id) AS (
             SELECT min(hub_id) FROM stock
             UNION ALL SELECT (SELECT min(hub_id) FROM stock WHERE hub_id > hubs.hub_id)
                       FROM hubs WHERE hub_id IS NOT NULL)
         SELECT hub_id FROM hubs WHERE hub_id IS NOT NULL LIMIT $1",
    )
    .bind(MOST_HUBS)
    .fetch_all(pool)
    .await
}
