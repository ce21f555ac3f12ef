use std::{path::Path, time::Duration};

use axum::{Router, http::HeaderMap, routing::post};
use reqwest::RequestBuilder;
use sandbox_gateway::{Config, Control, FaultPlan, LedgerEntry, Rule, Sandbox};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::{
    net::TcpListener,
    sync::{mpsc, oneshot},
};

pub const KEY: &str = "sk_test_sandbox";
pub const SECRET: &str = "whsec_sandbox";
pub const ORDER: &str = "0198c0de-0000-7000-8000-000000000001";
pub const OTHER_ORDER: &str = "0198c0de-0000-7000-8000-000000000002";
pub const PATIENCE: Duration = Duration::from_secs(30);

pub fn config(folder: &Path) -> Config {
    Config {
        ledger: folder.join("ledger.jsonl"),
        listen: ([127, 0, 0, 1], 0).into(),
        key: KEY.into(),
        webhook_secret: SECRET.into(),
        webhook_base: None,
    }
}

pub struct Rig {
    pub sandbox: Sandbox,
    pub control: Control,
    pub http: reqwest::Client,
    pub folder: TempDir,
}

impl Rig {
    pub async fn new() -> Self {
        Self::open(TempDir::new().unwrap(), None).await
    }

    pub async fn with_inbox() -> (Self, Inbox) {
        let (sender, hooks) = mpsc::unbounded_channel();
        let receive = async move |uri: axum::http::Uri, headers: HeaderMap, raw: String| {
            let (answer, status) = oneshot::channel();
            let body = serde_json::from_str(&raw).unwrap();
            let _ = sender.send(Hook { path: uri.path().into(), headers, raw, body, answer });
            status.await.unwrap_or(axum::http::StatusCode::OK)
        };
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let base = format!("http://{}", listener.local_addr().unwrap());
        tokio::spawn(axum::serve(listener, Router::new().fallback(post(receive))).into_future());
        (Self::open(TempDir::new().unwrap(), Some(base)).await, Inbox(hooks))
    }

    pub async fn open(folder: TempDir, webhook_base: Option<String>) -> Self {
        let sandbox = Sandbox::start(Config { webhook_base, ..config(folder.path()) }).await.unwrap();
        let control = Control::new(sandbox.url(), KEY);
        let http = reqwest::Client::builder().no_proxy().tls_certs_only([]).timeout(PATIENCE).build().unwrap();
        Self { sandbox, control, http, folder }
    }

    pub async fn stop(self) -> TempDir {
        tokio::time::timeout(PATIENCE, self.sandbox.stop()).await.expect("the sandbox stops");
        self.folder
    }

    pub fn url(&self, path: &str) -> String {
        self.sandbox.url() + path
    }

    pub fn get(&self, path: &str) -> RequestBuilder {
        self.http.get(self.url(path)).bearer_auth(KEY)
    }

    pub fn post(&self, path: &str, form: &[(&str, &str)]) -> RequestBuilder {
        self.http.post(self.url(path)).bearer_auth(KEY).form(form)
    }

    pub fn create(&self, order: &str, method: &str) -> RequestBuilder {
        let form = [
            ("amount", "1999"),
            ("currency", "usd"),
            ("payment_method", method),
            ("payment_method_types[]", "card"),
            ("metadata[order_id]", order),
            ("metadata[shop]", "a & b"),
        ];
        self.post("/v1/payment_intents", &form).header("stripe-version", "2026-06-24.dahlia")
    }

    pub async fn intent(&self, order: &str, method: &str) -> String {
        self.create(order, method).answer(200).await["id"].as_str().unwrap().into()
    }

    pub fn act(&self, id: &str, verb: &str) -> RequestBuilder {
        self.post(&format!("/v1/payment_intents/{id}/{verb}"), &[])
    }

    pub async fn confirmed(&self, order: &str, method: &str) -> String {
        let id = self.intent(order, method).await;
        self.act(&id, "confirm").answer(200).await;
        id
    }

    pub fn refund(&self, id: &str, amount: &str) -> RequestBuilder {
        self.post("/v1/refunds", &[("payment_intent", id), ("amount", amount), ("metadata[refund_id]", amount)])
    }

    pub fn midtrans(&self, path: &str, body: Value) -> RequestBuilder {
        self.http.post(self.url(&format!("/v2/{path}"))).basic_auth(KEY, Some("")).json(&body)
    }

    pub fn charge(&self, order: &str, kind: &str) -> RequestBuilder {
        self.midtrans("charge", charge_body(order, kind))
    }

    pub async fn status(&self, id: &str) -> Value {
        self.http.get(self.url(&format!("/v2/{id}/status"))).basic_auth(KEY, Some("")).answer(200).await
    }

    pub async fn entry(&self, order: &str) -> LedgerEntry {
        self.control.entry(order).await.unwrap().expect("the order is in the ledger")
    }

    pub async fn fault(&self, rule: Rule) {
        self.control.set_faults(&FaultPlan::rules([rule])).await.unwrap();
    }

    pub async fn until_in_flight(&self, calls: u64) {
        until(async || self.control.stats().await.unwrap().in_flight == calls).await;
    }
}

pub fn charge_body(order: &str, kind: &str) -> Value {
    json!({"payment_type": kind, "transaction_details": {"order_id": order, "gross_amount": 10_000}})
}

pub trait Ask {
    fn key(self, key: &str) -> Self;
    async fn answer(self, status: u16) -> Value;
}

impl Ask for RequestBuilder {
    fn key(self, key: &str) -> Self {
        self.header("idempotency-key", key)
    }

    async fn answer(self, status: u16) -> Value {
        let response = self.send().await.unwrap();
        let found = response.status();
        let body: Value = response.json().await.unwrap();
        assert_eq!(found, status, "{body}");
        body
    }
}

pub async fn until(condition: impl AsyncFn() -> bool) {
    let poll = async {
        while !condition().await {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    tokio::time::timeout(PATIENCE, poll).await.expect("the condition comes true");
}

/// A webhook that has arrived. Dropping it answers 200.
pub struct Hook {
    pub path: String,
    pub headers: HeaderMap,
    pub raw: String,
    pub body: Value,
    pub answer: oneshot::Sender<axum::http::StatusCode>,
}

pub struct Inbox(mpsc::UnboundedReceiver<Hook>);

impl Inbox {
    pub async fn next(&mut self) -> Hook {
        tokio::time::timeout(PATIENCE, self.0.recv()).await.expect("a webhook arrives").unwrap()
    }

    /// Stripe's event type, or Midtrans's status.
    pub async fn next_kind(&mut self) -> String {
        let body = self.next().await.body;
        body.get("type").unwrap_or(&body["transaction_status"]).as_str().unwrap().into()
    }
}
