//! One event, one transaction: its id is stored together with its effect, so both happen or neither does.

use serde::Deserialize;
use sqlx::PgPool;
use uuid::Uuid;

const CENTS_A_POINT: i64 = 100;

/// Only the fields that we need. Others are ignored, so kasir can add more.
#[derive(Deserialize)]
pub struct Event {
    id: Uuid,
    r#type: Kind,
    data: Order,
}

#[derive(Deserialize)]
enum Kind {
    #[serde(rename = "order.paid")]
    Paid,
    #[serde(rename = "order.cancelled")]
    Cancelled,
}

#[derive(Deserialize)]
struct Order {
    order_id: Uuid,
    user_id: String,
    total_cents: Option<i64>,
}

pub async fn apply(db: &PgPool, Event { id, r#type, data: order }: Event) -> sqlx::Result<()> {
    let mut tx = db.begin().await?;
    let first = sqlx::query("INSERT INTO handled VALUES ($1) ON CONFLICT DO NOTHING").bind(id);
    if first.execute(&mut *tx).await?.rows_affected() == 0 {
        return tx.rollback().await;
    }
    // The two events have different ids and come in either order, so the order needs a row of its own as well.
    let change = match r#type {
        Kind::Paid => sqlx::query_scalar("INSERT INTO earned VALUES ($1, $2) ON CONFLICT DO NOTHING RETURNING points")
            .bind(order.order_id)
            .bind(order.total_cents.unwrap_or(0) / CENTS_A_POINT),
        Kind::Cancelled => sqlx::query_scalar(
            "INSERT INTO earned VALUES ($1, 0) ON CONFLICT (order_id) DO UPDATE SET points = earned.points
             RETURNING -points",
        )
        .bind(order.order_id),
    };
    let change: Option<i64> = change.fetch_optional(&mut *tx).await?;
    sqlx::query(
        "INSERT INTO balances VALUES ($1, $2) ON CONFLICT (user_id) DO UPDATE SET points = balances.points + $2",
    )
    .bind(order.user_id)
    .bind(change.unwrap_or(0))
    .execute(&mut *tx)
    .await?;
    tx.commit().await
}
