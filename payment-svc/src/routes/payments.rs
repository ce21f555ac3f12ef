//! Reading payments.

use axum::body::Body;
use axum::extract::State;
use axum::http::{HeaderMap, header};
use axum::response::{IntoResponse, Response};
use chrono::SecondsFormat;
use futures::{StreamExt, stream};
use shared_events::{Cents, OrderId, Time};
use svc_runtime::http::{Admin, Api, Json, OrderPath, Page, Problem, Query, Reply, page_size};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::App;
use crate::ledger::{self, PaymentFilter, PaymentView};
use crate::rules::{Payment, RefundStage};

const CSV_PAGE: i64 = 1000;
const CSV_HEADER: &str = "order_id,created_at,charged_at,gateway,reference,status,currency,\
                          amount_cents,charged_cents,refunded_cents,refunded_by_hand_cents,refund_owed_cents\r\n";

pub fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new().routes(routes!(get_payment)).routes(routes!(list_payments))
}

/// Read an order's payment
///
/// An order that was cancelled before it was confirmed has none.
#[utoipa::path(get, path = "/payments/{order_id}", params(("order_id" = OrderId, Path)), security(("api" = [])),
    responses((status = 200, description = "The payment", body = PaymentView)))]
async fn get_payment(_: Api, app: State<App>, OrderPath(order_id): OrderPath) -> Reply<PaymentView> {
    app.read(order_id).await?.map(|payment| Json(payment.into())).ok_or_else(|| Problem::not_found("payment"))
}

/// List payments, oldest first
#[utoipa::path(get, path = "/payments", params(PaymentFilter), security(("admin" = [])),
    responses((status = 200, description = "A page, or every match as CSV",
        content((Page<PaymentView> = "application/json"), (String = "text/csv")))))]
async fn list_payments(
    _: Admin,
    State(app): State<App>,
    headers: HeaderMap,
    Query(filter): Query<PaymentFilter>,
) -> Result<Response, Problem> {
    let accepts_csv =
        headers.get(header::ACCEPT).and_then(|value| value.to_str().ok()).is_some_and(|it| it.contains("text/csv"));
    match filter.format.as_deref() {
        Some("csv") => csv(app, filter).await,
        None if accepts_csv => csv(app, filter).await,
        None | Some("json") => {
            let size = page_size(filter.limit)?;
            let payments = ledger::list(&app.context.pool, &filter, size + 1).await?.into_iter().map(PaymentView::from);
            Ok(Json(Page::new(payments.collect(), size, |last: &PaymentView| last.order_id.to_string()))
                .into_response())
        }
        Some(_) => Err(Problem::malformed("format", "must be json or csv")),
    }
}

/// A failure after the first page breaks the transfer, so a short file never looks complete.
async fn csv(app: App, filter: PaymentFilter) -> Result<Response, Problem> {
    let first = ledger::list(&app.context.pool, &filter, CSV_PAGE).await?;
    let pages = stream::try_unfold((app, filter, first), async |(app, mut filter, page)| {
        let Some(last) = page.last() else { return Ok(None) };
        filter.after = Some(last.order_id);
        let next = ledger::list(&app.context.pool, &filter, CSV_PAGE).await?;
        Ok::<_, Problem>(Some((page.iter().map(csv_line).collect::<String>(), (app, filter, next))))
    });
    let body = Body::from_stream(stream::once(async { Ok(CSV_HEADER.into()) }).chain(pages));
    let disposition = (header::CONTENT_DISPOSITION, "attachment; filename=\"payments.csv\"");
    Ok(([(header::CONTENT_TYPE, "text/csv; charset=utf-8"), disposition], body).into_response())
}

/// Only the reference comes from outside. It is cut to the characters of an id, so no cell needs quoting or is a formula.
fn csv_line(payment: &Payment) -> String {
    let (fact, time) = (payment.fact(), |time: Time| time.to_rfc3339_opts(SecondsFormat::Secs, true));
    let reference =
        payment.reference.as_deref().unwrap_or_default().trim_start_matches(|c: char| !c.is_ascii_alphanumeric());
    let by_hand = payment.total_of(|refund| refund.stage == RefundStage::PaidByHand);
    let amounts = [payment.amount, fact.charged.unwrap_or_default(), fact.refunded, by_hand, fact.refunding];
    let cells = [
        payment.order_id.to_string(),
        time(payment.created_at),
        payment.charged_at.map(time).unwrap_or_default(),
        payment.gateway.map(|gateway| gateway.to_string()).unwrap_or_default(),
        reference.replace(|c: char| !c.is_ascii_alphanumeric() && !"_-".contains(c), ""),
        <&str>::from(payment.status()).into(),
        payment.currency.to_string(),
    ];
    cells.into_iter().chain(amounts.map(|Cents(amount)| amount.to_string())).collect::<Vec<_>>().join(",") + "\r\n"
}
