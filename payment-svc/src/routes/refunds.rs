//! What operators can do about refunds.

use axum::extract::{Path, State};
use axum::http::StatusCode;
use serde::Deserialize;
use shared_events::{Cents, OrderId};
use svc_runtime::http::{Admin, IdempotencyKey, Json, OrderPath, Problem, Reply, check};
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::App;
use crate::ledger::RefundView;
use crate::rules::Command;

const LONGEST_REASON: usize = 500;

pub fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new()
        .routes(routes!(create_refund))
        .routes(routes!(retry_refund))
        .routes(routes!(record_refund_paid))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct RefundRequest {
    #[schema(value_type = i64, minimum = 1)]
    amount_cents: Cents,
    #[schema(min_length = 1, max_length = 500)]
    reason: String,
}

/// Refund part or all of a payment
///
/// The order itself stays as it is. The same key and body always give the same refund, as it stands now.
#[utoipa::path(post, path = "/payments/{order_id}/refunds", security(("admin" = [])), request_body = RefundRequest,
    params(("order_id" = OrderId, Path), ("Idempotency-Key" = String, Header)),
    responses(
        (status = 202, description = "The refund is recorded, and will be made", body = RefundView),
        (status = 409, description = "Nothing is charged, or there are too many refunds", body = Problem)))]
async fn create_refund(
    _: Admin,
    app: State<App>,
    OrderPath(order_id): OrderPath,
    IdempotencyKey(key): IdempotencyKey,
    Json(RefundRequest { amount_cents: amount, reason }): Json<RefundRequest>,
) -> Result<(StatusCode, Json<RefundView>), Problem> {
    check::require("amount_cents", amount > Cents::ZERO, "must be above zero")?;
    check::whole("amount_cents", amount, app.context.shop.currency)?;
    check::text("reason", &reason, LONGEST_REASON)?;
    Ok((StatusCode::ACCEPTED, command(&app, order_id, Command::Refund { key, amount, reason }).await?))
}

/// Try a failed refund again
#[utoipa::path(post, path = "/payments/{order_id}/refunds/{refund_id}/retry", security(("admin" = [])),
    params(("order_id" = OrderId, Path), ("refund_id" = u32, Path)),
    responses(
        (status = 200, description = "The refund, pending again", body = RefundView),
        (status = 409, description = "The refund does not wait for a person", body = Problem)))]
async fn retry_refund(_: Admin, app: State<App>, OrderPath(order_id): OrderPath, ids: Ids) -> Reply<RefundView> {
    command(&app, order_id, Command::RetryRefund { id: Some(refund_id(ids)?) }).await
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct PaidByHand {
    /// Who paid it and how, such as a bank transfer's reference.
    #[schema(min_length = 1, max_length = 500)]
    note: String,
}

/// Record that a failed refund was paid another way
///
/// This also ends the wait for a refund that Midtrans approved and never confirmed.
#[utoipa::path(post, path = "/payments/{order_id}/refunds/{refund_id}/paid", security(("admin" = [])),
    params(("order_id" = OrderId, Path), ("refund_id" = u32, Path)), request_body = PaidByHand,
    responses(
        (status = 200, description = "The refund", body = RefundView),
        (status = 409, description = "The refund does not wait for a person", body = Problem)))]
async fn record_refund_paid(
    _: Admin,
    app: State<App>,
    OrderPath(order_id): OrderPath,
    ids: Ids,
    Json(PaidByHand { note }): Json<PaidByHand>,
) -> Reply<RefundView> {
    check::text("note", &note, LONGEST_REASON)?;
    command(&app, order_id, Command::RefundedByHand { id: Some(refund_id(ids)?), note }).await
}

type Ids = Path<(String, String)>;

fn refund_id(Path((_, refund_id)): Ids) -> Result<u32, Problem> {
    refund_id.parse().map_err(|_| Problem::not_found("refund"))
}

async fn command(app: &App, order_id: OrderId, command: Command) -> Reply<RefundView> {
    let refund = app.ask(order_id, command).await??;
    refund.map(|refund| Json(refund.into())).ok_or_else(|| Problem::not_found("refund"))
}
