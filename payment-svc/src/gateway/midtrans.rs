//! Midtrans's Core API, for QRIS and GoPay. A transaction is addressed by kasir's own order id.

use std::time::Duration;

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use chrono::FixedOffset;
use reqwest::{Method, RequestBuilder, StatusCode};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use serde_json::{Value, json};
use sha2::{Digest, Sha512};
use shared_events::{CancelDetail, GatewayName, NextAction, OrderId};
use subtle::ConstantTimeEq;
use url::Url;

use super::wire::Wire;
use super::{Hint, outage, quoted, refund_key, refund_label, secrets};
use crate::rules::Command;
use crate::rules::call::{Call, Job, Outage, Outcome, Reach, RefundStanding, Seen, SeenRefund, Standing};

const JAKARTA: FixedOffset = FixedOffset::east_opt(7 * 3600).expect("a valid offset");
/// The bounds of a code's own life. kasir expires the code when the order ends; this is for when it cannot.
const EXPIRY_SECONDS: (i64, i64) = (60, 5 * 24 * 3600);

pub struct Midtrans {
    wire: Wire,
    /// The first is used for calls. Any may have signed a webhook.
    server_keys: Vec<SecretString>,
}

#[derive(Deserialize)]
pub(super) struct Transaction {
    status_code: String,
    status_message: Option<String>,
    transaction_id: Option<String>,
    transaction_status: Option<String>,
    fraud_status: Option<String>,
    gross_amount: Option<String>,
    currency: Option<String>,
    qr_string: Option<String>,
    actions: Option<Vec<Action>>,
    validation_messages: Option<Vec<String>>,
    refunds: Option<Vec<Refund>>,
}

#[derive(Deserialize)]
struct Action {
    name: String,
    url: String,
}

#[derive(Deserialize)]
struct Refund {
    refund_key: Option<String>,
    refund_chargeback_id: Option<Value>,
    refund_amount: String,
    bank_confirmed_at: Option<String>,
}

impl Midtrans {
    pub fn new(url: &Url, server_keys: &SecretString, timeout: Duration) -> Result<Self> {
        let server_keys = secrets(server_keys);
        let key = server_keys.first().context("KASIR_MIDTRANS_SERVER_KEY holds no key")?;
        let authorization = format!("Basic {}", BASE64_STANDARD.encode(format!("{}:", key.expose_secret())));
        Ok(Self { wire: Wire::new(GatewayName::Midtrans, url, authorization, timeout)?, server_keys })
    }

    pub async fn perform(&self, order_id: OrderId, job: &Job, amount: i64) -> Result<Outcome, Outage> {
        let id = order_id.to_string();
        let request = match job.call {
            Call::Open | Call::Look | Call::ListRefunds => return self.look(&id, job.call).await,
            Call::Charge => {
                let now = svc_runtime::now();
                let life = ((job.expires_at - now).num_seconds() + 2).clamp(EXPIRY_SECONDS.0, EXPIRY_SECONDS.1);
                let order_time = now.with_timezone(&JAKARTA).format("%Y-%m-%d %H:%M:%S %z").to_string();
                self.post(&["v2", "charge"])
                    .header("idempotency-key", format!("{}-c{}", order_id.0.simple(), job.round))
                    .json(&json!({
                        "payment_type": job.method,
                        "transaction_details": {"order_id": id, "gross_amount": amount},
                        "custom_expiry": {"order_time": order_time, "expiry_duration": life, "unit": "second"},
                    }))
            }
            Call::Close => self.post(&["v2", job.reference.as_ref().unwrap_or(&id), "expire"]).json(&json!({})),
            Call::Refund(key) => {
                let label = refund_label(order_id, key, job.round);
                let body = json!({"refund_key": label, "amount": amount, "reason": "Order refund"});
                self.post(&["v2", &id, "refund"]).json(&body)
            }
        };
        let answer = self.send(request).await?;
        match (job.call, answer.status_code.as_str()) {
            // Approved is not paid: only the status says when the shopper's provider has confirmed it.
            (Call::Refund(key), "200") => {
                let approved =
                    SeenRefund { key: Some(key), reference: None, amount, standing: RefundStanding::Pending };
                Ok(Outcome::Refunds(vec![approved]))
            }
            // Its key was used before, or the refund is still being made. The status tells which.
            (Call::Refund(_), "406" | "201") => Err(outage("midtrans has this refund already", Reach::Unknown)),
            (Call::Refund(_), _) => Ok(Outcome::Refused(answer.refusal())),
            (Call::Charge, "200" | "201" | "202") => answer.seen().map(Outcome::Seen),
            (Call::Close, "407") if answer.transaction_status.is_some() => answer.seen().map(Outcome::Seen),
            (Call::Close, _) | (Call::Charge, "406") => {
                self.look(&id, Call::Look).await.map_err(|outage| Outage { reach: Reach::Unknown, ..outage })
            }
            _ => Ok(Outcome::Refused(answer.refusal())),
        }
    }

    async fn look(&self, id: &str, call: Call) -> Result<Outcome, Outage> {
        let found = self.send(self.wire.request(Method::GET, &["v2", id, "status"])).await?;
        match (call, &found.transaction_status) {
            (Call::ListRefunds, Some(_)) => Ok(Outcome::Refunds(found.refunds())),
            (_, Some(_)) => found.seen().map(Outcome::Seen),
            (Call::Look, None) if found.status_code == "404" => {
                Ok(Outcome::Seen(Seen { reference: None, standing: Standing::Absent }))
            }
            (_, None) => Ok(Outcome::Refused(found.refusal())),
        }
    }

    fn post(&self, path: &[&str]) -> RequestBuilder {
        self.wire.request(Method::POST, path)
    }

    async fn send(&self, request: RequestBuilder) -> Result<Transaction, Outage> {
        #[derive(Deserialize)]
        struct Status {
            status_code: String,
        }
        // Of the codes inside a body, only these mean what they do in HTTP.
        let real_status = |body: &[u8]| match serde_json::from_slice::<Status>(body).ok()?.status_code.parse().ok()? {
            code @ (401 | 409 | 429 | 500..600) => StatusCode::from_u16(code).ok(),
            900.. => Some(StatusCode::BAD_GATEWAY),
            _ => None,
        };
        let answer = self.wire.send(request.header("accept", "application/json"), real_status).await?;
        if answer.status == StatusCode::ACCEPTED {
            return Err(outage("midtrans is still working on the same request", Reach::Unknown));
        }
        answer.read()
    }

    /// The signature covers neither the status nor a time, so a valid webhook is only a reason to fetch the status.
    pub fn webhook(&self, body: &[u8]) -> Result<Hint, &'static str> {
        #[derive(Deserialize)]
        struct Notification {
            order_id: String,
            status_code: String,
            gross_amount: String,
            signature_key: String,
        }
        let notice: Notification =
            serde_json::from_slice(body).map_err(|_| "is missing, or so is a field that it signs")?;
        let signature = hex::decode(&notice.signature_key).unwrap_or_default();
        let signed = Sha512::new()
            .chain_update(&notice.order_id)
            .chain_update(&notice.status_code)
            .chain_update(&notice.gross_amount);
        let is_signed_with = |key: &SecretString| {
            signed.clone().chain_update(key.expose_secret()).finalize()[..].ct_eq(&signature).into()
        };
        if !self.server_keys.iter().any(is_signed_with) {
            return Err("matches no key in KASIR_MIDTRANS_SERVER_KEY");
        }
        let hint = Command::Hint { gateway: GatewayName::Midtrans, reference: None, paid: None };
        Ok(notice.order_id.parse().ok().map(|order_id| (order_id, hint)))
    }
}

impl Transaction {
    pub(super) fn seen(self) -> Result<Seen, Outage> {
        let ended = |code, message| Standing::Ended(CancelDetail::new(code, message));
        let standing = match (self.transaction_status.as_deref(), self.fraud_status.as_deref()) {
            (Some("pending"), _) => Standing::AwaitingShopper(self.next_action()),
            (
                Some("settlement" | "capture" | "refund" | "partial_refund" | "chargeback" | "partial_chargeback"),
                None | Some("accept"),
            ) => {
                let amount = self.gross_amount.as_deref().and_then(rupiah);
                let amount = amount.ok_or_else(|| outage("midtrans gave no amount in whole rupiah", Reach::Unknown))?;
                Standing::Paid { amount, currency: quoted(self.currency.as_deref().unwrap_or("IDR")) }
            }
            (Some("expire"), _) => ended("expired", "the payment code expired"),
            (Some("cancel"), _) => ended("cancelled_at_gateway", "the payment was cancelled at Midtrans"),
            (Some("deny" | "failure"), _) => ended("denied", "the payment was denied"),
            _ => Standing::Processing,
        };
        Ok(Seen { reference: self.transaction_id.as_deref().map(quoted), standing })
    }

    pub(super) fn refunds(&self) -> Vec<SeenRefund> {
        self.refunds.iter().flatten().map(Refund::seen).collect()
    }

    fn next_action(&self) -> Option<NextAction> {
        let url = |name| Some(self.actions.iter().flatten().find(|action| action.name == name)?.url.clone());
        let qr_url = url("generate-qr-code").or_else(|| url("generate-qr-code-v2"));
        let (qr_string, deep_link) = (self.qr_string.clone(), url("deeplink-redirect"));
        (qr_string.is_some() || qr_url.is_some() || deep_link.is_some()).then_some(NextAction::Scan {
            qr_string,
            qr_url,
            deep_link,
        })
    }

    fn refusal(&self) -> CancelDetail {
        let why = self.validation_messages.iter().flatten().next().or(self.status_message.as_ref());
        let message =
            format!("Midtrans refused ({}): {}", self.status_code, why.map_or("no reason given", String::as_str));
        CancelDetail::new("gateway_refused", quoted(&message))
    }
}

impl Refund {
    fn seen(&self) -> SeenRefund {
        let amount = rupiah(&self.refund_amount);
        let standing = match (amount, &self.bank_confirmed_at) {
            // This is how Midtrans writes a refund that was denied.
            (Some(0), _) => RefundStanding::Failed("Midtrans denied the refund".into()),
            (Some(_), Some(_)) => RefundStanding::Succeeded,
            _ => RefundStanding::Pending,
        };
        SeenRefund {
            key: self.refund_key.as_deref().and_then(refund_key),
            reference: self.refund_chargeback_id.as_ref().map(text_of),
            amount: amount.unwrap_or_default(),
            standing,
        }
    }
}

/// Midtrans writes Rp10,000 as `10000.00`.
pub(super) fn rupiah(amount: &str) -> Option<i64> {
    let (whole, fraction) = amount.split_once('.').unwrap_or((amount, ""));
    let is_whole = whole.bytes().all(|digit| digit.is_ascii_digit()) && fraction.bytes().all(|digit| digit == b'0');
    whole.parse().ok().filter(|_| is_whole)
}

/// Some of its ids are numbers.
fn text_of(id: &Value) -> String {
    id.as_str().map_or_else(|| id.to_string(), quoted)
}
