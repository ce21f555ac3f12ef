//! The gateways' webhooks: true, late, repeated, forged, or somebody else's.

use chrono::Utc;
use e2e::{Answer, Builder, Layout, Shop, basket};
use hmac::{Hmac, KeyInit, Mac};
use sandbox_gateway::{Fault, Operation, Rule, StaleStatus, WebhookMode};
use serde_json::{Value, json};
use sha2::{Digest, Sha256, Sha512};
use uuid::Uuid;

use crate::paying::*;

const KEY: &str = Builder::GATEWAY_KEY;
const OLD_SECRET: &str = "old_secret_77c1";

/// Both gateways are set up as real ones, in the middle of a rotation.
async fn rotating_shop() -> Shop {
    let mut shop = outside_sandbox_mode(Shop::builder(Layout::OneProcess).env("KASIR_CURRENCY", "IDR")).await;
    set(&mut shop, "KASIR_STRIPE_SECRET_KEY", KEY);
    set(&mut shop, "KASIR_STRIPE_WEBHOOK_SECRET", &format!("{KEY},{OLD_SECRET}"));
    set(&mut shop, "KASIR_MIDTRANS_SERVER_KEY", &format!("{KEY},{OLD_SECRET}"));
    shop.restart("payment").await;
    shop.stock("milk", PRICE, 100).await;
    shop
}

fn succeeded(order_id: &str, intent: &str, amount: i64, currency: &str) -> String {
    let intent = json!({"object": "payment_intent", "id": intent, "created": 1, "status": "succeeded", "amount": amount,
        "amount_received": amount, "currency": currency, "metadata": {"order_id": order_id}});
    json!({"type": "payment_intent.succeeded", "data": {"object": intent}}).to_string()
}

fn signature(secret: &str, body: &str, age_seconds: i64) -> String {
    let time = Utc::now().timestamp() - age_seconds;
    let mac = Hmac::<Sha256>::new_from_slice(secret.as_bytes()).unwrap().chain_update(format!("{time}.{body}"));
    format!("t={time},v1={}", hex::encode(mac.finalize().into_bytes()))
}

pub async fn from_stripe(shop: &Shop, signature: &str, body: &str) -> Answer {
    shop.send(shop.request("POST", "/webhooks/stripe").header("stripe-signature", signature).body(body.to_owned()))
        .await
}

async fn signed_by_stripe(shop: &Shop, body: &str) -> Answer {
    from_stripe(shop, &signature(KEY, body, 0), body).await
}

async fn settlement_from_midtrans(shop: &Shop, key: &str, order_id: &str) -> Answer {
    // A pending notification's signature, which says nothing of the status.
    let signature = hex::encode(Sha512::digest(format!("{order_id}20110000.00{key}")));
    let notice = json!({"order_id": order_id, "status_code": "201", "gross_amount": "10000.00",
        "signature_key": signature, "transaction_status": "settlement", "fraud_status": "accept"});
    shop.send(shop.request("POST", "/webhooks/midtrans").json(&notice)).await
}

/// An order that the shopper has paid, which kasir can learn from nothing but a webhook that the test sends.
async fn paid_unseen(shop: &Shop) -> (String, String) {
    faults(shop, WebhookMode::None, [Rule::new(Operation::Retrieve, Fault::Refuse)]).await;
    let id = awaiting(shop, &milk(THREE_D_SECURE)).await;
    let intent = shop.gateway.pay(&id).await.unwrap().references.remove(0);
    (id, intent)
}

#[tokio::test]
async fn only_what_the_gateway_vouches_for_is_believed() {
    let mut shop = rotating_shop().await;
    a_stripe_event_needs_a_fresh_signature_by_a_known_secret(&shop).await;
    a_stripe_event_must_name_the_payment_and_its_total(&shop).await;
    a_midtrans_status_is_fetched_and_never_taken_from_the_webhook(&shop).await;
    other_peoples_events_are_acknowledged_and_ignored(&shop).await;
    the_wrong_amount_pays_for_nothing_and_goes_to_a_person(&shop).await;
    an_event_that_cannot_be_stored_is_not_acknowledged(&mut shop).await;
    shop.gateway.clear_faults().await.unwrap();
    shop.finish().await;
}

async fn a_stripe_event_needs_a_fresh_signature_by_a_known_secret(shop: &Shop) {
    let (id, intent) = paid_unseen(shop).await;
    let event = succeeded(&id, &intent, PRICE, "idr");
    for bad in [
        String::new(),
        "t=1,v1=zz".into(),
        signature("whsec_guessed", &event, 0),
        signature(KEY, &format!("{event} "), 0),
        signature(KEY, &event, 400),
        signature(KEY, &event, -400),
    ] {
        from_stripe(shop, &bad, &event).await.expect_problem(400, "Stripe-Signature");
    }
    shop.send(shop.request("POST", "/webhooks/stripe").body(event.clone()))
        .await
        .expect_problem(400, "Stripe-Signature");
    assert_eq!(payment(shop, &id).await["status"], "pending");

    // While a secret is being rolled, Stripe sends a signature for each.
    let both = format!("v1={},{}", "0".repeat(64), signature(OLD_SECRET, &event, 100));
    from_stripe(shop, &both, &event).await.expect(200);
    assert_eq!(payment(shop, &id).await["status"], "succeeded", "it is committed before it is acknowledged");
}

async fn a_stripe_event_must_name_the_payment_and_its_total(shop: &Shop) {
    let (id, intent) = paid_unseen(shop).await;
    for (intent, amount, currency) in [(&*intent, PRICE - 100, "idr"), (&intent, PRICE, "usd"), ("pi_2", PRICE, "idr")]
    {
        signed_by_stripe(shop, &succeeded(&id, intent, amount, currency)).await.expect(200);
        assert_eq!(payment(shop, &id).await["status"], "pending");
    }
    shop.gateway.clear_faults().await.unwrap();
    assert_eq!(shop.settled(&id).await["status"], "PAID");
}

async fn a_midtrans_status_is_fetched_and_never_taken_from_the_webhook(shop: &Shop) {
    faults(shop, WebhookMode::None, []).await;
    let id = awaiting(shop, &milk("qris")).await;
    settlement_from_midtrans(shop, "guessed", &id).await.expect_problem(400, "signature_key");
    shop.post("/webhooks/midtrans", json!({"order_id": id})).await.expect_problem(400, "signature_key");
    for key in [KEY, OLD_SECRET] {
        settlement_from_midtrans(shop, key, &id).await.expect(200);
    }
    cancel(shop, &id).await;
    shop.settled(&id).await;
    assert_eq!(payment(shop, &id).await["status"], "voided");
    assert_eq!(logged(shop, &id, "payment.succeeded").await, 0);
}

async fn other_peoples_events_are_acknowledged_and_ignored(shop: &Shop) {
    let before = shop.list("/payments?limit=100").await;
    for order_id in [&Uuid::now_v7().to_string(), "INV-2027-001"] {
        signed_by_stripe(shop, &succeeded(order_id, "pi_2", PRICE, "idr")).await.expect(200);
        settlement_from_midtrans(shop, KEY, order_id).await.expect(200);
    }
    for event in [json!({"type": "payout.paid", "data": {"object": {"object": "payout"}}}), Value::Null] {
        signed_by_stripe(shop, &event.to_string()).await.expect(200);
    }
    assert_eq!(shop.list("/payments?limit=100").await, before);
}

async fn the_wrong_amount_pays_for_nothing_and_goes_to_a_person(shop: &Shop) {
    faults(shop, WebhookMode::None, [Rule::new(Operation::Retrieve, Fault::Refuse)]).await;
    let id = awaiting(shop, &milk("qris")).await;
    shop.gateway.abandon(&id).await.unwrap();
    paid_behind_kasirs_back(shop, &id, 1).await;
    shop.gateway.clear_faults().await.unwrap();
    let item = parked(shop, &id, "wrong_amount").await;
    assert!(item["reason"].as_str().unwrap().contains("1 IDR"), "{item}");
    assert_eq!(payment(shop, &id).await["status"], "pending_reconciliation");
    assert_eq!(shop.get(&format!("/orders/{id}")).await.expect(200)["status"], "CONFIRMED");

    at_gateway(shop, &format!("/v2/{id}/refund"), json!({})).await;
    shop.kasir(&["parked", "resolve", &id, "--paid-by-hand", "--reason", "refunded in the dashboard"]).await.ok();
    assert_eq!(shop.settled(&id).await["cancel_detail"]["code"], "wrong_amount");
    assert_eq!(shop.gateway.webhook(&id, None).await.unwrap().http_status, 200);
    assert_eq!(payment(shop, &id).await["status"], "failed");
}

async fn an_event_that_cannot_be_stored_is_not_acknowledged(shop: &mut Shop) {
    let (id, intent) = paid_unseen(shop).await;
    let event = succeeded(&id, &intent, PRICE, "idr");
    shop.postgres.take().unwrap().stop().await;
    signed_by_stripe(shop, &event).await.expect(503);
    shop.restart_postgres().await;
    e2e::eventually("the event is taken", async || signed_by_stripe(shop, &event).await.status == 200).await;
    assert_eq!(shop.settled(&id).await["status"], "PAID");
}

#[tokio::test]
async fn webhooks_have_one_effect_however_and_whenever_they_come() {
    let shop = selling_milk(Shop::builder(Layout::OneProcess)).await;
    for mode in [WebhookMode::Repeat, WebhookMode::Reorder, WebhookMode::BeforeReply] {
        faults(&shop, mode, []).await;
        for method in [CARD].into_iter().chain(AWAITED) {
            let id = paid(&shop, &milk(method)).await;
            cancel(&shop, &id).await;
            shop.settled(&id).await;
            let said = [logged(&shop, &id, "payment.succeeded").await, logged(&shop, &id, "payment.refunded").await];
            let books = books(&shop, &id).await;
            assert_eq!((said, books.charges, books.refunds), ([1, 1], 1, 1), "{mode:?} {method}");
        }
    }
    a_webhook_pays_the_order_while_the_reply_is_still_awaited(&shop).await;
    for method in AWAITED {
        an_older_failure_does_not_undo_a_success(&shop, method).await;
    }
    for method in [THREE_D_SECURE, "qris"] {
        money_that_comes_after_the_timeout_is_refunded_once(&shop, method).await;
    }
    midtrans_settles_what_it_had_expired(&shop).await;
    assert_eq!(shop.gateway.stats().await.unwrap().webhooks_given_up, 0);
    shop.finish().await;
}

async fn a_webhook_pays_the_order_while_the_reply_is_still_awaited(shop: &Shop) {
    let no_answer = [Rule::new(Operation::Confirm, Fault::Stall), Rule::new(Operation::Retrieve, Fault::Refuse)];
    faults(shop, WebhookMode::Normal, no_answer).await;
    shop.checkout(&milk(CARD)).await.expect(200);
    shop.gateway.clear_faults().await.unwrap();
}

async fn send(shop: &Shop, id: &str, stale: Option<StaleStatus>) {
    assert_eq!(shop.gateway.webhook(id, stale).await.unwrap().http_status, 200);
}

async fn an_older_failure_does_not_undo_a_success(shop: &Shop, method: &str) {
    let id = paid(shop, &milk(method)).await;
    let log = shop.log(&id).await;
    for stale in [Some(StaleStatus::Failed), None, None, Some(StaleStatus::Pending)] {
        send(shop, &id, stale).await;
        assert_eq!(payment(shop, &id).await["status"], "succeeded");
    }
    shop.tap().await.drained().await;
    assert_eq!(shop.log(&id).await, log);
    assert_eq!(shop.list(&format!("/notifications?order_id={id}")).await.len(), 1);
}

async fn money_that_comes_after_the_timeout_is_refunded_once(shop: &Shop, method: &str) {
    let product = format!("last-{}", &method[..2]);
    shop.stock(&product, PRICE, 1).await;
    let unreachable = [Operation::Cancel, Operation::Retrieve].map(|operation| Rule::new(operation, Fault::Refuse));
    faults(shop, WebhookMode::None, unreachable).await;
    let mut slow = basket("a", &[(&product, 1)], method);
    slow["expires_in"] = json!(5);
    let a = awaiting(shop, &slow).await;
    until_logged(shop, &a, "stock.released").await;
    let b = paid(shop, &basket("b", &[(&product, 1)], CARD)).await;

    shop.gateway.pay(&a).await.unwrap();
    shop.gateway.clear_faults().await.unwrap();
    for _ in 0..3 {
        send(shop, &a, None).await;
    }
    let order = shop.settled(&a).await;
    assert_eq!(json!([order["status"], order["cancel_reason"]]), json!(["CANCELLED", "timeout"]));
    let (late, other) = (books(shop, &a).await, books(shop, &b).await);
    assert_eq!((late.refunds, late.amount_refunded), (1, units(method, PRICE)));
    assert_eq!((other.charges, other.refunds), (1, 0));
    assert_eq!(shop.levels(&product).await, [1, 0, 1, 0]);
}

async fn midtrans_settles_what_it_had_expired(shop: &Shop) {
    let id = awaiting(shop, &milk("qris")).await;
    cancel(shop, &id).await;
    shop.settled(&id).await;
    faults(shop, WebhookMode::None, [Rule::new(Operation::Retrieve, Fault::Refuse)]).await;
    paid_behind_kasirs_back(shop, &id, 10_000).await;
    shop.gateway.clear_faults().await.unwrap();
    send(shop, &id, None).await;
    payment_becomes(shop, &id, "refunded").await;
    assert_eq!(books(shop, &id).await.amount_refunded, 10_000);
}
