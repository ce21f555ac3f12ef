//! The JSON that Stripe sends.

use std::collections::BTreeMap;

use hmac::{Hmac, KeyInit, Mac};
use serde::Serialize;
use serde_json::{Value, json};
use sha2::Sha256;

use crate::{
    call::Reply,
    payment::{Method, Millis, Payment, RefundStatus, State, Status, Topic},
};

pub const API_VERSION: &str = "2026-06-24.dahlia";

#[derive(Serialize)]
pub struct Intent {
    id: String,
    object: &'static str,
    amount: u64,
    amount_capturable: u64,
    amount_received: u64,
    canceled_at: Option<i64>,
    capture_method: &'static str,
    client_secret: String,
    confirmation_method: &'static str,
    created: i64,
    currency: String,
    last_payment_error: Option<Error>,
    latest_charge: Option<String>,
    livemode: bool,
    metadata: BTreeMap<String, String>,
    next_action: Option<Value>,
    payment_method: Option<Method>,
    payment_method_types: [&'static str; 1],
    pub status: &'static str,
}

impl Intent {
    pub fn new(payment: &Payment, State { status, method, changed }: State) -> Self {
        let token = payment.token();
        let mut metadata = metadata(&payment.label);
        if !payment.order.is_empty() {
            metadata.insert("order_id".into(), payment.order.to_string());
        }
        let reached_the_bank = matches!(status, Status::Paid | Status::Declined | Status::InsufficientFunds);
        Self {
            id: format!("pi_{token}"),
            object: "payment_intent",
            amount: payment.amount,
            amount_capturable: 0,
            amount_received: if status == Status::Paid { payment.amount } else { 0 },
            canceled_at: (status == Status::Cancelled).then_some(changed / 1000),
            capture_method: "automatic_async",
            client_secret: format!("pi_{token}_secret_sandbox"),
            confirmation_method: "automatic",
            created: payment.created / 1000,
            currency: payment.currency.code().to_ascii_lowercase(),
            last_payment_error: Error::of_attempt(status),
            latest_charge: reached_the_bank.then(|| format!("ch_{token}")),
            livemode: false,
            metadata,
            next_action: (status == Status::AwaitingShopper)
                .then(|| json!({"type": "use_stripe_sdk", "use_stripe_sdk": {"type": "stripe_3ds2_fingerprint"}})),
            payment_method: method.filter(|_| !status.is_failure()),
            payment_method_types: ["card"],
            status: match status {
                Status::Unconfirmed if method.is_some() => "requires_confirmation",
                Status::Unconfirmed | Status::Declined | Status::InsufficientFunds | Status::Abandoned => {
                    "requires_payment_method"
                }
                Status::AwaitingShopper => "requires_action",
                Status::Paid => "succeeded",
                Status::Cancelled => "canceled",
            },
        }
    }

    pub fn processing(self) -> Self {
        Self { status: "processing", next_action: None, last_payment_error: None, ..self }
    }
}

fn metadata(form: &str) -> BTreeMap<String, String> {
    serde_urlencoded::from_str(form).unwrap_or_default()
}

pub fn refund(payment: &Payment, number: usize, status: RefundStatus) -> Value {
    let (token, refund) = (payment.token(), &payment.refunds[number]);
    let mut object = json!({
        "id": format!("re_{token}R{number}"),
        "object": "refund",
        "amount": refund.amount,
        "charge": format!("ch_{token}"),
        "created": refund.created / 1000,
        "currency": payment.currency.code().to_ascii_lowercase(),
        "metadata": metadata(&refund.label),
        "payment_intent": payment.id(),
        "reason": refund.reason,
        "status": status,
    });
    match status {
        RefundStatus::Pending => object["pending_reason"] = "processing".into(),
        RefundStatus::Failed => object["failure_reason"] = "expired_or_canceled_card".into(),
        RefundStatus::Succeeded => {}
    }
    object
}

pub fn list(url: &str, mut items: impl Iterator<Item: Serialize>, limit: usize) -> Reply {
    let data: Vec<_> = items.by_ref().take(limit).collect();
    Reply::new(200, &json!({"object": "list", "url": url, "has_more": items.next().is_some(), "data": data}))
}

#[derive(Serialize)]
struct Event<T> {
    id: String,
    object: &'static str,
    api_version: &'static str,
    created: i64,
    data: EventData<T>,
    livemode: bool,
    r#type: &'static str,
}

#[derive(Serialize)]
struct EventData<T> {
    object: T,
}

fn event_body(id: String, r#type: &'static str, at: Millis, object: impl Serialize) -> String {
    let (api_version, created, data) = (API_VERSION, at / 1000, EventData { object });
    let event = Event { id, object: "event", api_version, created, data, livemode: false, r#type };
    serde_json::to_string(&event).expect("events have string keys")
}

/// The same news always has the same event id.
pub fn event(payment: &Payment, topic: Topic) -> String {
    let token = payment.token();
    match topic {
        Topic::Payment => {
            let State { status, changed, .. } = payment.state;
            let kind = match status {
                Status::Unconfirmed => "payment_intent.created",
                Status::AwaitingShopper => "payment_intent.requires_action",
                Status::Declined | Status::InsufficientFunds | Status::Abandoned => "payment_intent.payment_failed",
                Status::Paid => "payment_intent.succeeded",
                Status::Cancelled => "payment_intent.canceled",
            };
            let id = format!("evt_{token}S{}T{changed:x}", status as u8);
            event_body(id, kind, changed, Intent::new(payment, payment.state))
        }
        Topic::Refund(number) => {
            let status = payment.refunds[number].status;
            let (kind, at) = match status {
                _ if status == payment.first_refund_status() => ("refund.created", payment.refunds[number].created),
                RefundStatus::Failed => ("refund.failed", crate::payment::now()),
                _ => ("refund.updated", crate::payment::now()),
            };
            event_body(format!("evt_{token}R{number}S{}", status as u8), kind, at, refund(payment, number, status))
        }
    }
}

/// The `Stripe-Signature` header.
pub fn signature(secret: &str, body: &str, now: Millis) -> String {
    let time = (now / 1000).to_string();
    let mac = Hmac::<Sha256>::new_from_slice(secret.as_bytes()).expect("HMAC takes a key of any length");
    let tag = mac.chain_update(&time).chain_update(".").chain_update(body).finalize().into_bytes();
    format!("t={time},v1={}", hex::encode(tag))
}

#[derive(Serialize)]
pub struct Error {
    #[serde(skip)]
    status: u16,
    r#type: &'static str,
    message: Box<str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    code: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    decline_code: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    param: Option<Box<str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    payment_intent: Option<Box<Intent>>,
}

impl Error {
    pub fn new(r#type: &'static str, message: impl Into<Box<str>>) -> Self {
        let message = message.into();
        Self { status: 400, r#type, message, code: None, decline_code: None, param: None, payment_intent: None }
    }

    pub fn invalid(message: impl Into<Box<str>>) -> Self {
        Self::new("invalid_request_error", message)
    }

    pub fn no_such(kind: &str, id: &str) -> Self {
        Self::invalid(format!("No such {kind}: '{id}'")).code("resource_missing")
    }

    /// Why the last attempt failed, if it did.
    pub fn of_attempt(status: Status) -> Option<Self> {
        let declined = |why, message| Self { decline_code: Some(why), ..Self::new("card_error", message) };
        Some(match status {
            Status::Declined => declined("generic_decline", "Your card was declined.").code("card_declined"),
            Status::InsufficientFunds => {
                declined("insufficient_funds", "Your card has insufficient funds.").code("card_declined")
            }
            Status::Abandoned => {
                Self::invalid("The payment method failed authentication.").code("payment_intent_authentication_failure")
            }
            Status::Unconfirmed | Status::AwaitingShopper | Status::Paid | Status::Cancelled => return None,
        })
    }

    pub fn code(self, code: &'static str) -> Self {
        Self { code: Some(code), ..self }
    }

    pub fn param(self, param: &str) -> Self {
        Self { param: Some(param.into()), ..self }
    }

    pub fn intent(self, intent: Intent) -> Self {
        Self { payment_intent: Some(Box::new(intent)), ..self }
    }

    pub fn status(self, status: u16) -> Self {
        Self { status, ..self }
    }

    pub fn reply(self, status: u16) -> Reply {
        Reply::new(status, &json!({"error": self}))
    }
}

impl From<Error> for Reply {
    fn from(error: Error) -> Self {
        let status = error.status;
        error.reply(status)
    }
}
