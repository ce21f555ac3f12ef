//! kasir's HTTP routes, as a shop calls them. With separate binaries it routes by first segment, as a proxy would.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use reqwest::RequestBuilder;
use reqwest::header::HeaderMap;
use serde_json::{Value, json};
use uuid::Uuid;

use crate::{ADMIN_KEY, API_KEY, PATIENCE, until};

#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    pub headers: HeaderMap,
    /// Null unless it is JSON.
    pub body: Value,
    pub text: String,
}

impl Answer {
    /// The body, if the status is this one.
    #[track_caller]
    pub fn expect(self, status: u16) -> Value {
        assert_eq!(self.status, status, "{}", self.text);
        self.body
    }

    /// Asserts that it is a problem with this status, about this field.
    #[track_caller]
    pub fn expect_problem(self, status: u16, field: &str) -> Value {
        assert_eq!((self.status, self.body["field"].as_str()), (status, Some(field)), "{}", self.text);
        assert_eq!(self.headers["content-type"], "application/problem+json");
        self.body
    }
}

/// A checkout's body.
pub fn basket(user: &str, lines: &[(&str, u32)], payment_method: &str) -> Value {
    let items: Vec<_> = lines.iter().map(|(id, quantity)| json!({"product_id": id, "quantity": quantity})).collect();
    json!({"user_id": user, "items": items, "payment_method": payment_method})
}

#[track_caller]
pub fn id_of(order: &Value) -> String {
    order["order_id"].as_str().unwrap_or_else(|| panic!("not an order: {order}")).into()
}

/// Cheap to clone into tasks. `get`, `put` and `post` carry the admin key.
#[derive(Clone)]
pub struct Api {
    http: reqwest::Client,
    /// Each binary's replicas.
    urls: Arc<BTreeMap<String, Vec<String>>>,
    turn: Arc<AtomicUsize>,
}

impl Api {
    /// One process that serves everything.
    pub fn at(url: &str) -> Self {
        Self::new([("kasir".into(), vec![url.into()])].into())
    }

    pub fn new(urls: BTreeMap<String, Vec<String>>) -> Self {
        svc_runtime::install_tls_provider();
        let http = svc_runtime::http::client(&"http://127.0.0.1".parse().unwrap(), PATIENCE).unwrap();
        Self { http, urls: Arc::new(urls), turn: Arc::default() }
    }

    /// The path's URL on the next replica of its service.
    pub fn url(&self, path: &str) -> String {
        let owner = match path.split(['/', '?']).nth(1).unwrap_or_default() {
            "products" | "stock" => "inventory-svc",
            "coupons" => "coupon-svc",
            "slots" | "hubs" => "shipping-svc",
            "payments" | "webhooks" | "sandbox" => "payment-svc",
            "notifications" => "notification-svc",
            _ => "order-svc",
        };
        let replicas = self.urls.get(owner).unwrap_or_else(|| &self.urls["kasir"]);
        format!("{}{path}", replicas[self.turn.fetch_add(1, Relaxed) % replicas.len()])
    }

    /// With no key.
    pub fn request(&self, method: &str, path: &str) -> RequestBuilder {
        self.http.request(method.parse().unwrap(), self.url(path))
    }

    pub fn as_shop(&self, method: &str, path: &str) -> RequestBuilder {
        self.request(method, path).bearer_auth(API_KEY)
    }

    pub fn as_admin(&self, method: &str, path: &str) -> RequestBuilder {
        self.request(method, path).bearer_auth(ADMIN_KEY)
    }

    pub async fn try_send(&self, request: RequestBuilder) -> reqwest::Result<Answer> {
        let response = request.send().await?;
        let (status, headers) = (response.status().as_u16(), response.headers().clone());
        let text = response.text().await?;
        Ok(Answer { status, headers, body: serde_json::from_str(&text).unwrap_or_default(), text })
    }

    pub async fn send(&self, request: RequestBuilder) -> Answer {
        self.try_send(request).await.unwrap()
    }

    pub async fn get(&self, path: &str) -> Answer {
        self.send(self.as_admin("GET", path)).await
    }

    pub async fn put(&self, path: &str, body: Value) -> Answer {
        self.send(self.as_admin("PUT", path).json(&body)).await
    }

    /// With a fresh idempotency key.
    pub async fn post(&self, path: &str, body: Value) -> Answer {
        self.post_with_key(path, &Uuid::new_v4().to_string(), body).await
    }

    pub async fn post_with_key(&self, path: &str, key: &str, body: Value) -> Answer {
        self.send(self.as_admin("POST", path).header("idempotency-key", key).json(&body)).await
    }

    /// A checkout that waits up to `wait` seconds.
    pub fn checkout_request(&self, key: &str, body: &Value, wait: u32) -> RequestBuilder {
        self.as_shop("POST", "/checkout")
            .header("idempotency-key", key)
            .header("prefer", format!("wait={wait}"))
            .json(body)
    }

    /// With a fresh key, waiting for the outcome.
    pub async fn checkout(&self, body: &Value) -> Answer {
        self.send(self.checkout_request(&Uuid::new_v4().to_string(), body, 60)).await
    }

    /// With a fresh key and no wait. Returns the order's id.
    pub async fn place(&self, body: &Value) -> String {
        id_of(&self.send(self.checkout_request(&Uuid::new_v4().to_string(), body, 0)).await.expect(202))
    }

    /// Lists a product, and puts this many on the main hub's shelf.
    pub async fn stock(&self, product_id: &str, price_cents: i64, on_hand: i64) {
        let product = json!({"name": format!("Product {product_id}"), "price_cents": price_cents});
        self.put(&format!("/products/{product_id}"), product).await.expect(200);
        self.put(&format!("/stock/{product_id}"), json!({"on_hand": on_hand})).await.expect(200);
    }

    /// The main hub's `[on_hand, reserved, committed, available]`.
    pub async fn levels(&self, product_id: &str) -> [i64; 4] {
        let stock = self.get(&format!("/stock/{product_id}")).await.expect(200);
        ["on_hand", "reserved", "committed", "available"].map(|field| stock[field].as_i64().unwrap())
    }

    /// Waits until a route answers 200 with a body that satisfies the condition, through any outage.
    pub async fn until(&self, path: &str, is_done: impl Fn(&Value) -> bool) -> Value {
        let probe = async || self.try_send(self.as_admin("GET", path)).await.map(|answer| (answer.status, answer.body));
        until(&format!("{path} is as expected"), probe, |found| matches!(found, Ok((200, body)) if is_done(body)))
            .await
            .unwrap()
            .1
    }

    /// Waits until the order is settled, and returns it.
    pub async fn settled(&self, order_id: &str) -> Value {
        self.until(&format!("/orders/{order_id}/saga"), |saga| saga["settled"] == true).await;
        self.until(&format!("/orders/{order_id}"), |_| true).await
    }

    pub async fn all_settled(&self) {
        self.until("/orders?settled=false&limit=3", |page| page["data"] == json!([])).await;
    }

    /// The types of the events in the order's log, oldest first.
    pub async fn log(&self, order_id: &str) -> Vec<String> {
        let saga = self.get(&format!("/orders/{order_id}/saga")).await.expect(200);
        saga["log"].as_array().unwrap().iter().map(|entry| entry["type"].as_str().unwrap().into()).collect()
    }

    /// Every item of a list, across its pages. `path` must already have a query.
    pub async fn list(&self, path: &str) -> Vec<Value> {
        let (mut items, mut after) = (Vec::new(), String::new());
        loop {
            let page = self.send(self.as_admin("GET", path).query(&[("after", &after)])).await.expect(200);
            items.extend(page["data"].as_array().unwrap().iter().cloned());
            match page["next"].as_str() {
                Some(next) => after = next.into(),
                None => return items,
            }
        }
    }
}
