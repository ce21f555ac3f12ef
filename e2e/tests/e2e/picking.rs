//! Picking a paid order: what leaves the shelf, and what is refunded.

use e2e::{Answer, Layout, Shop, basket, id_of, in_both_layouts};
use futures::future::join_all;
use serde_json::{Value, json};

use crate::groceries::{CARD, FEE, PRICE, WAITING_CARD, cancel, with};

in_both_layouts!(an_order_is_picked_or_cancelled_but_never_both);

async fn pick(shop: &Shop, id: &str, found: Option<&[(&str, u32)]>) -> Answer {
    let body = found.map_or(json!({}), |lines| json!({"items": basket("", lines, "")["items"]}));
    shop.send(shop.as_shop("POST", &format!("/orders/{id}/fulfil")).json(&body)).await
}

async fn paid(shop: &Shop, body: &Value) -> String {
    id_of(&shop.checkout(body).await.expect(200))
}

/// How many refunds the gateway has made for the order once it is settled, and their sum.
async fn refunds(shop: &Shop, id: &str) -> (u32, i64) {
    shop.settled(id).await;
    let money = shop.gateway.entry(id).await.unwrap().unwrap();
    (money.refunds, money.amount_refunded as i64)
}

#[tokio::test]
async fn a_picked_order_leaves_the_shelf_once_and_can_no_longer_be_cancelled() {
    let shop = Shop::start().await;
    shop.stock("milk", PRICE, 10).await;
    let id = paid(&shop, &basket("ani", &[("milk", 3)], CARD)).await;
    shop.settled(&id).await;
    assert_eq!(shop.levels("milk").await, [10, 0, 3, 7]);

    let answers = join_all((0..5).map(|_| pick(&shop, &id, None))).await;
    let mut statuses: Vec<_> = answers.iter().map(|answer| answer.status).collect();
    statuses.sort_unstable();
    assert_eq!(statuses, [200, 409, 409, 409, 409]);
    pick(&shop, &id, Some(&[])).await.expect(409);
    shop.post(&format!("/orders/{id}/cancel"), json!({})).await.expect(409);

    assert_eq!(refunds(&shop, &id).await, (0, 0));
    assert_eq!(shop.settled(&id).await["items"][0]["picked"], 3);
    assert_eq!(shop.levels("milk").await, [7, 0, 0, 7]);
    shop.finish().await;
}

#[tokio::test]
async fn what_is_missing_is_refunded_at_its_discounted_price_and_written_off() {
    let shop = Shop::start().await;
    for product in ["milk", "eggs", "rice"] {
        shop.stock(product, PRICE, 10).await;
    }
    shop.put("/coupons/HEMAT", json!({"percent_off": 10})).await.expect(200);
    shop.put("/hubs/main", json!({"delivery_fee_cents": FEE})).await.expect(200);
    let extras = json!({"coupon_code": "HEMAT", "delivery": {"address": "Jl. Contoh 1"}});
    let id = paid(&shop, &with(basket("ani", &[("milk", 3), ("eggs", 1), ("rice", 1)], CARD), extras)).await;

    let order = pick(&shop, &id, Some(&[("rice", 1), ("milk", 2)])).await.expect(200);
    let owed = 2 * (PRICE - PRICE / 10);
    assert_eq!(order["missing_cents"], owed);
    assert_eq!(refunds(&shop, &id).await, (1, owed));
    assert_eq!([shop.levels("milk").await, shop.levels("eggs").await], [[7, 0, 0, 7], [9, 0, 0, 9]]);
    shop.finish().await;
}

#[tokio::test]
async fn three_lines_of_1000_with_100_off_that_are_all_missing_refund_exactly_2900() {
    let shop = Shop::builder(Layout::OneProcess).env("KASIR_CURRENCY", "USD").start().await;
    let lines = [("a", 1), ("b", 1), ("c", 1)];
    for (product, _) in lines {
        shop.stock(product, 1000, 10).await;
    }
    shop.put("/coupons/OFF", json!({"amount_off_cents": 100})).await.expect(200);
    let body = with(basket("ani", &lines, CARD), json!({"coupon_code": "OFF"}));

    let id = paid(&shop, &body).await;
    pick(&shop, &id, Some(&[])).await.expect(200);
    assert_eq!(refunds(&shop, &id).await, (1, 2900));

    let mut one_at_a_time = Vec::new();
    for missing in lines {
        let (id, found) = (paid(&shop, &body).await, lines.map(|line| (line.0, u32::from(line != missing))));
        pick(&shop, &id, Some(&found)).await.expect(200);
        one_at_a_time.push(refunds(&shop, &id).await.1);
    }
    assert_eq!(one_at_a_time, [966, 967, 967]);
    shop.finish().await;
}

#[tokio::test]
async fn a_part_that_qris_cannot_refund_goes_to_a_person() {
    let shop = Shop::start().await;
    shop.stock("milk", PRICE, 10).await;
    let pay_and_pick = async |method: &str, found: u32| {
        let id = id_of(&shop.checkout(&basket("ani", &[("milk", 2)], method)).await.expect(202));
        shop.gateway.pay(&id).await.unwrap();
        shop.settled(&id).await;
        pick(&shop, &id, Some(&[("milk", found)])).await.expect(200);
        id
    };
    // Midtrans counts in whole rupiah.
    assert_eq!(refunds(&shop, &pay_and_pick("gopay", 1).await).await, (1, PRICE / 100));
    assert_eq!(refunds(&shop, &pay_and_pick("qris", 0).await).await, (1, 2 * PRICE / 100));

    let id = pay_and_pick("qris", 1).await;
    let saga = shop.until(&format!("/orders/{id}/saga"), |saga| saga["needs_human"].is_string()).await;
    let reason = saga["needs_human"].as_str().unwrap();
    assert!(reason.contains("IDR 20000") && reason.contains("QRIS"), "{reason}");
    assert_eq!(saga["settled"], false);
    assert_eq!(shop.parked().await[0]["order_id"], id);
    shop.until("/stock/milk", |stock| stock["on_hand"] == 4).await;

    shop.kasir(&["parked", "resolve", &id, "--paid-by-hand", "--reason", "bank transfer 881"]).await.ok();
    assert_eq!(refunds(&shop, &id).await, (0, 0));
    let payment = shop.get(&format!("/payments/{id}")).await.expect(200);
    assert_eq!([&payment["refunded_cents"], &payment["refunds"][0]["status"]], [&json!(PRICE), &json!("paid_by_hand")]);
    shop.finish().await;
}

#[tokio::test]
async fn only_a_paid_order_can_be_picked_and_only_for_what_it_has() {
    let shop = Shop::start().await;
    shop.stock("milk", PRICE, 10).await;
    let unpaid = id_of(&shop.checkout(&basket("ani", &[("milk", 2)], WAITING_CARD)).await.expect(202));
    pick(&shop, &unpaid, None).await.expect(409);
    cancel(&shop, &unpaid).await;
    pick(&shop, &unpaid, None).await.expect(409);
    pick(&shop, &uuid::Uuid::now_v7().to_string(), None).await.expect(404);

    let id = paid(&shop, &basket("ani", &[("milk", 2)], CARD)).await;
    pick(&shop, &id, Some(&[("milk", 3)])).await.expect_problem(422, "items[0].quantity");
    pick(&shop, &id, Some(&[("milk", 2), ("milk", 1)])).await.expect_problem(422, "items[1].quantity");
    pick(&shop, &id, Some(&[("milk", 2), ("eggs", 1)])).await.expect_problem(422, "items[1].product_id");
    pick(&shop, &id, Some(&[("milk", 1), ("milk", 1)])).await.expect(200);
    assert_eq!(refunds(&shop, &id).await, (0, 0));
    shop.finish().await;
}

async fn an_order_is_picked_or_cancelled_but_never_both(layout: Layout) {
    let shop = Shop::builder(layout).start().await;
    shop.stock("milk", PRICE, 100).await;
    let body = basket("ani", &[("milk", 2)], CARD);
    let race = async |pick_first: bool| {
        let id = paid(&shop, &body).await;
        let path = format!("/orders/{id}/cancel");
        let (picking, cancelling) = (pick(&shop, &id, Some(&[("milk", 1)])), shop.post(&path, json!({})));
        let (picked, cancelled) = match pick_first {
            true => tokio::join!(picking, cancelling),
            false => {
                let (cancelled, picked) = tokio::join!(cancelling, picking);
                (picked, cancelled)
            }
        };
        let outcome = (picked.status, cancelled.status, refunds(&shop, &id).await);
        assert!([(200, 409, (1, PRICE)), (409, 200, (1, 2 * PRICE))].contains(&outcome), "{outcome:?}");
        i64::from(picked.status == 200)
    };
    let picked: i64 = join_all((0..20).map(|n| race(n % 2 == 0))).await.into_iter().sum();
    assert_eq!(shop.levels("milk").await, [100 - 2 * picked, 0, 0, 100 - 2 * picked]);
    shop.finish().await;
}
