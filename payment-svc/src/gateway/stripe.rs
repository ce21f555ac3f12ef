//! Stripe's PaymentIntents, for cards.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::Result;
use hmac::{Hmac, KeyInit, Mac};
use reqwest::{Method, RequestBuilder};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use sha2::Sha256;
use shared_events::{CancelDetail, GatewayName, NextAction, OrderId, Time};
use url::Url;

use super::wire::Wire;
use super::{Hint, outage, quoted, refund_key, refund_label, secrets};
use crate::rules::Command;
use crate::rules::call::{Call, Job, Outage, Outcome, Reach, RefundStanding, Seen, SeenRefund, Standing};

/// Later versions refuse `payment_method_types`, which is what keeps an intent to cards.
const API_VERSION: &str = "2026-06-24.dahlia";
const WEBHOOK_TOLERANCE_SECONDS: u64 = 300;
const PAGE_SIZE: &str = "100";

pub struct Stripe {
    wire: Wire,
    webhook_secrets: Vec<SecretString>,
}

#[derive(Deserialize)]
pub struct Intent {
    pub id: String,
    /// Unix time.
    pub created: i64,
    status: String,
    amount: i64,
    amount_received: Option<i64>,
    currency: String,
    client_secret: Option<String>,
    last_payment_error: Option<ApiError>,
    metadata: Option<HashMap<String, String>>,
}

#[derive(Deserialize)]
struct Refund {
    id: String,
    amount: i64,
    status: Option<String>,
    failure_reason: Option<String>,
    metadata: Option<HashMap<String, String>>,
}

#[derive(Deserialize)]
struct List<T> {
    data: Vec<T>,
    #[serde(default)]
    has_more: bool,
}

#[derive(Deserialize)]
struct ApiError {
    r#type: Option<String>,
    code: Option<String>,
    decline_code: Option<String>,
    message: Option<String>,
}

impl Stripe {
    pub fn new(
        url: &Url,
        key: &SecretString,
        webhook_secrets: Option<&SecretString>,
        timeout: Duration,
    ) -> Result<Self> {
        Ok(Self {
            wire: Wire::new(GatewayName::Stripe, url, format!("Bearer {}", key.expose_secret().trim()), timeout)?,
            webhook_secrets: webhook_secrets.map(secrets).unwrap_or_default(),
        })
    }

    pub async fn perform(&self, order_id: OrderId, job: &Job, amount: i64) -> Result<Outcome, Outage> {
        let (id, round) = (job.reference.as_deref().unwrap_or_default(), job.round);
        let post = |path: &[&str], key: String| self.request(Method::POST, path).header("idempotency-key", key);
        let request = match job.call {
            Call::Open => post(&["v1", "payment_intents"], format!("{order_id}-open-{round}")).form(&[
                ("amount", amount.to_string().as_str()),
                ("currency", &job.currency.code().to_ascii_lowercase()),
                ("payment_method", &job.method),
                ("payment_method_types[]", "card"),
                ("metadata[order_id]", &order_id.to_string()),
            ]),
            Call::Charge => post(&["v1", "payment_intents", id, "confirm"], format!("{order_id}-confirm-{round}")),
            // No key: cancelling twice is harmless, and a stored "still processing" would be repeated for ever.
            Call::Close => self.request(Method::POST, &["v1", "payment_intents", id, "cancel"]),
            Call::Look => return Box::pin(self.look(id)).await,
            Call::ListRefunds => return Box::pin(self.list_refunds(id)).await,
            Call::Refund(key) => {
                let label = refund_label(order_id, key, round);
                let request = post(&["v1", "refunds"], label.clone()).form(&[
                    ("payment_intent", id),
                    ("amount", &amount.to_string()),
                    ("metadata[order_id]", &order_id.to_string()),
                    ("metadata[refund]", &label),
                ]);
                return Ok(match Box::pin(self.send::<Refund>(request)).await? {
                    Ok(refund) => Outcome::Refunds(vec![SeenRefund { key: Some(key), ..refund.seen() }]),
                    Err(error) => Outcome::Refused(error.detail()),
                });
            }
        };
        match self.send::<Intent>(request).await? {
            Ok(intent) => Ok(Outcome::Seen(intent.seen())),
            Err(error)
                if job.call == Call::Close || error.code.as_deref() == Some("payment_intent_unexpected_state") =>
            {
                // The refusal may have come from the intent having been paid, so the call's effect is still unknown.
                Box::pin(self.look(id)).await.map_err(|outage| Outage { reach: Reach::Unknown, ..outage })
            }
            Err(error) => Ok(Outcome::Refused(error.detail())),
        }
    }

    async fn look(&self, id: &str) -> Result<Outcome, Outage> {
        let intent = self.send::<Intent>(self.request(Method::GET, &["v1", "payment_intents", id])).await?;
        Ok(intent.map_or_else(|error| Outcome::Refused(error.detail()), |intent| Outcome::Seen(intent.seen())))
    }

    async fn list_refunds(&self, intent: &str) -> Result<Outcome, Outage> {
        let mut seen: Vec<SeenRefund> = Vec::new();
        loop {
            let after = seen.last().and_then(|last| last.reference.as_deref());
            let page = match self.list::<Refund>("refunds", &[("payment_intent", intent)], after).await? {
                Ok(page) => page,
                Err(error) => return Ok(Outcome::Refused(error.detail())),
            };
            let is_last = !page.has_more || page.data.is_empty();
            seen.extend(page.data.into_iter().map(Refund::seen));
            if is_last {
                return Ok(Outcome::Refunds(seen));
            }
        }
    }

    /// A page of the account's intents, newest first, and whether there are more.
    pub async fn list_intents(&self, after: Option<&str>) -> Result<(Vec<Intent>, bool), Outage> {
        match self.list("payment_intents", &[], after).await? {
            Ok(List { data, has_more }) => Ok((data, has_more)),
            Err(error) => Err(outage(error.detail().message, Reach::NoEffect)),
        }
    }

    async fn list<T: DeserializeOwned>(
        &self,
        what: &str,
        filter: &[(&str, &str)],
        after: Option<&str>,
    ) -> Result<Result<List<T>, ApiError>, Outage> {
        let page = [("limit", Some(PAGE_SIZE)), ("starting_after", after)];
        self.send(self.request(Method::GET, &["v1", what]).query(filter).query(&page)).await
    }

    fn request(&self, method: Method, path: &[&str]) -> RequestBuilder {
        self.wire.request(method, path).header("stripe-version", API_VERSION)
    }

    async fn send<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<Result<T, ApiError>, Outage> {
        #[derive(Deserialize)]
        struct Refusal {
            error: ApiError,
        }
        let answer = self.wire.send(request, |_| None).await?;
        if answer.status.is_success() {
            return answer.read().map(Ok);
        }
        match answer.read::<Refusal>()?.error {
            error if error.r#type.as_deref() == Some("idempotency_error") => {
                Err(outage(error.detail().message, Reach::KeySpent))
            }
            error => Ok(Err(error)),
        }
    }

    /// Checks a webhook's `Stripe-Signature` over its raw bytes, and only then reads it.
    pub fn webhook(&self, signature: &str, body: &[u8], now: Time) -> Result<Hint, &'static str> {
        verify(&self.webhook_secrets, signature, body, now)?;
        let event: Value = serde_json::from_slice(body).map_err(|_| "signs a body that is not JSON")?;
        let object = &event["data"]["object"];
        let Some(order_id) = object["metadata"]["order_id"].as_str().and_then(|id| id.parse().ok()) else {
            return Ok(None);
        };
        let is_intent = object["object"] == "payment_intent";
        let reference = object[if is_intent { "id" } else { "payment_intent" }].as_str().map(String::from);
        let paid = Intent::deserialize(object).ok().filter(|intent| is_intent && intent.is_paid()).map(Intent::seen);
        Ok(Some((order_id, Command::Hint { gateway: GatewayName::Stripe, reference, paid })))
    }
}

fn verify(secrets: &[SecretString], signature: &str, body: &[u8], now: Time) -> Result<(), &'static str> {
    let values = |wanted| signature.split(',').filter_map(move |pair| pair.trim().strip_prefix(wanted));
    let timestamp = values("t=").next().ok_or("has no timestamp")?;
    let signatures: Vec<Vec<u8>> = values("v1=").filter_map(|digest| hex::decode(digest).ok()).collect();
    let is_signed_with = |secret: &SecretString| {
        let mac = Hmac::<Sha256>::new_from_slice(secret.expose_secret().as_bytes()).expect("HMAC takes any key");
        let mac = mac.chain_update(timestamp).chain_update(".").chain_update(body);
        signatures.iter().any(|signature| mac.clone().verify_slice(signature).is_ok())
    };
    if !secrets.iter().any(is_signed_with) {
        return Err("matches no secret in KASIR_STRIPE_WEBHOOK_SECRET");
    }
    match timestamp.parse::<i64>() {
        Ok(seconds) if seconds.abs_diff(now.timestamp()) <= WEBHOOK_TOLERANCE_SECONDS => Ok(()),
        _ => Err("is more than five minutes from this server's clock"),
    }
}

impl Intent {
    pub fn is_paid(&self) -> bool {
        self.status == "succeeded"
    }

    pub fn order_id(&self) -> Option<OrderId> {
        self.metadata.as_ref()?.get("order_id")?.parse().ok()
    }

    fn seen(self) -> Seen {
        let standing = match (self.status.as_str(), self.client_secret) {
            ("succeeded", _) => {
                Standing::Paid { amount: self.amount_received.unwrap_or(self.amount), currency: quoted(&self.currency) }
            }
            ("requires_confirmation", _) => Standing::Unconfirmed,
            ("requires_action", Some(client_secret)) => {
                Standing::AwaitingShopper(Some(NextAction::ThreeDSecure { client_secret }))
            }
            ("requires_payment_method", _) => Standing::Declined(
                self.last_payment_error
                    .map_or_else(|| CancelDetail::new("card_declined", "the card was declined"), ApiError::detail),
            ),
            ("canceled", _) => {
                Standing::Ended(CancelDetail::new("cancelled_at_gateway", "the payment was cancelled at Stripe"))
            }
            _ => Standing::Processing,
        };
        Seen { reference: Some(quoted(&self.id)), standing }
    }
}

impl Refund {
    fn seen(self) -> SeenRefund {
        let standing = match self.status.as_deref() {
            Some("succeeded") => RefundStanding::Succeeded,
            Some(status @ ("failed" | "canceled")) => {
                RefundStanding::Failed(quoted(self.failure_reason.as_deref().unwrap_or(status)))
            }
            _ => RefundStanding::Pending,
        };
        let key = self.metadata.as_ref().and_then(|metadata| refund_key(metadata.get("refund")?));
        SeenRefund { key, reference: Some(quoted(&self.id)), amount: self.amount, standing }
    }
}

impl ApiError {
    fn detail(self) -> CancelDetail {
        let code = quoted(self.code.as_deref().unwrap_or("gateway_refused"));
        let message = quoted(self.message.as_deref().unwrap_or("Stripe refused the request"));
        CancelDetail { decline_code: self.decline_code.as_deref().map(quoted), ..CancelDetail::new(code, message) }
    }
}
