//! Reading, cancelling and fulfilling orders.

use axum::extract::State;
use serde::Deserialize;
use shared_events::{Order, OrderId};
use svc_runtime::http::{Api, Json, OrderPath, Page, Problem, Query, Reply, check};
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::listing::{self, OrderFilter};
use crate::progress::{self, Progress};
use crate::rules::{Command, Pick};
use crate::{App, rules};

pub fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new()
        .routes(routes!(list_orders))
        .routes(routes!(get_order))
        .routes(routes!(get_saga))
        .routes(routes!(cancel_order))
        .routes(routes!(fulfil_order))
}

/// List orders, newest first
#[utoipa::path(get, path = "/orders", params(OrderFilter), security(("api" = [])),
    responses((status = 200, description = "A page", body = Page<Order>)))]
async fn list_orders(_: Api, app: State<App>, Query(filter): Query<OrderFilter>) -> Reply<Page<Order>> {
    listing::list(&app.context.pool, &filter).await.map(Json)
}

/// Read an order
#[utoipa::path(get, path = "/orders/{order_id}", params(("order_id" = OrderId, Path)), security(("api" = [])),
    responses((status = 200, description = "The order", body = Order)))]
async fn get_order(_: Api, app: State<App>, OrderPath(id): OrderPath) -> Reply<Order> {
    app.read(id).await?.map(|saga| Json(saga.order)).ok_or_else(|| Problem::not_found("order"))
}

/// Read where an order's saga stands
#[utoipa::path(get, path = "/orders/{order_id}/saga", params(("order_id" = OrderId, Path)), security(("api" = [])),
    responses((status = 200, description = "Its progress", body = Progress)))]
async fn get_saga(_: Api, app: State<App>, OrderPath(id): OrderPath) -> Reply<Progress> {
    let found = progress::read(&app.context.pool, id).await?;
    found.map(|(_, progress)| Json(progress)).ok_or_else(|| Problem::not_found("order"))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Cancellation {
    /// Comes back in `cancel_detail`.
    #[schema(min_length = 1, max_length = 500)]
    reason: Option<String>,
}

/// Cancel an order
///
/// Until it is paid; with the admin key, until it is fulfilled.
#[utoipa::path(post, path = "/orders/{order_id}/cancel", params(("order_id" = OrderId, Path)), security(("api" = [])),
    request_body = Option<Cancellation>, responses(
        (status = 200, description = "The cancelled order", body = Order),
        (status = 409, description = "It is too late to cancel it", body = Problem)))]
async fn cancel_order(
    Api { is_admin }: Api,
    app: State<App>,
    OrderPath(id): OrderPath,
    Json(Cancellation { reason }): Json<Cancellation>,
) -> Reply<Order> {
    reason.iter().try_for_each(|reason| check::text("reason", reason, 500))?;
    command(&app, id, Command::Cancel { is_admin, reason }).await
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Fulfilment {
    /// What was really picked; a product that is not listed was missing. Leave it out if everything was found.
    items: Option<Vec<Pick>>,
}

/// Record that a paid order is picked
///
/// Its stock leaves the shelf. What was missing is refunded and written off.
#[utoipa::path(post, path = "/orders/{order_id}/fulfil", params(("order_id" = OrderId, Path)), security(("api" = [])),
    request_body = Option<Fulfilment>, responses(
        (status = 200, description = "The fulfilled order", body = Order),
        (status = 409, description = "It is not paid, or is already fulfilled", body = Problem)))]
async fn fulfil_order(_: Api, app: State<App>, OrderPath(id): OrderPath, Json(body): Json<Fulfilment>) -> Reply<Order> {
    command(&app, id, Command::Fulfil { picked: body.items, at: svc_runtime::now() }).await
}

async fn command(app: &App, order_id: OrderId, command: Command) -> Reply<Order> {
    match app.ask(order_id, command).await? {
        Some(rules::Reply::Order(order)) => Ok(Json(order)),
        Some(rules::Reply::Refused(problem)) => Err(problem),
        Some(rules::Reply::Existing(_)) | None => Err(Problem::internal("a command had no reply")),
    }
}
