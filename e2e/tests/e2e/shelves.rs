//! What a hub offers: its prices, its limits, and counts of its shelves.

use e2e::{Layout, Shop, basket, id_of, in_both_layouts};
use futures::future::join_all;
use serde_json::{Value, json};

use crate::groceries::{CARD, PRICE, WAITING_CARD, cancel, refusal, with};

in_both_layouts!(counting_the_shelf_during_a_rush_never_oversells);

fn milk(quantity: u32, payment_method: &str) -> Value {
    basket("ani", &[("milk", quantity)], payment_method)
}

async fn counting_the_shelf_during_a_rush_never_oversells(layout: Layout) {
    let shop = Shop::builder(layout).start().await;
    shop.stock("milk", PRICE, 30).await;
    let body = milk(1, CARD);
    // Nothing is picked, so every true count finds all thirty.
    let count_and_buy = async || {
        let mut bought = 0;
        for _ in 0..5 {
            let (count, order) = tokio::join!(shop.put("/stock/milk", json!({"on_hand": 30})), shop.checkout(&body));
            assert!(count.expect(200)["available"].as_i64().unwrap() >= 0);
            bought += u32::from(order.status == 200);
        }
        bought
    };
    assert_eq!(join_all((0..12).map(|_| count_and_buy())).await.into_iter().sum::<u32>(), 30);
    shop.all_settled().await;
    assert_eq!(shop.levels("milk").await, [30, 0, 30, 0]);
    shop.finish().await;
}

#[tokio::test]
async fn a_count_below_what_is_held_keeps_the_holds_and_stops_sales() {
    let shop = Shop::start().await;
    shop.stock("milk", PRICE, 10).await;
    let paid = id_of(&shop.settled(&shop.place(&milk(3, CARD)).await).await);
    let waiting = id_of(&shop.checkout(&milk(2, WAITING_CARD)).await.expect(202));

    shop.put("/stock/milk", json!({"on_hand": 4})).await.expect(200);
    assert_eq!(shop.levels("milk").await, [4, 2, 3, -1]);
    assert_eq!(shop.checkout(&milk(1, CARD)).await.expect(409)["cancel_reason"], "out_of_stock");
    shop.audit().await;

    shop.post(&format!("/orders/{paid}/fulfil"), json!({})).await.expect(200);
    cancel(&shop, &waiting).await;
    shop.all_settled().await;
    assert_eq!(shop.levels("milk").await, [1, 0, 0, 1]);
    shop.finish().await;
}

#[tokio::test]
async fn counts_and_adjustments_are_read_back_with_their_reasons() {
    let shop = Shop::start().await;
    shop.stock("milk", PRICE, 10).await;
    let adjust = async |key: &str, delta: i64| {
        shop.post_with_key("/stock/milk/adjustments", key, json!({"delta": delta, "reason": "spilt"})).await
    };
    for answer in join_all((0..5).map(|_| adjust("k1", -2))).await {
        assert_eq!(answer.expect(200)["on_hand"], 8);
    }
    adjust("k1", -3).await.expect_problem(422, "Idempotency-Key");
    adjust("k2", -9).await.expect_problem(422, "delta");
    shop.put("/stock/milk", json!({"on_hand": 7, "reason": "weekly count"})).await.expect(200);
    shop.put("/stock/milk?hub_id=south", json!({"on_hand": 99})).await.expect(200);

    let history = shop.list("/stock/milk/adjustments?limit=2").await;
    let brief = |change: &Value| json!([change["kind"], change["delta"], change["on_hand"], change["reason"]]);
    assert_eq!(
        Value::from_iter(history.iter().map(brief)),
        json!([["count", -1, 7, "weekly count"], ["adjustment", -2, 8, "spilt"], ["count", 10, 10, null]])
    );
    shop.finish().await;
}

#[tokio::test]
async fn each_hub_sells_its_own_stock_at_its_own_price() {
    let shop = Shop::start().await;
    shop.stock("milk", PRICE, 10).await;
    let count_south = async |body| shop.put("/stock/milk?hub_id=south", body).await.expect(200);
    let buy = async |hub: &str| shop.checkout(&with(milk(1, CARD), json!({"hub_id": hub}))).await;

    count_south(json!({"on_hand": 1, "price_cents": 2 * PRICE})).await;
    assert_eq!(buy("south").await.expect(200)["total_cents"], 2 * PRICE);
    assert_eq!(buy("main").await.expect(200)["total_cents"], PRICE);
    for hub in ["south", "north"] {
        assert_eq!(buy(hub).await.expect(409)["cancel_reason"], "out_of_stock");
    }
    assert_eq!(count_south(json!({"on_hand": 5})).await["price_cents"], 2 * PRICE);
    count_south(json!({"on_hand": 5, "price_cents": null})).await;
    assert_eq!(buy("south").await.expect(200)["total_cents"], PRICE);
    shop.finish().await;
}

#[tokio::test]
async fn a_limit_or_a_delisting_stops_new_orders_and_spares_those_in_flight() {
    let shop = Shop::start().await;
    shop.stock("milk", PRICE, 10).await;
    let waiting = id_of(&shop.checkout(&milk(3, WAITING_CARD)).await.expect(202));
    let relist = async |fields| {
        shop.put("/products/milk", with(json!({"name": "Milk", "price_cents": 2 * PRICE}), fields)).await.expect(200)
    };

    relist(json!({"max_per_order": 2})).await;
    shop.checkout(&milk(2, CARD)).await.expect(200);
    let split = shop.checkout(&basket("ani", &[("milk", 2), ("milk", 1)], CARD)).await.expect(409);
    assert_eq!(refusal(&split), ["out_of_stock", "over_limit"]);
    assert_eq!(split["cancel_detail"]["lines"][0]["available"], 2);

    relist(json!({"active": false})).await;
    assert_eq!(refusal(&shop.checkout(&milk(1, CARD)).await.expect(409)), ["unknown_product", "delisted"]);
    shop.gateway.pay(&waiting).await.unwrap();
    assert_eq!(shop.settled(&waiting).await["total_cents"], 3 * PRICE);
    shop.post(&format!("/orders/{waiting}/fulfil"), json!({})).await.expect(200);
    shop.all_settled().await;
    assert_eq!(shop.levels("milk").await, [7, 0, 2, 5]);
    shop.finish().await;
}

#[tokio::test]
async fn products_and_stock_are_paged_and_bad_input_names_its_field() {
    let shop = Shop::start().await;
    for id in ["d", "b", "a", "c"] {
        shop.stock(id, PRICE, 1).await;
    }
    let product = json!({"name": "E", "price_cents": PRICE, "active": false});
    shop.put("/products/e", product.clone()).await.expect(200);
    shop.put("/stock/e?hub_id=south", json!({"on_hand": 1})).await.expect(200);
    let ids = async |path: &str| -> String {
        shop.list(path).await.iter().map(|item| item["product_id"].as_str().unwrap()).collect()
    };
    assert_eq!(ids("/products?limit=2").await, "abcde");
    assert_eq!(ids("/products?limit=2&active=true").await, "abcd");
    assert_eq!(ids("/stock?limit=3").await, "abcd");
    assert_eq!(ids("/stock?hub_id=south").await, "e");

    for (field, value) in [("name", json!(" ")), ("price_cents", json!(150)), ("max_per_order", json!(0))] {
        shop.put("/products/e", with(product.clone(), json!({field: value}))).await.expect_problem(422, field);
    }
    for (field, value) in [("on_hand", json!(-1)), ("on_hand", json!(1.5)), ("price_cents", json!("100"))] {
        shop.put("/stock/a", with(json!({"on_hand": 1}), json!({field: value}))).await.expect_problem(422, field);
    }
    shop.put("/stock/nothing", json!({"on_hand": 1})).await.expect(404);
    shop.get("/products?limit=0").await.expect_problem(400, "limit");
    shop.get("/stock?hub=south").await.expect_problem(400, "hub");
    shop.finish().await;
}
