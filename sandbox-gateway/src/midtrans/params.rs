//! Midtrans's request bodies. Like Midtrans, they ignore fields that they do not know.

use axum::http;
use chrono::DateTime;
use serde::{Deserialize, de::DeserializeOwned};

use super::{
    objects::{error, http_error, invalid},
    rules::{Action, Charge},
};
use crate::{
    call::Reply,
    payment::{Gateway, Method, Millis},
};

const DEFAULT_LIFETIME: Millis = 15 * 60 * 1000;
const MAX_QRIS_AMOUNT: u64 = 10_000_000;
const MAX_AMOUNT: u64 = 99_999_999_999;

#[derive(Deserialize)]
struct ChargeBody {
    payment_type: String,
    transaction_details: Details,
    #[serde(default)]
    item_details: Vec<Item>,
    custom_expiry: Option<Expiry>,
}

#[derive(Deserialize)]
struct Details {
    order_id: String,
    gross_amount: u64,
}

#[derive(Deserialize)]
struct Item {
    price: i64,
    quantity: u32,
}

#[derive(Deserialize)]
struct Expiry {
    expiry_duration: std::num::NonZeroU32,
    unit: Option<String>,
    order_time: Option<String>,
}

#[derive(Default, Deserialize)]
pub struct RefundBody {
    pub refund_key: Option<Box<str>>,
    pub amount: Option<u64>,
    pub reason: Option<Box<str>>,
}

pub fn parse(method: &http::Method, path: &str, body: &[u8]) -> Result<Action, Reply> {
    Ok(match (method.as_str(), path.split_once('/')) {
        ("POST", None) if path == "charge" => Action::Charge(charge(json(body)?)?),
        ("GET", Some((id, "status"))) => Action::Status(id.into()),
        ("POST", Some((id, "cancel"))) => Action::Cancel(id.into()),
        ("POST", Some((id, "expire"))) => Action::Expire(id.into()),
        ("POST", Some((id, "refund" | "refund/online/direct"))) => Action::Refund(id.into(), refund(body)?),
        _ => return Err(http_error(404, "The requested resource is not found")),
    })
}

fn json<T: DeserializeOwned>(body: &[u8]) -> Result<T, Reply> {
    serde_json::from_slice(body).map_err(|error| invalid(&error.to_string()))
}

fn is_name(text: &str, punctuation: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c))
}

fn charge(body: ChargeBody) -> Result<Charge, Reply> {
    let Details { order_id, gross_amount: amount } = body.transaction_details;
    let method = Method::parse(&body.payment_type, Gateway::Midtrans)
        .ok_or_else(|| error(402, "Payment channel is not activated."))?;
    if order_id.len() > 50 || !is_name(&order_id, "-_~.") {
        return Err(invalid("transaction_details.order_id must be 1 to 50 letters, digits or -_~."));
    }
    let most = if method == Method::Qris { MAX_QRIS_AMOUNT } else { MAX_AMOUNT };
    if !(1..=most).contains(&amount) {
        return Err(invalid(&format!("transaction_details.gross_amount must be between 1 and {most}")));
    }
    let items: i128 = body.item_details.iter().map(|item| i128::from(item.price) * i128::from(item.quantity)).sum();
    if !body.item_details.is_empty() && items != i128::from(amount) {
        return Err(invalid("transaction_details.gross_amount is not equal to the sum of item_details"));
    }
    let (starts, lifetime) = body.custom_expiry.map_or(Ok((None, DEFAULT_LIFETIME)), expiry)?;
    Ok(Charge { order_id, amount, method, starts, lifetime })
}

fn expiry(expiry: Expiry) -> Result<(Option<Millis>, Millis), Reply> {
    let seconds = match expiry.unit.as_deref().unwrap_or("minute") {
        "second" => 1,
        "minute" => 60,
        "hour" => 60 * 60,
        "day" => 24 * 60 * 60,
        _ => return Err(invalid("custom_expiry.unit must be second, minute, hour or day")),
    };
    let starts = expiry.order_time.map(|time| DateTime::parse_from_str(&time, "%Y-%m-%d %H:%M:%S %z")).transpose();
    let starts = starts.map_err(|_| invalid("custom_expiry.order_time must be yyyy-MM-dd HH:mm:ss Z"))?;
    Ok((starts.map(|time| time.timestamp_millis()), Millis::from(expiry.expiry_duration.get()) * seconds * 1000))
}

fn refund(body: &[u8]) -> Result<RefundBody, Reply> {
    let body: RefundBody = if body.is_empty() { RefundBody::default() } else { json(body)? };
    if body.refund_key.as_ref().is_some_and(|key| !is_name(key, "-_")) {
        return Err(invalid("refund_key must be letters, digits, dashes or underscores"));
    }
    if body.reason.as_ref().is_some_and(|reason| reason.chars().count() > 255) {
        return Err(invalid("reason must be at most 255 characters"));
    }
    Ok(body)
}
