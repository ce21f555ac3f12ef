//! Signed calls to the shop, as the Standard Webhooks specification describes them.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hmac::{Hmac, KeyInit, Mac};
use reqwest::header::{CONTENT_TYPE, RETRY_AFTER};
use serde::Serialize;
use sha2::Sha256;
use shared_events::{EventType, Locale, Order, Time};
use svc_runtime::http::{client, why_unanswered};
use url::Url;
use uuid::Uuid;

use crate::rules::{Notification, Outcome};

pub struct Webhook {
    url: Url,
    client: reqwest::Client,
    keys: Keys,
}

#[derive(Serialize)]
struct Payload<'a> {
    r#type: EventType,
    timestamp: Time,
    data: Data<'a>,
}

#[derive(Serialize)]
struct Data<'a> {
    notification_id: Uuid,
    locale: Locale,
    subject: &'a str,
    text: &'a str,
    order: &'a Order,
}

impl Webhook {
    pub fn new(url: &str, secrets: &str, timeout: Duration) -> Result<Self> {
        let url = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.context("KASIR_WEBHOOK_URL must be a URL that starts with https:// or http://")?;
        Ok(Self { client: client(&url, timeout)?, url, keys: Keys::parse(secrets)? })
    }

    pub async fn send(&self, notification: &Notification, order: &Order) -> Outcome {
        let Notification { kind, locale, subject, text, created_at, .. } = notification;
        let (id, now) = (kind.id(order.order_id), svc_runtime::now().timestamp());
        let data = Data { notification_id: id, locale: *locale, subject, text, order };
        let payload = Payload { r#type: kind.event_type(), timestamp: *created_at, data };
        let body = serde_json::to_string(&payload).expect("a payload is plain data");
        let request = self
            .client
            .post(self.url.clone())
            .header(CONTENT_TYPE, "application/json")
            .header("webhook-id", id.to_string())
            .header("webhook-timestamp", now)
            .header("webhook-signature", self.keys.sign(&format!("{id}.{now}.{body}")));
        let response = match request.body(body).send().await {
            Ok(response) => response,
            Err(error) => return Outcome::outage(why_unanswered(error)),
        };
        let reason = format!("the shop answered {}", response.status());
        match response.status().as_u16() {
            200..300 => Outcome::Delivered(None),
            400 | 410 | 413 | 415 | 422 => Outcome::Refused(reason),
            // Even 401 and 404 pass, when a deployment or a change of secret is over.
            _ => {
                let seconds = response.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
                Outcome::Outage { reason, retry_after: seconds.map(Duration::from_secs) }
            }
        }
    }
}

struct Keys(Vec<Hmac<Sha256>>);

impl Keys {
    fn parse(secrets: &str) -> Result<Self> {
        let key = |secret: &str| {
            let secret = secret.trim();
            let bytes = BASE64_STANDARD.decode(secret.strip_prefix("whsec_").unwrap_or(secret)).unwrap_or_default();
            ensure!(
                (24..=64).contains(&bytes.len()),
                "KASIR_WEBHOOK_SECRET must be whsec_ and 24 to 64 random bytes in base64, such as \
                 whsec_$(openssl rand -base64 32); several go with commas"
            );
            Ok(Hmac::new_from_slice(&bytes)?)
        };
        secrets.split(',').map(key).collect::<Result<_>>().map(Self)
    }

    /// One signature for each key, so that the shop can change its own whenever it likes.
    fn sign(&self, content: &str) -> String {
        let signature = |key: &Hmac<Sha256>| key.clone().chain_update(content).finalize().into_bytes();
        let signatures = self.0.iter().map(|key| format!("v1,{}", BASE64_STANDARD.encode(signature(key))));
        signatures.collect::<Vec<_>>().join(" ")
    }
}
