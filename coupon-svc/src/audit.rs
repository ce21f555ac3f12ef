use shared_events::facts::Violation;
use sqlx::PgPool;
use svc_runtime::db;

/// Each coupon's count, and each shopper's, equals its holds and was within its limit when it last rose.
pub async fn counters(pool: &PgPool) -> sqlx::Result<Vec<Violation>> {
    let rows: Vec<(String, String)> = sqlx::query_as(
        "WITH held AS (
             SELECT (state::json -> stage -> 'terms' ->> 'code') COLLATE \"C\" AS code,
                    (state::json -> stage ->> 'user_id') COLLATE \"C\" AS user_id, count(*) AS holds
             FROM holds WHERE stage IN ('reserved', 'committed', 'consumed') GROUP BY 1, 2
         ), tallies AS (
             SELECT format('coupon %s', code) AS subject, used, holds, last_limit
             FROM coupons FULL JOIN (SELECT code, sum(holds) AS holds FROM held GROUP BY 1) AS totals USING (code)
             UNION ALL
             SELECT format('coupon %s for %s', code, user_id), used, holds, last_limit
             FROM shopper_uses FULL JOIN held USING (code, user_id)
         )
         SELECT subject, problem FROM tallies, LATERAL (VALUES
             (coalesce(used, 0) <> coalesce(holds, 0),
              format('%s uses are counted, but orders hold %s', coalesce(used, 0), coalesce(holds, 0))),
             (holds > last_limit, format('oversold: orders hold %s uses, and the limit was %s', holds, last_limit))
         ) AS checks (is_broken, problem)
         WHERE is_broken",
    )
    .fetch_all(&mut *db::snapshot(pool).await?)
    .await?;
    Ok(rows.into_iter().map(|(subject, problem)| Violation::new("P2", subject, problem)).collect())
}
