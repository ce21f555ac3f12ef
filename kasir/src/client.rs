//! Calls a running kasir as a shop's backend would.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use order_svc::rules::CheckoutRequest;
use reqwest::{Method, RequestBuilder, StatusCode};
use serde_json::Value;
use shared_events::Order;
use svc_runtime::http::{self, Problem};
use uuid::Uuid;

const TIMEOUT: Duration = Duration::from_secs(70);
const SETTLE_WITHIN: Duration = Duration::from_mins(2);

#[derive(Clone)]
pub struct Client {
    http: reqwest::Client,
    pub base: String,
    admin_key: String,
}

impl Client {
    pub fn new(address: SocketAddr, admin_key: &str) -> Result<Self> {
        Self::at(&http::own_url(address), admin_key)
    }

    pub fn at(url: &str, admin_key: &str) -> Result<Self> {
        let base = url.trim_end_matches('/').to_owned();
        Ok(Self { http: http::client(&base.parse()?, TIMEOUT)?, base, admin_key: admin_key.into() })
    }

    pub async fn get(&self, path: &str) -> Result<Value> {
        self.expect_success(self.request(Method::GET, path), path).await
    }

    pub async fn put(&self, path: &str, body: Value) -> Result<Value> {
        self.expect_success(self.request(Method::PUT, path).json(&body), path).await
    }

    pub async fn post(&self, path: &str, body: Value) -> Result<Value> {
        self.expect_success(self.request(Method::POST, path).json(&body), path).await
    }

    /// The order, whether it is paid, cancelled or waiting for the shopper.
    pub async fn checkout(&self, basket: &CheckoutRequest) -> Result<Order> {
        self.try_checkout(basket, true).await?.context("kasir is overloaded")
    }

    /// None if the checkout was shed.
    pub async fn try_checkout(&self, basket: &CheckoutRequest, waits: bool) -> Result<Option<Order>> {
        let request = self.request(Method::POST, "/checkout").header("idempotency-key", Uuid::new_v4().to_string());
        let response =
            request.header("prefer", if waits { "wait=60" } else { "respond-async" }).json(basket).send().await?;
        let status = response.status();
        if status == StatusCode::SERVICE_UNAVAILABLE {
            let problem: Value = response.json().await?;
            ensure!(problem["detail"] == Problem::overloaded().detail, "checkout: {status} {problem}");
            return Ok(None);
        }
        ensure!(status.is_success() || status == StatusCode::CONFLICT, "checkout: {status} {}", response.text().await?);
        Ok(response.json().await?)
    }

    /// A call on an operator's behalf: it does not wait for an order's outcome, and a refusal keeps its explanation.
    pub async fn call(
        &self,
        method: Method,
        path: &str,
        key: Option<Uuid>,
        body: Option<Value>,
    ) -> Result<Value, Problem> {
        let mut request = self.request(method, path).header("prefer", "respond-async");
        if let Some(key) = key {
            request = request.header("idempotency-key", key.to_string());
        }
        if let Some(body) = body {
            request = request.json(&body);
        }
        let unanswered = |error| {
            let why = http::why_unanswered(error);
            Problem::unavailable(format!("kasir's API did not answer ({why}); it is safe to send the same form again"))
        };
        let response = request.send().await.map_err(unanswered)?;
        let (status, body) = (response.status(), response.bytes().await.map_err(unanswered)?);
        let answer: Value = serde_json::from_slice(&body).unwrap_or_default();
        match answer["detail"].as_str() {
            Some(detail) if !status.is_success() => Err(Problem::new(status, detail)),
            // A checkout answers 409 with its cancelled order.
            _ if answer.is_object() && (status.is_success() || status == StatusCode::CONFLICT) => Ok(answer),
            _ => Err(Problem::new(StatusCode::BAD_GATEWAY, format!("kasir's API answered {status}, and not in JSON"))),
        }
    }

    /// Waits until a route's answer satisfies a condition.
    pub async fn wait_for(&self, path: &str, is_done: impl Fn(&Value) -> bool) -> Result<()> {
        let started = Instant::now();
        while !self.get(path).await.is_ok_and(|answer| is_done(&answer)) {
            ensure!(started.elapsed() < SETTLE_WITHIN, "gave up waiting on {path}");
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        Ok(())
    }

    fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.http.request(method, format!("{}{path}", self.base)).bearer_auth(&self.admin_key)
    }

    async fn expect_success(&self, request: RequestBuilder, path: &str) -> Result<Value> {
        let response = request.send().await.with_context(|| format!("cannot reach kasir at {}", self.base))?;
        let status = response.status();
        ensure!(status.is_success(), "{path}: {status} {}", response.text().await?);
        Ok(response.json().await?)
    }
}
