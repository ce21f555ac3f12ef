//! Lists of orders, newest first.

use serde::Deserialize;
use shared_events::{Order, OrderId, Status};
use sqlx::{PgPool, QueryBuilder, Row};
use svc_runtime::db::entries;
use svc_runtime::http::{Page, Problem, page_size};
use utoipa::IntoParams;

use crate::rules::Saga;

#[derive(Clone, Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct OrderFilter {
    pub user_id: Option<String>,
    #[param(inline)]
    pub status: Option<Status>,
    /// Whether every service has given its final answer.
    pub settled: Option<bool>,
    pub limit: Option<u32>,
    #[param(value_type = Option<uuid::Uuid>)]
    pub after: Option<OrderId>,
}

pub async fn list(pool: &PgPool, filter: &OrderFilter) -> Result<Page<Order>, Problem> {
    let size = page_size(filter.limit)?;
    let only_unsettled =
        filter.settled == Some(false) || matches!(filter.status, Some(Status::Created | Status::Confirmed));

    let mut query = QueryBuilder::new(format!("SELECT {} FROM ", entries::COLUMNS));
    match &filter.user_id {
        Some(user_id) => query.push("checkouts JOIN orders USING (order_id) WHERE user_id = ").push_bind(user_id),
        // These are few, and the planner must not look for them by walking all orders backwards.
        None if only_unsettled => {
            query.push("(SELECT * FROM orders WHERE due_at IS NOT NULL OFFSET 0) orders WHERE true")
        }
        None => query.push("orders WHERE true"),
    };
    query.push(" AND order_id < ").push_bind(filter.after.unwrap_or(OrderId::MAX).0);
    match filter.status {
        Some(Status::Cancelled) => query.push(" AND cancel_reason IS NOT NULL"),
        Some(status) => query.push(" AND status = ").push_bind(<&str>::from(status)),
        None => &mut query,
    };
    if let Some(settled) = filter.settled {
        query.push(" AND (due_at IS NULL) = ").push_bind(settled);
    }
    query.push(" ORDER BY order_id DESC LIMIT ").push_bind(size + 1);

    let rows = query.build().fetch_all(pool).await?;
    let Page { data, next } = Page::new(rows, size, |last| last.get::<uuid::Uuid, _>(0).to_string());
    // A row that cannot be read is for the audit to report, and must not hide its neighbours.
    let orders = data.iter().filter_map(|row| Some(entries::decode::<Saga>(row).ok()?.1.state?.order));
    Ok(Page { data: orders.collect(), next })
}
