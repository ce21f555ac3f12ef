//! The JSON that Midtrans sends.

use chrono::DateTime;
use serde_json::{Value, json};
use sha2::{Digest, Sha512};

use crate::{
    call::Reply,
    payment::{Method, Millis, Payment, RefundStatus, Status},
};

/// Midtrans writes times in GMT+7, with no offset.
const JAKARTA: Millis = 7 * 60 * 60 * 1000;
/// A reserved name, so that no link leads to anybody's server.
const LINK_BASE: &str = "https://sandbox.invalid";

/// A refusal inside HTTP 200.
pub fn error(code: u16, message: &str) -> Reply {
    Reply::new(200, &problem(code, message))
}

pub fn http_error(code: u16, message: &str) -> Reply {
    Reply::new(code, &problem(code, message))
}

pub fn invalid(cause: &str) -> Reply {
    let mut body = problem(400, "One or more parameters in the payload is invalid.");
    body["validation_messages"] = json!([cause]);
    Reply::new(200, &body)
}

fn problem(code: u16, message: &str) -> Value {
    json!({"status_code": code.to_string(), "status_message": message})
}

fn time(at: Millis) -> String {
    DateTime::from_timestamp_millis(at + JAKARTA).unwrap_or_default().format("%Y-%m-%d %H:%M:%S").to_string()
}

fn rupiah(amount: u64) -> String {
    format!("{amount}.00")
}

fn refund_id(payment: &Payment, number: usize) -> u64 {
    u64::from(payment.index) * 1_000_000 + number as u64 + 1
}

fn transaction(payment: &Payment, message: &str) -> Value {
    let (code, status) = match payment.state.status {
        Status::Unconfirmed | Status::AwaitingShopper => ("201", "pending"),
        Status::Declined | Status::InsufficientFunds => ("202", "deny"),
        Status::Abandoned => ("407", "expire"),
        Status::Cancelled => ("200", "cancel"),
        Status::Paid if payment.refunds.is_empty() => ("200", "settlement"),
        Status::Paid if payment.refundable() == 0 => ("200", "refund"),
        Status::Paid => ("200", "partial_refund"),
    };
    json!({
        "status_code": code,
        "status_message": message,
        "transaction_id": payment.id(),
        "order_id": format!("{}{}", payment.order, payment.label),
        "merchant_id": "G000000000",
        "gross_amount": rupiah(payment.amount),
        "currency": "IDR",
        "payment_type": payment.state.method,
        "transaction_time": time(payment.created),
        "transaction_status": status,
        "fraud_status": "accept",
        "expiry_time": payment.expires.map(time),
    })
}

/// Only this answer says how to pay.
pub fn charged(payment: &Payment) -> Reply {
    if payment.state.status.is_failure() {
        return Reply::new(200, &transaction(payment, "Transaction is denied"));
    }
    let id = payment.id();
    let link = |name, path| json!({"name": name, "method": "GET", "url": format!("{LINK_BASE}/{id}/{path}")});
    let mut body = transaction(payment, "Transaction is created");
    if payment.state.method == Some(Method::Qris) {
        body["actions"] = json!([link("generate-qr-code", "qr-code")]);
        body["qr_string"] = format!("SANDBOX-QRIS-{id}").into();
        body["acquirer"] = "gopay".into();
    } else {
        body["actions"] = json!([link("generate-qr-code", "qr-code"), link("deeplink-redirect", "pay")]);
    }
    Reply::new(200, &body)
}

pub fn ended(payment: &Payment) -> Reply {
    let cancelled = payment.state.status == Status::Cancelled;
    let message = if cancelled { "Success, transaction is canceled" } else { "Success, transaction has expired" };
    Reply::new(200, &transaction(payment, message))
}

pub fn refunded(payment: &Payment, number: usize) -> Reply {
    let then = Payment { refunds: payment.refunds[..=number].to_vec(), ..payment.clone() };
    let mut body = transaction(&then, "Success, refund request is approved");
    body["refund_chargeback_id"] = refund_id(payment, number).into();
    body["refund_amount"] = rupiah(payment.refunds[number].amount).into();
    body["refund_key"] = json!(payment.refunds[number].label);
    Reply::new(200, &body)
}

pub fn status(payment: &Payment, server_key: &str) -> Reply {
    Reply::new(200, &signed(payment, "Success, transaction is found", server_key))
}

pub fn notification(payment: &Payment, server_key: &str) -> String {
    signed(payment, "midtrans payment notification", server_key).to_string()
}

fn signed(payment: &Payment, message: &str, server_key: &str) -> Value {
    let mut body = transaction(payment, message);
    let fields = ["order_id", "status_code", "gross_amount"].map(|name| body[name].as_str().unwrap_or_default());
    body["signature_key"] = hex::encode(Sha512::digest(fields.concat() + server_key)).into();
    if payment.state.status == Status::Paid {
        body["settlement_time"] = time(payment.state.changed).into();
    }
    if !payment.refunds.is_empty() {
        body["refund_amount"] = rupiah(payment.refunded(RefundStatus::Succeeded)).into();
        let refunds = payment.refunds.iter().enumerate().map(|(number, refund)| {
            let mut listed = json!({
                "refund_chargeback_id": refund_id(payment, number),
                "refund_amount": rupiah(refund.amount),
                "created_at": time(refund.created),
                "reason": refund.reason.as_deref().unwrap_or_default(),
                "refund_key": refund.label,
                "refund_method": "online",
            });
            if refund.status == RefundStatus::Succeeded {
                listed["bank_confirmed_at"] = time(refund.created).into();
            }
            listed
        });
        body["refunds"] = refunds.collect();
    }
    body
}
