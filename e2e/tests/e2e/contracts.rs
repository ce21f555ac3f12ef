//! The published OpenAPI and AsyncAPI documents say what the binaries do.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use e2e::{API_KEY, Api, Layout, Shop, basket, id_of, python};
use sandbox_gateway::{Fault, Operation, Rule, WebhookMode};
use serde_json::{Value, json};
use shared_events::EventType;

use crate::paying::*;

fn published(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../docs").join(name)
}

fn assert_current(name: &str, document: &Value) {
    let text = format!("{document:#}\n");
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(published(name), &text).unwrap();
    }
    let is_current = std::fs::read_to_string(published(name)).is_ok_and(|found| found == text);
    assert!(is_current, "docs/{name} is out of date: run `UPDATE_DOCS=1 ./run test contracts::`");
}

async fn openapi(api: &Api) -> Value {
    api.send(api.request("GET", "/openapi.json")).await.expect(200)
}

/// Each with its method and path.
fn operations(document: &Value) -> Vec<(String, &str, &Value)> {
    let paths = document["paths"].as_object().unwrap().iter();
    let each = paths.flat_map(|(path, methods)| methods.as_object().unwrap().iter().map(move |method| (path, method)));
    each.map(|(path, (method, operation))| (method.to_uppercase(), path.as_str(), operation)).collect()
}

fn filled(path: &str, parameter: &str) -> String {
    Vec::from_iter(path.split('/').map(|part| if part.starts_with('{') { parameter } else { part })).join("/")
}

#[test]
fn the_published_asyncapi_document_is_current() {
    assert_current("asyncapi.json", &shared_events::asyncapi());
}

#[tokio::test]
async fn the_published_openapi_document_is_current_and_each_binary_serves_its_part() {
    let (whole, split) = tokio::join!(Shop::start(), Shop::builder(Layout::Separate { replicas: 1 }).start());
    let document = openapi(&whole).await;
    assert_current("openapi.json", &document);

    for process in &split.processes {
        let is_own = |(.., operation): &(_, _, &Value)| {
            ["process", &process.name].iter().any(|tag| operation["tags"][0] == *tag)
        };
        let own: Vec<_> = operations(&document).into_iter().filter(is_own).collect();
        assert_eq!(operations(&openapi(&Api::at(&process.url())).await), own, "{}", process.name);
    }
    tokio::join!(whole.finish(), split.finish());
}

#[tokio::test]
async fn every_route_but_health_the_document_and_webhooks_needs_the_key_that_it_names() {
    let shop = Shop::start().await;
    let mut open = Vec::new();
    for (method, path, operation) in operations(&openapi(&shop).await) {
        if operation["security"] == json!([]) {
            open.push(path.to_owned());
            continue;
        }
        let request = || shop.request(&method, &filled(path, "01940000-0000-7000-8000-000000000001"));
        let status = async |request| shop.send(request).await.status;
        assert_eq!(status(request()).await, 401, "{method} {path} without a key");
        assert_eq!(status(request().bearer_auth("not-a-key")).await, 401, "{method} {path} with a wrong key");

        let as_shop = status(request().bearer_auth(API_KEY)).await;
        let is_admins = operation["security"] == json!([{"admin": []}]);
        assert!(as_shop != 401 && (as_shop == 403) == is_admins, "{method} {path} gave the shop {as_shop}");
        assert!(operation["responses"][as_shop.to_string()].is_object(), "{method} {path} does not list {as_shop}");
    }
    assert_eq!(open, ["/healthz", "/openapi.json", "/readyz", "/webhooks/midtrans", "/webhooks/stripe"]);
    shop.finish().await;
}

/// For each stated limit under `schema`: its field's JSON pointer, a value at the limit, and one just past it.
fn limits(document: &Value, schema: &Value, pointer: &str, found: &mut Vec<(String, Value, Value)>) {
    if let Some(target) = schema["$ref"].as_str() {
        limits(document, document.pointer(&target[1..]).unwrap(), pointer, found);
    }
    schema["oneOf"].as_array().into_iter().flatten().for_each(|schema| limits(document, schema, pointer, found));
    for (name, field) in schema["properties"].as_object().into_iter().flatten() {
        limits(document, field, &format!("{pointer}/{name}"), found);
    }
    if schema["items"].is_object() {
        limits(document, &schema["items"], &format!("{pointer}/0"), found);
    }
    for (keyword, outwards) in [("minimum", -1), ("maximum", 1), ("minLength", -1), ("maxLength", 1)] {
        let Some(limit) = schema[keyword].as_f64().map(|limit| limit as i64) else { continue };
        let value = |size: i64| match keyword {
            "minimum" | "maximum" => json!(size),
            _ if schema["format"] == "email" => json!(format!("{}@b.id", "a".repeat(size as usize - 5))),
            _ => json!("x".repeat(size as usize)),
        };
        found.push((pointer.into(), value(limit), value(limit + outwards)));
    }
}

#[tokio::test]
async fn each_stated_limit_is_the_real_one() {
    // Rupiah come in hundreds, which would refuse an amount just past its limit for another reason.
    let shop = Shop::builder(Layout::OneProcess).env("KASIR_CURRENCY", "USD").start().await;
    let document = openapi(&shop).await;
    shop.stock("milk", 100, 0).await;
    let mut checkout = basket("ani", &[("unlisted", 1)], CARD);
    checkout["delivery"] = json!({"address": "Jl. Contoh 1"});
    let slot = json!({"starts_at": "2099-01-01T10:00:00Z", "ends_at": "2099-01-01T12:00:00Z", "capacity": 1});
    let no_order = "01940000-0000-7000-8000-000000000001";
    let examples = [
        ("post", "/checkout", "", checkout),
        ("post", "/orders/{order_id}/cancel", no_order, json!({})),
        ("put", "/products/{product_id}", "milk", json!({"name": "Milk", "price_cents": 1})),
        ("put", "/stock/{product_id}", "milk", json!({"on_hand": 1})),
        ("put", "/coupons/{code}", "SAVE", json!({"amount_off_cents": 1})),
        ("put", "/slots/{slot_id}", "noon", slot),
        ("put", "/hubs/{hub_id}", "main", json!({"delivery_fee_cents": 1})),
        ("post", "/payments/{order_id}/refunds", no_order, json!({"amount_cents": 1, "reason": "bruised"})),
    ];
    for (method, path, parameter, example) in examples {
        let (body, mut found) = (&document["paths"][path][method]["requestBody"], Vec::new());
        limits(&document, &body["content"]["application/json"]["schema"], "", &mut found);
        assert!(!found.is_empty(), "{path} states no limit");
        for (pointer, at, past) in found {
            let is_refused = async |value: Value| {
                let (mut body, (parent, field)) = (example.clone(), pointer.rsplit_once('/').unwrap());
                body.pointer_mut(parent).unwrap()[field] = value;
                if field == "percent_off" {
                    body["amount_off_cents"].take();
                }
                let path = filled(path, parameter);
                let answer = if method == "put" { shop.put(&path, body).await } else { shop.post(&path, body).await };
                answer.status == 422
            };
            assert_eq!([is_refused(at).await, is_refused(past).await], [false, true], "{path}: {pointer}");
        }
    }
    shop.finish().await;
}

/// Leaves at least one event of every type in the stream.
async fn walk_every_path(shop: &Shop) {
    shop.put("/coupons/SAVE", json!({"percent_off": 12.5, "max_discount_cents": 500_000})).await.expect(200);
    let slot = json!({"starts_at": "2099-01-01T10:00:00Z", "ends_at": "2099-01-01T12:00:00Z", "capacity": 9});
    shop.put("/slots/noon", slot).await.expect(200);
    let full = |quantity, coupon: &str, slot: &str| {
        let mut body = basket("ani", &[("milk", quantity)], CARD);
        (body["coupon_code"], body["email"]) = (json!(coupon), json!("ani@example.com"));
        (body["delivery"], body["metadata"]) =
            (json!({"address": "Jl. Contoh 1", "slot_id": slot}), json!({"cart": 9}));
        body
    };

    faults(shop, WebhookMode::Normal, [Rule::new(Operation::Create, Fault::Unavailable).times(1)]).await;
    let picked = paid(shop, &full(2, "SAVE", "noon")).await;
    let one_found = json!({"items": [{"product_id": "milk", "quantity": 1}]});
    shop.post(&format!("/orders/{picked}/fulfil"), one_found).await.expect(200);
    cancel(shop, &paid(shop, &full(1, "SAVE", "noon")).await).await;
    for method in AWAITED {
        cancel(shop, &awaiting(shop, &milk(method)).await).await;
    }
    let (unlisted, declined) = (basket("ani", &[("unlisted", 1)], CARD), milk("pm_card_chargeDeclined"));
    for refused in [full(1, "NONE", "noon"), full(1, "SAVE", "never"), unlisted, declined] {
        shop.checkout(&refused).await.expect(409);
    }

    let stuck = id_of(&shop.checkout(&milk("pm_card_refundFail")).await.expect(200));
    cancel(shop, &stuck).await;
    parked(shop, &stuck, "refund_failed").await;
    shop.post(&format!("/payments/{stuck}/refunds/1/paid"), json!({"note": "bank transfer"})).await.expect(200);
    until_logged(shop, &stuck, "step.resumed").await;
    shop.all_settled().await;
}

#[tokio::test]
async fn the_cloudevents_sdk_reads_every_type_of_event_and_each_fits_its_schema() {
    let shop = selling_milk(Shop::builder(Layout::OneProcess)).await;
    walk_every_path(&shop).await;
    let stored = shop.tap().await.messages("checkout.>").await;
    let types = BTreeSet::from_iter(stored.iter().map(|it| it.subject.rsplit_once('.').unwrap().0.to_owned()));
    assert_eq!(types, EventType::ALL.iter().map(|kind| format!("checkout.{kind}")).collect());

    let message = |message: &async_nats::Message, body: &str| {
        let content_type = message.headers.as_ref().unwrap().get("Content-Type").unwrap().as_str();
        json!({"subject": message.subject, "content_type": content_type, "body": body})
    };
    let body = |message: &async_nats::Message| String::from_utf8(message.payload.to_vec()).unwrap();
    let mut messages: Vec<_> = stored.iter().map(|stored| message(stored, &body(stored))).collect();
    messages.push(message(&stored[0], &body(&stored[0]).replace("\"quantity\"", "\"count\"")));
    std::fs::write(shop.path("messages.json"), json!(messages).to_string()).unwrap();
    std::fs::write(shop.path("asyncapi.json"), shared_events::asyncapi().to_string()).unwrap();

    let mut reader = python().await;
    let output = reader.arg("read_events.py").args(["asyncapi.json", "messages.json"].map(|name| shop.path(name)));
    let output = output.output().await.unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let mut faults: Vec<Vec<String>> = serde_json::from_slice(&output.stdout).unwrap();
    assert!(faults.pop().unwrap()[0].contains("quantity"), "the event that was spoilt is found out");
    assert_eq!((faults.len(), faults.concat()), (stored.len(), vec![]));
    shop.finish().await;
}
