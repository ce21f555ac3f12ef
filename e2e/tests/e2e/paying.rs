//! What the tests of payments share.

use e2e::{Builder, Shop, basket, eventually, id_of};
use sandbox_gateway::{FaultPlan, LedgerEntry, Rule, WebhookMode};
use serde_json::{Value, json};

/// Rp10,000, the price of milk.
pub const PRICE: i64 = 1_000_000;
pub const CARD: &str = "pm_card_visa";
pub const THREE_D_SECURE: &str = "pm_card_threeDSecure2Required";
/// The methods that wait for the shopper.
pub const AWAITED: [&str; 3] = [THREE_D_SECURE, "qris", "gopay"];

pub async fn selling_milk(builder: Builder) -> Shop {
    let shop = builder.start().await;
    shop.stock("milk", PRICE, 10_000).await;
    shop
}

/// Changes a setting, for the commands and for each process's next start. An empty value unsets it.
pub fn set(shop: &mut Shop, variable: &str, value: &str) {
    for env in shop.processes.iter_mut().map(|process| &mut process.env).chain([&mut shop.env]) {
        match value {
            "" => env.remove(variable),
            _ => env.insert(variable.into(), value.into()),
        };
    }
}

/// A shop outside sandbox mode, not yet started, with no key. Both gateways' URLs are the test's own sandbox.
pub async fn outside_sandbox_mode(builder: Builder) -> Shop {
    let unset = ["KASIR_SANDBOX", "KASIR_SANDBOX_URL", "KASIR_SANDBOX_KEY"];
    let mut shop = unset.iter().fold(builder, |builder, variable| builder.env(variable, "")).prepare().await;
    let url = shop.gateway_url.clone();
    set(&mut shop, "KASIR_STRIPE_URL", &url);
    set(&mut shop, "KASIR_MIDTRANS_URL", &url);
    shop
}

pub fn milk(method: &str) -> Value {
    basket("ani", &[("milk", 1)], method)
}

/// Rupiah as this method's gateway counts them.
pub fn units(method: &str, cents: i64) -> u64 {
    (if method.starts_with("pm_") { cents } else { cents / 100 }) as u64
}

/// Places an order, and waits until the shopper must act.
pub async fn awaiting(shop: &Shop, body: &Value) -> String {
    let id = shop.place(body).await;
    shop.until(&format!("/orders/{id}"), |order| order["next_action"].is_object()).await;
    id
}

/// Places an order, plays the shopper if need be, and waits until it is paid and settled.
pub async fn paid(shop: &Shop, body: &Value) -> String {
    let id = id_of(&shop.checkout(body).await.body);
    pay_if_asked(shop, &id).await;
    assert_eq!(shop.settled(&id).await["status"], "PAID");
    id
}

pub async fn pay_if_asked(shop: &Shop, id: &str) {
    let has_ended = |order: &Value| order["status"] == "PAID" || order["status"] == "CANCELLED";
    let order =
        shop.until(&format!("/orders/{id}"), |order| has_ended(order) || order["next_action"].is_object()).await;
    if !has_ended(&order) {
        shop.gateway.pay(id).await.unwrap();
    }
}

/// As an operator.
pub async fn cancel(shop: &Shop, id: &str) {
    shop.post(&format!("/orders/{id}/cancel"), json!({})).await.expect(200);
}

pub async fn payment(shop: &Shop, id: &str) -> Value {
    shop.get(&format!("/payments/{id}")).await.expect(200)
}

pub async fn payment_becomes(shop: &Shop, id: &str, status: &str) -> Value {
    shop.until(&format!("/payments/{id}"), |payment| payment["status"] == status).await
}

/// The gateway's own record.
pub async fn books(shop: &Shop, id: &str) -> LedgerEntry {
    shop.gateway.entry(id).await.unwrap().expect("the gateway has heard of the order")
}

pub async fn faults(shop: &Shop, webhooks: WebhookMode, rules: impl IntoIterator<Item = Rule>) {
    shop.gateway.set_faults(&FaultPlan { webhooks, ..FaultPlan::rules(rules) }).await.unwrap();
}

/// How many such events the order's log has.
pub async fn logged(shop: &Shop, id: &str, kind: &str) -> usize {
    shop.log(id).await.iter().filter(|logged| *logged == kind).count()
}

pub async fn until_logged(shop: &Shop, id: &str, kind: &str) {
    let has_it = |saga: &Value| saga["log"].as_array().unwrap().iter().any(|entry| entry["type"] == kind);
    shop.until(&format!("/orders/{id}/saga"), has_it).await;
}

/// Waits until payment-svc's own rows have this field, which no route shows, for so many payments.
pub async fn until_stored(shop: &Shop, field: &str, count: usize) {
    let pool = shop.database("payment").await;
    eventually(&format!("{count} payments have `{field}`"), async || {
        let query = sqlx::query_scalar::<_, i64>("SELECT count(state::json -> $1) FROM payments").bind(field);
        query.fetch_one(&pool).await.unwrap() == count as i64
    })
    .await;
}

/// Waits until the order's payment waits for a person for this cause, and returns the item.
pub async fn parked(shop: &Shop, id: &str, cause: &str) -> Value {
    let sql = "SELECT to_json(parked)::text FROM parked WHERE order_id = $1::uuid AND cause = $2 AND closed_at IS NULL";
    let pool = shop.database("payment").await;
    let find = async || sqlx::query_scalar::<_, String>(sql).bind(id).bind(cause).fetch_optional(&pool).await.unwrap();
    let item = e2e::until(&format!("{id} is parked as {cause}"), find, Option::is_some).await;
    serde_json::from_str(&item.unwrap()).unwrap()
}

/// Calls the sandbox as somebody else with the account's key would, such as its dashboard.
pub async fn at_gateway(shop: &Shop, path: &str, body: Value) -> Value {
    let gateway = e2e::Api::at(&shop.gateway_url);
    let request = gateway.request("POST", path);
    let request = match path.starts_with("/v1/") {
        true => request.bearer_auth(Builder::GATEWAY_KEY).form(&body),
        false => request.basic_auth(Builder::GATEWAY_KEY, Some("")).json(&body),
    };
    gateway.send(request).await.expect(200)
}

/// A QRIS charge under this order's id that kasir did not make, and that the shopper pays.
pub async fn paid_behind_kasirs_back(shop: &Shop, id: &str, rupiah: i64) {
    let charge = json!({"payment_type": "qris", "transaction_details": {"order_id": id, "gross_amount": rupiah}});
    assert_eq!(at_gateway(shop, "/v2/charge", charge).await["status_code"], "201");
    shop.gateway.pay(id).await.unwrap();
}
