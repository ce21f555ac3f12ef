//! An in-memory fake of the part of Stripe's PaymentIntents API that a checkout uses.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, UNIX_EPOCH};

use axum::body::Bytes;
use axum::extract::{Path, State};
use axum::http::{HeaderMap, HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use clap::Parser;
use kasir_bench::net::listen;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

#[derive(Parser)]
struct Options {
    #[arg(long)]
    port: u16,
    /// Delay before every /v1 answer.
    #[arg(long, default_value_t = 0)]
    latency_ms: u64,
}

#[derive(Deserialize)]
struct Form {
    amount: Option<u64>,
    currency: Option<String>,
    payment_method: Option<String>,
    payment_intent: Option<String>,
    #[serde(default)]
    confirm: bool,
    #[serde(rename = "metadata[order_id]")]
    order_id: Option<String>,
}

#[derive(Default, Serialize)]
struct Intent {
    id: String,
    object: &'static str,
    amount: u64,
    amount_received: u64,
    currency: String,
    status: &'static str,
    metadata: Metadata,
    client_secret: String,
    payment_method: Option<String>,
    latest_charge: Option<String>,
    livemode: bool,
    created: u64,
    next_action: (),
    last_payment_error: Option<Value>,
    #[serde(skip)]
    refunded: u64,
}

#[derive(Default, Serialize)]
struct Metadata {
    #[serde(skip_serializing_if = "Option::is_none")]
    order_id: Option<String>,
}

#[derive(Clone, Default, Serialize)]
struct Ledger {
    charges: u64,
    charged_cents: u64,
    refunds: u64,
    refunded_cents: u64,
    orders_charged_twice: u64,
}

#[derive(Clone)]
struct Reply(StatusCode, Bytes);

impl Reply {
    fn new(status: StatusCode, body: &impl Serialize) -> Self {
        Self(status, serde_json::to_vec(body).expect("plain data serializes").into())
    }

    fn invalid(code: &str, message: &str) -> Self {
        let error = json!({"error": {"type": "invalid_request_error", "code": code, "message": message}});
        Self::new(StatusCode::BAD_REQUEST, &error)
    }

    fn no_such_intent() -> Self {
        Self(StatusCode::NOT_FOUND, Self::invalid("resource_missing", "No such payment_intent.").1)
    }

    fn wrong_state() -> Self {
        Self::invalid("payment_intent_unexpected_state", "The PaymentIntent's status does not allow this.")
    }
}

#[derive(Default)]
struct Books {
    intents: HashMap<String, Intent>,
    replies: HashMap<HeaderValue, Reply>,
    charges_by_order: HashMap<String, u32>,
    ledger: Ledger,
}

impl Books {
    fn create(&mut self, form: Form) -> Reply {
        let (Some(amount), Some(currency)) = (form.amount, form.currency) else {
            return Reply::invalid("parameter_missing", "amount and currency are required.");
        };
        let id = format!("pi_{:024}", self.intents.len());
        let intent = Intent {
            id: id.clone(),
            object: "payment_intent",
            amount,
            currency: currency.to_lowercase(),
            status: if form.payment_method.is_some() { "requires_confirmation" } else { "requires_payment_method" },
            metadata: Metadata { order_id: form.order_id },
            client_secret: format!("{id}_secret_fake"),
            payment_method: form.payment_method,
            created: now(),
            ..Intent::default()
        };
        self.intents.insert(id.clone(), intent);
        if form.confirm { self.confirm(&id, None) } else { self.retrieve(&id) }
    }

    fn retrieve(&self, id: &str) -> Reply {
        self.intents.get(id).map_or_else(Reply::no_such_intent, |intent| Reply::new(StatusCode::OK, intent))
    }

    fn confirm(&mut self, id: &str, method: Option<String>) -> Reply {
        let Some(intent) = self.intents.get_mut(id) else { return Reply::no_such_intent() };
        if matches!(intent.status, "succeeded" | "canceled") {
            return Reply::wrong_state();
        }
        intent.payment_method = method.or(intent.payment_method.take());
        match intent.payment_method.as_deref() {
            Some("pm_card_visa") => {
                intent.status = "succeeded";
                intent.amount_received = intent.amount;
                intent.latest_charge = Some(id.replacen("pi_", "ch_", 1));
                intent.last_payment_error = None;
                self.ledger.charges += 1;
                self.ledger.charged_cents += intent.amount;
                if let Some(order) = &intent.metadata.order_id {
                    let charges = self.charges_by_order.entry(order.clone()).or_default();
                    *charges += 1;
                    self.ledger.orders_charged_twice += u64::from(*charges == 2);
                }
                Reply::new(StatusCode::OK, intent)
            }
            Some("pm_card_chargeDeclined") => {
                let mut error = json!({
                    "type": "card_error", "code": "card_declined",
                    "decline_code": "generic_decline", "message": "Your card was declined.",
                });
                intent.status = "requires_payment_method";
                intent.payment_method = None;
                intent.last_payment_error = Some(error.clone());
                error["payment_intent"] = json!(intent);
                Reply::new(StatusCode::PAYMENT_REQUIRED, &json!({"error": error}))
            }
            _ => Reply::invalid("resource_missing", "No such PaymentMethod."),
        }
    }

    fn cancel(&mut self, id: &str) -> Reply {
        let Some(intent) = self.intents.get_mut(id) else { return Reply::no_such_intent() };
        if matches!(intent.status, "succeeded" | "canceled") {
            return Reply::wrong_state();
        }
        intent.status = "canceled";
        Reply::new(StatusCode::OK, intent)
    }

    fn refund(&mut self, form: Form) -> Reply {
        let Some(intent) = form.payment_intent.and_then(|id| self.intents.get_mut(&id)) else {
            return Reply::no_such_intent();
        };
        let left = intent.amount_received - intent.refunded;
        let amount = form.amount.unwrap_or(left);
        if intent.status != "succeeded" {
            return Reply::wrong_state();
        } else if left == 0 {
            return Reply::invalid("charge_already_refunded", "The charge has already been refunded.");
        } else if amount > left {
            return Reply::invalid("amount_too_large", "The refund is greater than the unrefunded amount.");
        }
        intent.refunded += amount;
        self.ledger.refunds += 1;
        self.ledger.refunded_cents += amount;
        let refund = json!({
            "id": format!("re_{:024}", self.ledger.refunds), "object": "refund", "status": "succeeded",
            "amount": amount, "currency": intent.currency, "created": now(),
            "payment_intent": intent.id, "charge": intent.latest_charge,
        });
        Reply::new(StatusCode::OK, &refund)
    }
}

struct Gateway {
    books: Mutex<Books>,
    latency: Duration,
}

impl Gateway {
    /// Applies `action` once per idempotency key, then answers after the configured delay.
    async fn answer(
        &self,
        headers: HeaderMap,
        body: Bytes,
        action: impl FnOnce(&mut Books, Form) -> Reply,
    ) -> Response {
        let key = headers.get("idempotency-key");
        let Reply(status, body) = {
            let mut books = self.books.lock().unwrap();
            match (key.and_then(|key| books.replies.get(key)), serde_urlencoded::from_bytes(&body)) {
                (Some(first), _) => first.clone(),
                (None, Err(e)) => Reply::invalid("parameter_invalid", &e.to_string()),
                (None, Ok(form)) => {
                    let reply = action(&mut books, form);
                    // Copy the key: the header itself would keep the connection's read buffer alive.
                    if let Some(key) = key.and_then(|key| HeaderValue::from_bytes(key.as_bytes()).ok()) {
                        books.replies.insert(key, reply.clone());
                    }
                    reply
                }
            }
        };
        if !self.latency.is_zero() {
            tokio::time::sleep(self.latency).await;
        }
        (status, [("content-type", "application/json")], body).into_response()
    }
}

fn now() -> u64 {
    UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    type Shared = State<Arc<Gateway>>;
    let create = async |g: Shared, headers: HeaderMap, body: Bytes| g.answer(headers, body, Books::create).await;
    let refund = async |g: Shared, headers: HeaderMap, body: Bytes| g.answer(headers, body, Books::refund).await;
    let retrieve = async |g: Shared, id: Path<String>| {
        g.answer(HeaderMap::new(), Bytes::new(), |books, _| books.retrieve(&id)).await
    };
    let confirm = async |g: Shared, id: Path<String>, headers: HeaderMap, body: Bytes| {
        g.answer(headers, body, |books, form| books.confirm(&id, form.payment_method)).await
    };
    let cancel = async |g: Shared, id: Path<String>, headers: HeaderMap, body: Bytes| {
        g.answer(headers, body, |books, _| books.cancel(&id)).await
    };
    let ledger = async |g: Shared| Json(g.books.lock().unwrap().ledger.clone());

    let options = Options::parse();
    let gateway = Gateway { books: Mutex::default(), latency: Duration::from_millis(options.latency_ms) };
    let app = Router::new()
        .route("/v1/payment_intents", post(create))
        .route("/v1/payment_intents/{id}", get(retrieve))
        .route("/v1/payment_intents/{id}/confirm", post(confirm))
        .route("/v1/payment_intents/{id}/cancel", post(cancel))
        .route("/v1/refunds", post(refund))
        .route("/ledger", get(ledger))
        .with_state(Arc::new(gateway));
    Ok(axum::serve(listen(options.port)?, app.into_make_service()).await?)
}
