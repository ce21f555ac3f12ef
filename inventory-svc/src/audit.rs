use shared_events::facts::Violation;
use sqlx::PgPool;
use svc_runtime::db;

/// Each stock row's counters equal the sum of its holds, and promise no more than is on hand.
pub async fn counters(pool: &PgPool) -> sqlx::Result<Vec<Violation>> {
    let rows: Vec<(String, String)> = sqlx::query_as(
        "WITH held AS (
             SELECT hold.hub_id, line.product_id,
                    coalesce(sum(line.quantity) FILTER (WHERE stage = 'reserved'), 0) AS reserved,
                    coalesce(sum(line.quantity) FILTER (WHERE stage = 'committed'), 0) AS committed
             FROM holds,
                  json_to_record(state::json -> stage) AS hold (hub_id text COLLATE \"C\", items json),
                  json_to_recordset(hold.items) AS line (product_id text COLLATE \"C\", quantity integer)
             WHERE stage IN ('reserved', 'committed')
             GROUP BY 1, 2
         )
         SELECT format('%s in %s', product_id, hub_id), problem
         FROM stock FULL JOIN held USING (hub_id, product_id), LATERAL (VALUES
             (coalesce(stock.reserved, 0) <> coalesce(held.reserved, 0),
              format('%s units are reserved, but its holds reserve %s', stock.reserved, coalesce(held.reserved, 0))),
             (coalesce(stock.committed, 0) <> coalesce(held.committed, 0),
              format('%s units are committed, but its holds commit %s', stock.committed, coalesce(held.committed, 0))),
             (stock.reserved + stock.committed > on_hand + shortfall,
              format('oversold: %s units are held, and %s are on hand', stock.reserved + stock.committed, on_hand))
         ) AS checks (is_broken, problem)
         WHERE is_broken",
    )
    .fetch_all(&mut *db::snapshot(pool).await?)
    .await?;
    Ok(rows.into_iter().map(|(subject, problem)| Violation::new("P2", subject, problem)).collect())
}
