use shared_events::facts::Violation;
use sqlx::PgPool;
use svc_runtime::db;

/// Each slot's count equals its holds, and was within its capacity when it last rose.
pub async fn counters(pool: &PgPool) -> sqlx::Result<Vec<Violation>> {
    let rows: Vec<(String, String)> = sqlx::query_as(
        "WITH held AS (
             SELECT (state::json -> stage ->> 'slot_id') COLLATE \"C\" AS slot_id, count(*) AS holds
             FROM holds WHERE stage IN ('reserved', 'committed', 'consumed') GROUP BY 1
         )
         SELECT format('slot %s', slot_id), problem FROM slots FULL JOIN held USING (slot_id), LATERAL (VALUES
             (coalesce(booked, 0) <> coalesce(holds, 0),
              format('%s places are booked, but orders hold %s', coalesce(booked, 0), coalesce(holds, 0))),
             (holds > last_limit, format('oversold: orders hold %s places, and the capacity was %s', holds, last_limit))
         ) AS checks (is_broken, problem)
         WHERE is_broken AND slot_id IS NOT NULL",
    )
    .fetch_all(&mut *db::snapshot(pool).await?)
    .await?;
    Ok(rows.into_iter().map(|(subject, problem)| Violation::new("P2", subject, problem)).collect())
}
