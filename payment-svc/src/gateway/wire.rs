//! One HTTP exchange with a gateway, and the failures that mean the same at any of them.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use axum::body::Bytes;
use reqwest::header::{self, HeaderMap, HeaderValue};
use reqwest::{Method, RequestBuilder, StatusCode};
use serde::de::DeserializeOwned;
use shared_events::GatewayName;
use svc_runtime::http;
use url::Url;

use super::outage;
use super::throttle::{Throttle, Verdict};
use crate::rules::call::{Outage, Reach};

const USUAL_RETRY_AFTER: Duration = Duration::from_secs(1);
const LONGEST_RETRY_AFTER: Duration = Duration::from_mins(5);

pub struct Wire {
    name: GatewayName,
    base: Url,
    client: reqwest::Client,
    authorization: HeaderValue,
    throttle: Mutex<Throttle>,
}

/// An answer that is about the request, and not about the gateway's health.
pub struct Answer {
    pub status: StatusCode,
    pub body: Bytes,
}

impl Wire {
    pub fn new(name: GatewayName, base: &Url, authorization: String, timeout: Duration) -> Result<Self> {
        let mut authorization =
            HeaderValue::try_from(authorization).with_context(|| format!("the key of {name} is not text"))?;
        authorization.set_sensitive(true);
        let (client, throttle) = (http::client(base, timeout)?, Mutex::new(Throttle::new()));
        Ok(Self { name, base: base.clone(), client, authorization, throttle })
    }

    /// The segments are escaped, so an id from the gateway cannot change the route.
    pub fn request(&self, method: Method, segments: &[&str]) -> RequestBuilder {
        let mut url = self.base.clone();
        if let Ok(mut path) = url.path_segments_mut() {
            path.pop_if_empty().extend(segments);
        }
        self.client.request(method, url).header(header::AUTHORIZATION, self.authorization.clone())
    }

    /// `real_status` finds the status of a gateway that reports errors inside HTTP 200.
    pub async fn send(
        &self,
        request: RequestBuilder,
        real_status: fn(&[u8]) -> Option<StatusCode>,
    ) -> Result<Answer, Outage> {
        let name = self.name;
        let started = self.throttle().start(Instant::now());
        started.map_err(|retry_after| Outage {
            retry_after,
            ..outage(format!("backing off from {name}"), Reach::NotTried)
        })?;
        let exchange = async {
            let mut response = request.send().await?;
            let (status, headers) = (response.status(), std::mem::take(response.headers_mut()));
            reqwest::Result::Ok((status, headers, response.bytes().await?))
        };
        let result = match exchange.await {
            Ok((status, headers, body)) => {
                let status = real_status(&body).filter(|_| status == StatusCode::OK).unwrap_or(status);
                sort(name, status, &headers).map(|()| Answer { status, body })
            }
            Err(error) => {
                let reach = if error.is_connect() { Reach::NoEffect } else { Reach::Unknown };
                Err(outage(format!("{name}: {}", http::why_unanswered(error)), reach))
            }
        };
        let verdict = match &result {
            Ok(_) => Verdict::Answered,
            Err(outage) if outage.retry_after.is_zero() => Verdict::Failed,
            Err(outage) => Verdict::SlowDown(outage.retry_after),
        };
        self.throttle().end(verdict, Instant::now());
        result
    }

    fn throttle(&self) -> MutexGuard<'_, Throttle> {
        self.throttle.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The body is never quoted here: an answer to a bad key repeats part of the key.
fn sort(name: GatewayName, status: StatusCode, headers: &HeaderMap) -> Result<(), Outage> {
    let text = |name| headers.get(name).and_then(|value| value.to_str().ok());
    let asked = text("retry-after").and_then(|seconds| seconds.parse().ok()).map(Duration::from_secs);
    let (reach, retry_after) = match status.as_u16() {
        429 => (Reach::NoEffect, asked.filter(|asked| !asked.is_zero()).or(Some(USUAL_RETRY_AFTER))),
        401 | 403 => (Reach::NoEffect, None),
        // Stripe stores a 500 under its idempotency key, unless it says that a retry is worthwhile.
        500 if name == GatewayName::Stripe && text("stripe-should-retry") != Some("true") => (Reach::KeySpent, asked),
        500.. | 300..=399 | 408 | 409 => (Reach::Unknown, asked),
        _ if text("stripe-should-retry") == Some("true") => (Reach::Unknown, asked),
        _ => return Ok(()),
    };
    let retry_after = retry_after.unwrap_or_default().min(LONGEST_RETRY_AFTER);
    Err(Outage { retry_after, ..outage(format!("{name} answered {status}"), reach) })
}

impl Answer {
    /// An answer that cannot be read says nothing about what happened.
    pub fn read<T: DeserializeOwned>(&self) -> Result<T, Outage> {
        let unreadable = |_| outage(format!("the gateway's answer ({}) cannot be read", self.status), Reach::Unknown);
        serde_json::from_slice(&self.body).map_err(unreadable)
    }
}
