use std::sync::Arc;

use axum::{
    Json, Router,
    body::Bytes,
    extract::{Path, Request, State},
    http::{StatusCode, header},
    middleware::{self, Next},
    response::{IntoResponse, Response},
    routing::{get, post, put},
};
use serde::de::DeserializeOwned;
use serde_json::json;

use super::{Delivery, LedgerEntry, RefundOutcome, SettleRequest, StaleStatus, Stats, WebhookRequest};
use crate::{
    ledger::Books,
    payment::{Change, Gateway, Payment, RefundStatus, Status, Topic, now},
    server::App,
};

/// Payments read at a time for the whole ledger, so that gateway calls get their turn in between.
const READ_CHUNK: usize = 1_000;

type Shared = State<Arc<App>>;
type Entry = Result<Json<LedgerEntry>, Problem>;

pub fn routes(app: Arc<App>) -> Router<Arc<App>> {
    Router::new()
        .route("/sandbox/payments/{order_id}/pay", post(pay))
        .route("/sandbox/payments/{order_id}/abandon", post(abandon))
        .route("/sandbox/payments/{order_id}/webhook", post(webhook))
        .route("/sandbox/payments/{order_id}/refunds/settle", post(settle_refunds))
        .route("/sandbox/ledger", get(ledger))
        .route("/sandbox/ledger/{order_id}", get(ledger_entry))
        .route("/sandbox/stats", get(stats))
        .route("/sandbox/faults", put(replace_faults))
        .route_layer(middleware::from_fn_with_state(app, require_key))
}

struct Problem(StatusCode, String);

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let Self(status, detail) = self;
        let body = json!({"title": status.canonical_reason(), "status": status.as_u16(), "detail": detail});
        (status, [(header::CONTENT_TYPE, "application/problem+json")], body.to_string()).into_response()
    }
}

fn unknown_order() -> Problem {
    Problem(StatusCode::NOT_FOUND, "the sandbox has no payment for this order".into())
}

fn conflict(detail: &str) -> Problem {
    Problem(StatusCode::CONFLICT, detail.into())
}

/// Takes JSON under any content type, so that a bare `curl -d` works.
fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T, Problem> {
    serde_json::from_slice(body).map_err(|error| Problem(StatusCode::BAD_REQUEST, error.to_string()))
}

async fn require_key(State(app): Shared, request: Request, next: Next) -> Result<Response, Problem> {
    if !app.accepts_bearer(request.headers()) {
        return Err(Problem(StatusCode::UNAUTHORIZED, "send the sandbox's key as a bearer token".into()));
    }
    Ok(next.run(request).await)
}

async fn pay(State(app): Shared, Path(order): Path<String>) -> Entry {
    finish_as_shopper(&app, &order, Status::Paid).await
}

async fn abandon(State(app): Shared, Path(order): Path<String>) -> Entry {
    finish_as_shopper(&app, &order, Status::Abandoned).await
}

async fn finish_as_shopper(app: &Arc<App>, order: &str, status: Status) -> Entry {
    let decide =
        |payment: &Payment| (payment.state.status == Status::AwaitingShopper).then(|| payment.moved_to(status, now()));
    change_order(app, order, decide, "no payment of this order is waiting for the shopper").await
}

async fn settle_refunds(State(app): Shared, Path(order): Path<String>, body: Bytes) -> Entry {
    let SettleRequest { outcome } = parse(&body)?;
    let decide = |payment: &Payment| {
        let with = |status| (0..payment.refunds.len()).filter(move |&number| payment.refunds[number].status == status);
        let change = match outcome {
            RefundOutcome::Succeeded => {
                payment.with_refunds_ended(with(RefundStatus::Pending), RefundStatus::Succeeded)
            }
            RefundOutcome::Failed if with(RefundStatus::Pending).next().is_some() => {
                payment.with_refunds_ended(with(RefundStatus::Pending), RefundStatus::Failed)
            }
            RefundOutcome::Failed => {
                payment.with_refunds_ended(with(RefundStatus::Succeeded).next_back(), RefundStatus::Failed)
            }
        };
        // Midtrans's protocol has no way to say that a refund failed later.
        let can_be_said = payment.gateway == Gateway::Stripe || outcome == RefundOutcome::Succeeded;
        (can_be_said && !change.topics.is_empty()).then_some(change)
    };
    change_order(&app, &order, decide, "this order has no refund that can end that way").await
}

/// Changes the newest of the order's payments that `decide` accepts.
async fn change_order(
    app: &Arc<App>,
    order: &str,
    decide: impl Fn(&Payment) -> Option<Change>,
    otherwise: &str,
) -> Entry {
    let (change, entry) = {
        let mut ledger = app.ledger();
        ledger.books.of_order(order).next().ok_or_else(unknown_order)?;
        let change = ledger.books.of_order(order).find_map(decide).ok_or_else(|| conflict(otherwise))?;
        ledger
            .commit(Some(change.payment.clone()), None)
            .map_err(|error| Problem(StatusCode::INTERNAL_SERVER_ERROR, format!("cannot write the ledger: {error}")))?;
        (change, summarise(&ledger.books, order))
    };
    app.announce_before_reply(change).await;
    entry.map(Json).ok_or_else(unknown_order)
}

async fn webhook(State(app): Shared, Path(order): Path<String>, body: Bytes) -> Result<Json<Delivery>, Problem> {
    let request: WebhookRequest = if body.is_empty() { WebhookRequest::default() } else { parse(&body)? };
    // A spare intent that was never confirmed is not the one that the caller means.
    let payment = app.ledger().books.of_order(&order).min_by_key(|p| p.state.status == Status::Unconfirmed).cloned();
    let payment = payment.ok_or_else(unknown_order)?;
    let payment = match request.status {
        None => payment,
        Some(StaleStatus::Failed) => payment.rewound(Status::Declined),
        Some(StaleStatus::Pending) => payment.rewound(Status::AwaitingShopper),
    };
    let endpoint = app.endpoint.as_ref().ok_or_else(|| conflict("the sandbox has no webhook base URL"))?;
    match endpoint.post(&app, &payment, Topic::Payment).await {
        Ok(status) => Ok(Json(Delivery { http_status: status.as_u16() })),
        Err(error) => {
            Err(Problem(StatusCode::BAD_GATEWAY, format!("the webhook got no answer: {}", error.without_url())))
        }
    }
}

async fn ledger(State(app): Shared) -> impl IntoResponse {
    let mut body = b"[".to_vec();
    let count = app.ledger().books.payments.len();
    for start in (0..count).step_by(READ_CHUNK) {
        for entry in entries(&app.ledger().books, start..count.min(start + READ_CHUNK)) {
            if body.len() > 1 {
                body.push(b',');
            }
            serde_json::to_writer(&mut body, &entry).expect("an entry has string keys");
        }
        tokio::task::yield_now().await;
    }
    body.push(b']');
    ([(header::CONTENT_TYPE, "application/json")], body)
}

fn entries(books: &Books, indexes: std::ops::Range<usize>) -> impl Iterator<Item = LedgerEntry> {
    let firsts = books.payments[indexes].iter().filter(|payment| books.is_first_of_its_order(payment));
    firsts.filter_map(|payment| summarise(books, &payment.filed_under()))
}

async fn ledger_entry(State(app): Shared, Path(order): Path<String>) -> Entry {
    summarise(&app.ledger().books, &order).map(Json).ok_or_else(unknown_order)
}

fn summarise(books: &Books, order: &str) -> Option<LedgerEntry> {
    let payments: Vec<&Payment> = books.of_order(order).collect();
    let newest = payments.first()?;
    let paid = || payments.iter().filter(|payment| payment.state.status == Status::Paid);
    let refunds = || paid().flat_map(|payment| &payment.refunds);
    let failed_refunds = refunds().filter(|refund| refund.status == RefundStatus::Failed).count() as u32;
    Some(LedgerEntry {
        order_id: order.into(),
        gateway: newest.gateway,
        references: payments.iter().rev().map(|payment| payment.id()).collect(),
        charges: paid().count() as u32,
        amount_charged: paid().map(|payment| payment.amount).sum(),
        currency: newest.currency.code().into(),
        amount_refunded: paid().map(|payment| payment.refunded(RefundStatus::Succeeded)).sum(),
        amount_refund_pending: paid().map(|payment| payment.refunded(RefundStatus::Pending)).sum(),
        refunds: refunds().count() as u32 - failed_refunds,
        failed_refunds,
        payable: payments.iter().any(|payment| payment.is_payable()),
    })
}

async fn stats(State(app): Shared) -> Json<Stats> {
    Json(app.stats.lock().unwrap().clone())
}

async fn replace_faults(State(app): Shared, body: Bytes) -> Result<StatusCode, Problem> {
    app.faults.replace(parse(&body)?).map_err(|cause| Problem(StatusCode::BAD_REQUEST, cause))?;
    Ok(StatusCode::NO_CONTENT)
}
