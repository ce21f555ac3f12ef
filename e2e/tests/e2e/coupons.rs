//! Coupons: their limits under a rush, their terms, and what operators can do to them.

use std::collections::BTreeSet;

use e2e::{Layout, Shop, basket, id_of, in_both_layouts, until};
use futures::future::join_all;
use serde_json::{Value, json};

use crate::groceries::{CARD, FEE, PRICE, WAITING_CARD, cancel, hours_from_now, refusal, with};

in_both_layouts!(limits_hold_exactly_under_a_rush);

fn milk_with(code: &str, user: &str, payment_method: &str) -> Value {
    with(basket(user, &[("milk", 1)], payment_method), json!({"coupon_code": code}))
}

async fn open(layout: Layout) -> Shop {
    let shop = Shop::builder(layout).start().await;
    shop.stock("milk", PRICE, 1000).await;
    shop
}

async fn used(shop: &Shop, code: &str) -> Value {
    shop.get(&format!("/coupons/{code}")).await.expect(200)["used"].take()
}

async fn assert_refused(shop: &Shop, body: &Value, code: &str) {
    assert_eq!(refusal(&shop.checkout(body).await.expect(409)), ["coupon_rejected", code]);
}

async fn limits_hold_exactly_under_a_rush(layout: Layout) {
    let shop = open(layout).await;
    // The shoppers of the paid orders, after each has ordered so many times at once.
    let rush = async |code: &str, shoppers: usize, orders_each: usize| {
        let order = |n| milk_with(code, &format!("u{}", n / orders_each), CARD);
        let bodies: Vec<_> = (0..shoppers * orders_each).map(order).collect();
        let answers = join_all(bodies.iter().map(|body| shop.checkout(body))).await;
        let (paid, refused): (Vec<_>, Vec<_>) = answers.into_iter().partition(|answer| answer.status == 200);
        assert!(paid.iter().all(|answer| answer.body["discount_cents"] == PRICE / 10));
        assert!(refused.iter().all(|answer| answer.body["cancel_reason"] == "coupon_rejected"));
        paid.iter().map(|answer| answer.body["user_id"].as_str().unwrap().to_owned()).collect::<Vec<_>>()
    };

    shop.put("/coupons/TEN", json!({"percent_off": 10, "max_uses": 10, "max_uses_per_user": 1})).await.expect(200);
    let winners = rush("TEN", 50, 2).await;
    assert_eq!((winners.len(), BTreeSet::from_iter(&winners).len()), (10, 10));

    shop.put("/coupons/TWICE", json!({"percent_off": 10, "max_uses_per_user": 2})).await.expect(200);
    let winners = rush("TWICE", 20, 10).await;
    assert!((0..20).all(|n| winners.iter().filter(|user| **user == format!("u{n}")).count() == 2), "{winners:?}");

    shop.all_settled().await;
    assert_eq!([used(&shop, "TEN").await, used(&shop, "TWICE").await], [10, 40]);
    assert_eq!(shop.levels("milk").await, [1000, 0, 50, 950]);
    assert_eq!(shop.gateway.ledger().await.unwrap().len(), 50);
    shop.finish().await;
}

#[tokio::test]
async fn a_shoppers_limit_counts_a_use_that_another_replica_took_while_this_one_waited() {
    let shop = open(Layout::Separate { replicas: 2 }).await;
    shop.put("/coupons/ONCE", json!({"percent_off": 10, "max_uses_per_user": 1})).await.expect(200);
    let database = shop.database("coupon").await;
    let mut edit = database.begin().await.unwrap();
    sqlx::raw_sql("SET LOCAL idle_in_transaction_session_timeout = 0; SELECT FROM coupons FOR UPDATE")
        .execute(&mut *edit)
        .await
        .unwrap();

    let order_again_and_count_waiters = async || {
        shop.place(&milk_with("ONCE", "ani", CARD)).await;
        let waiters =
            "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'";
        sqlx::query_scalar::<_, i64>(waiters).fetch_one(&database).await.unwrap()
    };
    until("both replicas wait for the coupon", order_again_and_count_waiters, |waiters| *waiters == 2).await;
    edit.commit().await.unwrap();

    shop.all_settled().await;
    assert_eq!(shop.list("/orders?status=PAID").await.len(), 1);
    shop.finish().await;
}

#[tokio::test]
async fn codes_match_as_shoppers_type_them() {
    let shop = open(Layout::OneProcess).await;
    assert_eq!(shop.put("/coupons/Hemat%2010", json!({"percent_off": 10})).await.expect(200)["code"], "HEMAT10");
    for typed in ["HEMAT10", "hemat10", " Hemat 10\n", "hemat\u{a0}10", "\u{200b}HEMAT10"] {
        assert_eq!(shop.checkout(&milk_with(typed, "ani", CARD)).await.expect(200)["discount_cents"], PRICE / 10);
    }
    assert_refused(&shop, &milk_with("HEMAT-10", "ani", CARD), "unknown_coupon").await;
    assert_eq!(shop.checkout(&milk_with(" ", "ani", CARD)).await.expect(200)["discount_cents"], 0);
    assert_eq!(used(&shop, "%20hemat%2010%20").await, 5);
    shop.finish().await;
}

#[tokio::test]
async fn a_discount_is_whole_rupiah_capped_and_never_more_than_the_goods() {
    let shop = Shop::start().await;
    shop.stock("milk", 999_900, 10).await;
    shop.put("/hubs/main", json!({"delivery_fee_cents": FEE})).await.expect(200);
    for (coupon, discount) in [
        (json!({"percent_off": 12.5}), 124_900),
        (json!({"percent_off": 50, "max_discount_cents": 100_000}), 100_000),
        (json!({"amount_off_cents": 200_000, "min_subtotal_cents": 999_900}), 200_000),
        (json!({"amount_off_cents": 5_000_000}), 999_900),
    ] {
        shop.put("/coupons/OFF", coupon).await.expect(200);
        let body = with(milk_with("OFF", "ani", CARD), json!({"delivery": {"address": "Jl. Contoh 1"}}));
        let order = shop.checkout(&body).await.expect(200);
        assert_eq!([&order["discount_cents"], &order["total_cents"]], [discount, 999_900 - discount + FEE]);
    }

    let free = shop.checkout(&milk_with("OFF", "ani", CARD)).await.expect(200);
    assert_eq!(free["total_cents"], 0);
    assert_eq!(shop.gateway.entry(id_of(&free)).await.unwrap(), None);
    shop.finish().await;
}

#[tokio::test]
async fn a_refusal_says_which_coupon_and_why() {
    let shop = open(Layout::OneProcess).await;
    for (terms, code) in [
        (json!({"starts_at": hours_from_now(1)}), "coupon_not_started"),
        (json!({"ends_at": hours_from_now(-1)}), "coupon_expired"),
        (json!({"max_uses": 0}), "coupon_used_up"),
    ] {
        shop.put("/coupons/HEMAT", with(json!({"percent_off": 10}), terms)).await.expect(200);
        let order = shop.checkout(&milk_with("hemat", "ani", CARD)).await.expect(409);
        assert_eq!(refusal(&order), ["coupon_rejected", code]);
        assert!(order["cancel_detail"]["message"].as_str().unwrap().contains("HEMAT"), "{order}");
    }
    let current = json!({"percent_off": 10, "starts_at": hours_from_now(-1), "ends_at": hours_from_now(1)});
    shop.put("/coupons/HEMAT", current).await.expect(200);
    shop.checkout(&milk_with("hemat", "ani", CARD)).await.expect(200);
    shop.finish().await;
}

#[tokio::test]
async fn an_edit_keeps_the_counts_and_the_terms_that_orders_hold() {
    let shop = open(Layout::OneProcess).await;
    shop.put("/coupons/HEMAT", json!({"percent_off": 10})).await.expect(200);
    let first = id_of(&shop.checkout(&milk_with("HEMAT", "ani", CARD)).await.expect(200));
    let second = id_of(&shop.checkout(&milk_with("HEMAT", "ani", CARD)).await.expect(200));
    let waiting = id_of(&shop.checkout(&milk_with("HEMAT", "budi", WAITING_CARD)).await.expect(202));

    let tighter = json!({"percent_off": 50, "max_uses": 2, "max_uses_per_user": 1});
    assert_eq!(shop.put("/coupons/hemat", tighter).await.expect(200)["used"], 3);
    shop.audit().await;
    shop.gateway.pay(&waiting).await.unwrap();
    assert_eq!(shop.settled(&waiting).await["total_cents"], PRICE - PRICE / 10);
    assert_refused(&shop, &milk_with("HEMAT", "ani", CARD), "coupon_already_used").await;

    cancel(&shop, &first).await;
    shop.settled(&first).await;
    assert_refused(&shop, &milk_with("HEMAT", "citra", CARD), "coupon_used_up").await;
    cancel(&shop, &second).await;
    shop.settled(&second).await;
    assert_eq!(shop.checkout(&milk_with("HEMAT", "ani", CARD)).await.expect(200)["discount_cents"], PRICE / 2);
    assert_eq!(used(&shop, "HEMAT").await, 2);
    shop.finish().await;
}

#[tokio::test]
async fn a_cancelled_orders_use_comes_back_once_however_often_that_is_heard() {
    let shop = open(Layout::OneProcess).await;
    shop.put("/coupons/HEMAT", json!({"percent_off": 10})).await.expect(200);
    shop.checkout(&milk_with("HEMAT", "ani", CARD)).await.expect(200);
    let id = id_of(&shop.checkout(&milk_with("HEMAT", "ani", CARD)).await.expect(200));
    cancel(&shop, &id).await;
    shop.all_settled().await;

    let tap = shop.tap().await;
    for event in tap.events(&id).await.iter().rev() {
        tap.publish(event).await;
    }
    tap.drained().await;
    assert_eq!(used(&shop, "HEMAT").await, 1);
    shop.finish().await;
}

#[tokio::test]
async fn operators_page_through_coupons_and_are_told_which_field_is_wrong() {
    let shop = Shop::start().await;
    let put = async |fields| shop.put("/coupons/BAD", with(json!({"percent_off": 10}), fields)).await;
    for (fields, field) in [
        (json!({"percent_off": null}), "percent_off"),
        (json!({"percent_off": 101}), "percent_off"),
        (json!({"amount_off_cents": 100}), "amount_off_cents"),
        (json!({"percent_off": null, "amount_off_cents": 150}), "amount_off_cents"),
        (json!({"max_discount_cents": 0}), "max_discount_cents"),
        (json!({"min_subtotal_cents": -100}), "min_subtotal_cents"),
        (json!({"max_uses": -1}), "max_uses"),
        (json!({"max_uses_per_user": 0}), "max_uses_per_user"),
        (json!({"starts_at": hours_from_now(2), "ends_at": hours_from_now(1)}), "ends_at"),
        (json!({"used": 0}), "used"),
    ] {
        put(fields).await.expect_problem(422, field);
    }
    let local = put(json!({"ends_at": "2030-01-31T18:00:00"})).await.expect_problem(422, "ends_at");
    assert!(local["detail"].as_str().unwrap().contains("offset"), "{local}");
    shop.put("/coupons/%20", json!({"percent_off": 10})).await.expect_problem(422, "code");
    shop.get("/coupons/BAD").await.expect(404);

    for code in ["e", "b", "d", "a", "c"] {
        shop.put(&format!("/coupons/{code}"), json!({"percent_off": 10})).await.expect(200);
    }
    let codes: Vec<_> = shop.list("/coupons?limit=2").await.iter().map(|coupon| coupon["code"].clone()).collect();
    assert_eq!(codes, ["A", "B", "C", "D", "E"]);
    for (method, path) in [("GET", "/coupons"), ("GET", "/coupons/A"), ("PUT", "/coupons/A")] {
        shop.send(shop.as_shop(method, path)).await.expect(403);
    }
    shop.finish().await;
}
