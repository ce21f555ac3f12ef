//! Each path of the saga, from the checkout to the last answer.

use std::collections::BTreeSet;

use e2e::{Layout, Shop, basket, id_of, in_both_layouts};
use futures::future::join_all;
use sandbox_gateway::WebhookMode;
use serde_json::{Value, json};

use crate::paying::faults;

in_both_layouts!(
    every_path_ends_with_the_books_in_order,
    a_thousand_shoppers_buy_exactly_the_hundred_units,
    one_key_is_one_order_however_often_it_is_sent,
    opposite_baskets_never_deadlock,
    a_cancel_that_races_the_sweeper_returns_the_stock_once,
);

const PRICE: i64 = 1_850_000;

async fn every_path_ends_with_the_books_in_order(layout: Layout) {
    let shop = Shop::builder(layout).start().await;
    shop.stock("milk", PRICE, 10).await;
    shop.stock("eggs", 2_700_000, 1).await;
    a_good_card_pays(&shop).await;
    a_declined_card_gives_the_stock_back(&shop).await;
    a_short_line_holds_nothing(&shop).await;
    an_abandoned_payment_times_out(&shop).await;
    the_shop_cancels_until_payment_and_an_operator_after(&shop).await;
    assert_eq!(shop.levels("milk").await, [10, 0, 2, 8]);
    shop.finish().await;
}

async fn a_good_card_pays(shop: &Shop) {
    let mut body = basket("ani", &[("milk", 1), ("milk", 1)], "pm_card_visa");
    body["metadata"] = json!({"cart": "c_91", "tags": ["gift", 2]});
    let order = shop.checkout(&body).await.expect(200);
    let id = id_of(&order);
    assert_eq!(
        (&order["status"], &order["total_cents"], &order["currency"]),
        (&json!("PAID"), &json!(2 * PRICE), &json!("IDR"))
    );
    assert_eq!(
        order["items"],
        json!([{"product_id": "milk", "quantity": 2, "name": "Product milk", "price_cents": PRICE}])
    );
    assert_eq!(order["metadata"], body["metadata"]);

    assert_eq!(shop.settled(&id).await, order);
    let log = shop.log(&id).await;
    assert_eq!(log[..5], ["order.created", "stock.reserved", "order.confirmed", "payment.succeeded", "order.paid"]);
    assert_eq!(
        BTreeSet::from_iter(log[5..].iter().map(String::as_str)),
        ["notification.queued", "stock.committed"].into()
    );
    let charge = shop.gateway.entry(&id).await.unwrap().unwrap();
    assert_eq!((charge.charges, charge.amount_charged), (1, 2 * PRICE as u64));
    assert_eq!(kinds_told(shop, &id).await, ["order.paid"]);
}

async fn a_declined_card_gives_the_stock_back(shop: &Shop) {
    let order = shop
        .checkout(&basket("budi", &[("milk", 3)], "pm_card_visa_chargeDeclinedInsufficientFunds"))
        .await
        .expect(409);
    let id = id_of(&order);
    assert_eq!(
        (&order["cancel_reason"], &order["cancel_detail"]["decline_code"]),
        (&json!("payment_failed"), &json!("insufficient_funds"))
    );
    shop.settled(&id).await;
    let charge = shop.gateway.entry(&id).await.unwrap().unwrap();
    assert_eq!((charge.charges, charge.payable), (0, false));
    assert_eq!(shop.get(&format!("/payments/{id}")).await.expect(200)["status"], "failed");
    assert_eq!(kinds_told(shop, &id).await, ["order.cancelled"]);

    let saga = shop.get(&format!("/orders/{id}/saga")).await.expect(200);
    let status = |step: &str| {
        saga["steps"].as_array().unwrap().iter().find(|found| found["step"] == step).unwrap()["status"].clone()
    };
    assert_eq!([status("RESERVE_STOCK"), status("CREATE_PAYMENT")], ["COMPENSATED", "FAILED"]);
}

async fn a_short_line_holds_nothing(shop: &Shop) {
    let short = shop.checkout(&basket("citra", &[("milk", 1), ("eggs", 3)], "pm_card_visa")).await.expect(409);
    assert_eq!(short["cancel_reason"], "out_of_stock");
    let line = &short["cancel_detail"]["lines"][0];
    assert_eq!([&line["product_id"], &line["available"], &line["short_by"]], [&json!("eggs"), &json!(1), &json!(2)]);

    let unknown = shop.checkout(&basket("citra", &[("caviar", 1)], "pm_card_visa")).await.expect(409);
    assert_eq!(unknown["cancel_reason"], "unknown_product");

    let mut stale = basket("citra", &[("milk", 1)], "pm_card_visa");
    stale["items"][0]["price_cents"] = json!(PRICE - 100);
    let stale = shop.checkout(&stale).await.expect(409);
    assert_eq!(
        (&stale["cancel_reason"], &stale["cancel_detail"]["lines"][0]["price_cents"]),
        (&json!("price_changed"), &json!(PRICE))
    );

    for order in [short, unknown, stale] {
        shop.settled(&id_of(&order)).await;
        assert_eq!(shop.gateway.entry(id_of(&order)).await.unwrap(), None);
    }
}

async fn an_abandoned_payment_times_out(shop: &Shop) {
    let mut body = basket("dewi", &[("milk", 4)], "pm_card_threeDSecure2Required");
    body["expires_in"] = json!(2);
    let id = shop.place(&body).await;
    assert_eq!(shop.settled(&id).await["cancel_reason"], "timeout");
    assert!(shop.gateway.entry(&id).await.unwrap().is_none_or(|charge| charge.charges == 0 && !charge.payable));
}

async fn the_shop_cancels_until_payment_and_an_operator_after(shop: &Shop) {
    let cancel_as_shop = async |id: &str| shop.send(shop.as_shop("POST", &format!("/orders/{id}/cancel"))).await;

    let waiting = shop.checkout(&basket("eko", &[("milk", 1)], "pm_card_threeDSecure2Required")).await;
    let id = id_of(&waiting.body);
    assert_eq!(waiting.headers["location"], format!("/orders/{id}"));
    assert_eq!(waiting.expect(202)["next_action"]["type"], "three_d_secure");
    assert_eq!(cancel_as_shop(&id).await.expect(200)["cancel_reason"], "requested");
    assert_eq!(shop.settled(&id).await["next_action"], Value::Null);
    assert_eq!(shop.get(&format!("/payments/{id}")).await.expect(200)["status"], "voided");

    let id = id_of(&shop.checkout(&basket("eko", &[("milk", 1)], "pm_card_visa")).await.expect(200));
    shop.settled(&id).await;
    cancel_as_shop(&id).await.expect(409);
    shop.post(&format!("/orders/{id}/cancel"), json!({"reason": "fraud"})).await.expect(200);
    assert_eq!(shop.settled(&id).await["cancel_detail"]["message"], "fraud");
    let charge = shop.gateway.entry(&id).await.unwrap().unwrap();
    assert_eq!((charge.refunds, charge.amount_refunded), (1, PRICE as u64));
    assert_eq!(shop.get(&format!("/payments/{id}")).await.expect(200)["status"], "refunded");
    assert_eq!(kinds_told(shop, &id).await, ["order.paid", "order.cancelled"]);
}

async fn kinds_told(shop: &Shop, id: &str) -> Vec<Value> {
    shop.list(&format!("/notifications?order_id={id}")).await.iter().map(|told| told["kind"].clone()).collect()
}

async fn a_thousand_shoppers_buy_exactly_the_hundred_units(layout: Layout) {
    let shop = Shop::builder(layout).start().await;
    shop.stock("mango", PRICE, 100).await;
    let baskets: Vec<_> = (0..1000).map(|n| basket(&format!("u{n}"), &[("mango", 1)], "pm_card_visa")).collect();
    let answers = join_all(baskets.iter().map(|body| shop.checkout(body))).await;

    assert_eq!(answers.iter().filter(|answer| answer.status == 200).count(), 100);
    assert_eq!(answers.iter().filter(|answer| answer.body["cancel_reason"] == "out_of_stock").count(), 900);
    shop.all_settled().await;
    assert_eq!(shop.levels("mango").await, [100, 0, 100, 0]);
    let ledger = shop.gateway.ledger().await.unwrap();
    assert_eq!((ledger.len(), ledger.iter().map(|entry| entry.charges).sum()), (100, 100));
    shop.finish().await;
}

async fn one_key_is_one_order_however_often_it_is_sent(layout: Layout) {
    let shop = Shop::builder(layout).start().await;
    shop.stock("milk", PRICE, 50).await;
    let body = basket("ani", &[("milk", 1)], "pm_card_visa");
    let send = async |key: &str, body: &Value| shop.send(shop.checkout_request(key, body, 60)).await;

    let answers = join_all((0..20).map(|_| send("cart-1", &body))).await;
    let ids: BTreeSet<_> = answers.into_iter().map(|answer| id_of(&answer.expect(200))).collect();
    assert_eq!(ids.len(), 1);
    let order = shop.settled(ids.first().unwrap()).await;

    let respelt = r#"{ "payment_method": "pm_card_visa", "hub_id": "main", "items": [{"quantity": 1, "product_id": "milk"}], "user_id": "ani" }"#;
    let later = shop.as_shop("POST", "/checkout").header("idempotency-key", "\"cart-1\"").body(respelt);
    assert_eq!(shop.send(later).await.expect(200), order);
    send("cart-1", &basket("ani", &[("milk", 2)], "pm_card_visa")).await.expect_problem(422, "Idempotency-Key");

    assert_eq!(shop.levels("milk").await, [50, 0, 1, 49]);
    assert_eq!(shop.gateway.ledger().await.unwrap().iter().map(|entry| entry.charges).collect::<Vec<_>>(), [1]);
    shop.finish().await;
}

async fn opposite_baskets_never_deadlock(layout: Layout) {
    let shop = Shop::builder(layout).start().await;
    shop.stock("a", PRICE, 1000).await;
    shop.stock("B", PRICE, 1000).await;
    let baskets = [[("a", 1), ("B", 1)], [("B", 1), ("a", 1)]].map(|lines| basket("u", &lines, "pm_card_visa"));
    let shopper = async |n: usize| {
        for _ in 0..10 {
            shop.checkout(&baskets[n % 2]).await.expect(200);
        }
    };
    join_all((0..30).map(shopper)).await;
    shop.all_settled().await;
    assert_eq!([shop.levels("a").await, shop.levels("B").await], [[1000, 0, 300, 700]; 2]);
    let postgres_log = std::fs::read_to_string(shop.path("postgres/server.log")).unwrap();
    assert!(!postgres_log.contains("deadlock"), "{postgres_log}");
    shop.finish().await;
}

async fn a_cancel_that_races_the_sweeper_returns_the_stock_once(layout: Layout) {
    let shop = Shop::builder(layout).env("KASIR_ORDER_TIMEOUT", "2s").start().await;
    shop.stock("milk", PRICE, 100).await;
    let body = basket("ani", &[("milk", 2)], "qris");
    let ids = join_all((0..40).map(|_| shop.place(&body))).await;

    // The sweeper has just reached the first.
    shop.until(&format!("/orders/{}", ids[0]), |order| order["status"] == "CANCELLED").await;
    let cancel = async |id: &String| shop.post(&format!("/orders/{id}/cancel"), json!({})).await.expect(200);
    join_all(ids.iter().chain(&ids).map(cancel)).await;
    shop.all_settled().await;
    assert_eq!(shop.levels("milk").await, [100, 0, 0, 100]);
    for id in &ids {
        assert_eq!(shop.log(id).await.iter().filter(|kind| *kind == "order.cancelled").count(), 1);
    }
    shop.finish().await;
}

#[tokio::test]
async fn events_are_cloudevents_that_name_their_cause_and_share_the_callers_trace() {
    let shop = Shop::start().await;
    // A webhook can overtake the gateway's reply, and then no event is the payment's cause.
    faults(&shop, WebhookMode::None, []).await;
    shop.stock("milk", PRICE, 1).await;
    let request = shop.checkout_request("k", &basket("ani", &[("milk", 1)], "pm_card_visa"), 60);
    let trace_id = "0af7651916cd43dd8448eb211c80319c";
    let id = id_of(
        &shop.send(request.header("traceparent", format!("00-{trace_id}-b7ad6b7169203331-01"))).await.expect(200),
    );
    let order = shop.settled(&id).await;

    let messages = shop.tap().await.messages(&format!("checkout.*.*.{id}")).await;
    let mut seen = Vec::new();
    for message in &messages {
        let event: Value = serde_json::from_slice(&message.payload).unwrap();
        assert_eq!(message.subject.as_str(), format!("checkout.{}.{id}", event["type"].as_str().unwrap()));
        assert_eq!(
            message.headers.as_ref().unwrap().get("Content-Type").unwrap().as_str(),
            "application/cloudevents+json"
        );
        assert_eq!((&event["specversion"], &event["subject"]), (&json!("1.0"), &json!(id)));
        assert!(event["traceparent"].as_str().unwrap().contains(trace_id), "{event}");
        if seen.iter().any(|earlier: &Value| earlier["id"] == event["id"]) {
            continue;
        }
        assert_eq!(event["version"], 1 + seen.iter().filter(|earlier| earlier["source"] == event["source"]).count());
        assert!(seen.is_empty() || seen.iter().any(|earlier| earlier["id"] == event["causationid"]), "{event}");
        seen.push(event);
    }
    assert_eq!(seen.len(), 7);
    assert_eq!(seen.iter().find(|event| event["type"] == "order.paid").unwrap()["data"], order);
    shop.finish().await;
}
