//! Each way to pay, and each amount, with a gateway that behaves.

use e2e::{Builder, Layout, Shop, basket, id_of};
use futures::future::join_all;
use sandbox_gateway::{Fault, Operation, Rule, WebhookMode};
use serde_json::{Value, json};

use crate::paying::*;

#[tokio::test]
async fn each_method_is_paid_abandoned_or_made_unpayable() {
    let shop = selling_milk(Shop::builder(Layout::OneProcess)).await;
    a_card_takes_two_calls(&shop).await;
    a_zero_total_needs_no_gateway(&shop).await;
    for method in AWAITED {
        the_shopper_is_told_what_to_do_and_pays(&shop, method).await;
        the_shopper_gives_up(&shop, method).await;
        a_cancelled_order_cannot_be_paid(&shop, method).await;
    }
    a_shopper_who_never_comes_back_holds_nothing(&shop).await;
    what_the_gateway_refuses_cancels_the_order_with_its_reason(&shop).await;
    shop.finish().await;
}

async fn a_card_takes_two_calls(shop: &Shop) {
    let id = paid(shop, &milk(CARD)).await;
    let calls = shop.gateway.stats().await.unwrap().calls;
    assert_eq!(calls, [(Operation::Create, 1), (Operation::Confirm, 1)].into());
    let (payment, books) = (payment(shop, &id).await, books(shop, &id).await);
    assert_eq!((books.amount_charged, books.currency.as_str()), (1_000_000, "IDR"));
    assert_eq!(
        json!([payment["status"], payment["amount_cents"], payment["gateway"], payment["reference"]]),
        json!(["succeeded", PRICE, "stripe", books.references[0]])
    );
}

async fn a_zero_total_needs_no_gateway(shop: &Shop) {
    shop.stock("sample", 0, 10).await;
    for method in [CARD, "qris"] {
        let id = id_of(&shop.checkout(&basket("ani", &[("sample", 1)], method)).await.expect(200));
        let free = payment(shop, &id).await;
        assert_eq!(json!([free["status"], free["gateway"]]), json!(["succeeded", null]));
        cancel(shop, &id).await;
        shop.settled(&id).await;
        assert_eq!(shop.gateway.entry(&id).await.unwrap(), None);
    }
}

async fn the_shopper_is_told_what_to_do_and_pays(shop: &Shop, method: &str) {
    let order = shop.checkout(&milk(method)).await.expect(202);
    let (id, action) = (id_of(&order), &order["next_action"]);
    let (kind, field) = match method {
        "qris" => ("scan", "qr_string"),
        "gopay" => ("scan", "deep_link"),
        _ => ("three_d_secure", "client_secret"),
    };
    assert_eq!(action["type"], kind);
    assert!(action[field].as_str().unwrap().contains(&books(shop, &id).await.references[0]), "{action}");
    assert_eq!(payment(shop, &id).await["status"], "pending");

    let books = shop.gateway.pay(&id).await.unwrap();
    assert_eq!((books.charges, books.amount_charged), (1, if kind == "scan" { 10_000 } else { 1_000_000 }));
    let order = shop.settled(&id).await;
    assert_eq!(json!([order["status"], order["next_action"]]), json!(["PAID", null]));
}

async fn the_shopper_gives_up(shop: &Shop, method: &str) {
    let id = awaiting(shop, &milk(method)).await;
    shop.gateway.abandon(&id).await.unwrap();
    assert_eq!(shop.settled(&id).await["cancel_reason"], "payment_failed");
    assert_eq!(payment(shop, &id).await["status"], "failed");
    assert!(!books(shop, &id).await.payable);
}

async fn a_cancelled_order_cannot_be_paid(shop: &Shop, method: &str) {
    let id = awaiting(shop, &milk(method)).await;
    cancel(shop, &id).await;
    shop.settled(&id).await;
    assert_eq!(payment(shop, &id).await["status"], "voided");
    assert_eq!(shop.gateway.pay(&id).await.unwrap_err().status(), Some(409));
}

async fn a_shopper_who_never_comes_back_holds_nothing(shop: &Shop) {
    shop.stock("eggs", PRICE, 3).await;
    shop.put("/coupons/HEMAT10", json!({"percent_off": 10})).await.expect(200);
    let slot = json!({"starts_at": "2099-01-01T10:00:00Z", "ends_at": "2099-01-01T12:00:00Z", "capacity": 3});
    shop.put("/slots/sat", slot).await.expect(200);
    let time_out = async |method| {
        let mut body = basket("ani", &[("eggs", 1)], method);
        body["coupon_code"] = json!("HEMAT10");
        body["delivery"] = json!({"address": "Jl. Contoh 1", "slot_id": "sat"});
        body["expires_in"] = json!(6);
        let id = shop.place(&body).await;
        assert_eq!(shop.settled(&id).await["cancel_reason"], "timeout");
        assert_eq!(logged(shop, &id, "payment.pending").await, 1);
        let books = books(shop, &id).await;
        assert_eq!((books.charges, books.payable), (0, false));
    };
    join_all(AWAITED.map(time_out)).await;
    assert_eq!(shop.levels("eggs").await, [3, 0, 0, 3]);
    assert_eq!(shop.get("/coupons/HEMAT10").await.expect(200)["used"], 0);
    assert_eq!(shop.get("/slots/sat").await.expect(200)["booked"], 0);
}

/// Checks out, and returns the `cancel_detail` of the failed payment.
async fn refused(shop: &Shop, body: &Value) -> Value {
    let order = shop.checkout(body).await.expect(409);
    assert_eq!(order["cancel_reason"], "payment_failed");
    shop.settled(&id_of(&order)).await;
    assert!(shop.gateway.entry(id_of(&order)).await.unwrap().is_none_or(|books| books.charges == 0 && !books.payable));
    order["cancel_detail"].clone()
}

async fn what_the_gateway_refuses_cancels_the_order_with_its_reason(shop: &Shop) {
    assert_eq!(refused(shop, &milk("pm_unknown")).await["code"], "resource_missing");

    let over_the_qris_limit = refused(shop, &basket("ani", &[("milk", 1001)], "qris")).await;
    assert!(over_the_qris_limit["message"].as_str().unwrap().contains("gross_amount"), "{over_the_qris_limit}");

    faults(shop, WebhookMode::Normal, [Rule::new(Operation::Confirm, Fault::Decline)]).await;
    assert_eq!(refused(shop, &milk(CARD)).await["code"], "card_declined");
    assert_eq!(refused(shop, &milk("gopay")).await["code"], "denied");
}

#[tokio::test]
async fn dollars_reach_stripe_in_cents_and_never_reach_midtrans() {
    let shop = Shop::builder(Layout::OneProcess).env("KASIR_CURRENCY", "USD").start().await;
    shop.stock("milk", 1999, 10).await;
    let books = books(&shop, &paid(&shop, &milk(CARD)).await).await;
    assert_eq!((books.amount_charged, books.currency.as_str()), (1999, "USD"));

    let detail = refused(&shop, &milk("qris")).await;
    assert_eq!(
        json!([detail["code"], detail["message"]]),
        json!(["amount_not_chargeable", "midtrans cannot charge USD"])
    );
    shop.stock("sweet", 49, 10).await;
    assert_eq!(refused(&shop, &basket("ani", &[("sweet", 1)], CARD)).await["code"], "amount_too_small");
    shop.finish().await;
}

#[tokio::test]
async fn a_shop_with_only_stripe_charges_whole_yen_and_turns_qris_away() {
    let mut shop = outside_sandbox_mode(Shop::builder(Layout::OneProcess).env("KASIR_CURRENCY", "JPY")).await;
    set(&mut shop, "KASIR_STRIPE_SECRET_KEY", Builder::GATEWAY_KEY);
    shop.restart("payment").await;
    shop.stock("milk", 80, 10).await;
    let books = books(&shop, &paid(&shop, &milk(CARD)).await).await;
    assert_eq!((books.amount_charged, books.currency.as_str()), (80, "JPY"));

    assert_eq!(refused(&shop, &milk("qris")).await["code"], "method_unavailable");
    shop.post("/webhooks/midtrans", json!({})).await.expect(404);
    shop.get("/sandbox/ledger").await.expect(404);
    shop.finish().await;
}

#[tokio::test]
async fn the_embedded_sandbox_keeps_its_books_when_kasir_is_killed() {
    let builder = Shop::builder(Layout::OneProcess).env("KASIR_SANDBOX_URL", "").env("KASIR_SANDBOX_KEY", "");
    let mut shop = selling_milk(builder).await;
    shop.gateway = sandbox_gateway::Control::new(shop.url(""), e2e::ADMIN_KEY);
    let (card, code) = (paid(&shop, &milk(CARD)).await, awaiting(&shop, &milk("qris")).await);
    let before = shop.gateway.ledger().await.unwrap();
    shop.send(shop.as_shop("GET", "/sandbox/ledger")).await.expect(403);

    shop.kill("payment").await;
    shop.restart("payment").await;
    assert_eq!((before.len(), shop.gateway.ledger().await.unwrap()), (2, before));
    shop.gateway.pay(&code).await.unwrap();
    cancel(&shop, &card).await;
    assert_eq!(shop.settled(&code).await["status"], "PAID");
    payment_becomes(&shop, &card, "refunded").await;
    shop.finish().await;
}
