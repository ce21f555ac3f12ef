//! Keys, bad input, and lists.

use e2e::{Shop, basket, id_of};
use serde_json::{Value, json};

const CARD_NUMBER: &str = "4242 4242 4242 4242";

fn with(field: &str, value: Value) -> Value {
    let mut body = basket("ani", &[("milk", 1)], "pm_card_visa");
    body[field] = value;
    body
}

fn line(field: &str, value: Value) -> Value {
    let mut body = basket("ani", &[("eggs", 1), ("milk", 1)], "pm_card_visa");
    body["items"][1][field] = value;
    body
}

#[tokio::test]
async fn a_bad_checkout_names_its_field_and_makes_no_order() {
    let shop = Shop::start().await;
    shop.stock("milk", 100_000, 5).await;
    let deep = (0..9).fold(json!(1), |inner, _| json!({"a": inner}));
    let many: Vec<_> = (0..501).map(|n| json!({"product_id": format!("p{n}"), "quantity": 1})).collect();
    for (field, body) in [
        ("user_id", json!({"items": [], "payment_method": "qris"})),
        ("user_id", with("user_id", json!(" "))),
        ("user_id", with("user_id", json!("a\u{0}b"))),
        ("user_id", with("user_id", json!(17))),
        ("items", with("items", json!([]))),
        ("items", with("items", json!(many))),
        ("items[0].quantity", with("items", json!([{"product_id": "milk"}]))),
        ("items[1].quantity", line("quantity", json!(0))),
        ("items[1].quantity", line("quantity", json!(-1))),
        ("items[1].quantity", line("quantity", json!(1.5))),
        ("items[1].quantity", line("quantity", json!(10_001))),
        ("items[1].quantity", basket("ani", &[("milk", 6000), ("milk", 6000)], "qris")),
        ("items[1].product_id", line("product_id", json!("x".repeat(65)))),
        ("items[1].price_cents", line("price_cents", json!(150))),
        ("items[1].price_cents", line("price_cents", json!(-100))),
        ("items[1].colour", line("colour", json!("red"))),
        ("total", with("total", json!(1))),
        ("payment_method", with("payment_method", json!("cash"))),
        ("payment_method", with("payment_method", json!(CARD_NUMBER))),
        ("payment_method", with("payment_method", json!("pm_4242424242424242"))),
        ("payment_method", with("payment_method", json!(4242_4242_4242_4242_u64))),
        ("email", with("email", json!("ani@example.com\r\nBcc: all@example.com"))),
        ("email", with("email", json!("ani"))),
        ("locale", with("locale", json!("fr"))),
        ("delivery.address", with("delivery", json!({}))),
        ("expires_in", with("expires_in", json!(0))),
        ("metadata", with("metadata", json!([1]))),
        ("metadata", with("metadata", deep)),
        ("metadata", with("metadata", json!({"note": "\u{0}"}))),
        ("metadata", with("metadata", json!({"note": "x".repeat(9000)}))),
    ] {
        let problem = shop.checkout(&body).await.expect_problem(422, field);
        assert!(!problem.to_string().contains("4242"), "{problem}");
    }

    let raw = async |body: String| {
        shop.send(shop.as_shop("POST", "/checkout").header("idempotency-key", "k").body(body)).await
    };
    raw("{\"user_id\": ".into()).await.expect_problem(400, "body");
    raw("[\"ani\", [], \"qris\"]".into()).await.expect_problem(400, "body");
    raw(format!("{{\"metadata\": {{\"a\": {}", "[".repeat(50_000))).await.expect_problem(400, "body");
    raw(with("user_id", json!("x".repeat(140_000))).to_string()).await.expect_problem(413, "body");
    let good = basket("ani", &[("milk", 1)], "pm_card_visa");
    shop.send(shop.as_shop("POST", "/checkout").json(&good)).await.expect_problem(400, "Idempotency-Key");
    shop.send(shop.checkout_request(&"k".repeat(256), &good, 0)).await.expect_problem(400, "Idempotency-Key");

    assert_eq!(shop.get("/orders").await.expect(200), json!({"data": [], "next": null}));
    assert_eq!(shop.sql("order", "SELECT FROM checkouts UNION ALL SELECT FROM outbox").await, 0);
    assert!(!shop.processes[0].log().contains("4242 4242"));
    shop.finish().await;
}

#[tokio::test]
async fn awkward_text_stays_text() {
    let shop = Shop::start().await;
    let (product, user) = ("susu.*>'; --/é 牛", "Robert\"); DROP TABLE orders; --\\");
    shop.stock("susu.*%3E'%3B%20--%2F%C3%A9%20%E7%89%9B", 100_000, 5).await;
    let order = shop.checkout(&basket(user, &[(product, 1)], "pm_card_visa")).await.expect(200);
    assert_eq!((&order["user_id"], &order["items"][0]["product_id"]), (&json!(user), &json!(product)));
    let found = shop.send(shop.as_shop("GET", "/orders").query(&[("user_id", user)])).await.expect(200);
    assert_eq!(found["data"], json!([order]));
    shop.finish().await;
}

#[tokio::test]
async fn orders_are_listed_newest_first_by_shopper_status_and_settlement() {
    let shop = Shop::start().await;
    shop.stock("milk", 100_000, 50).await;
    let mut ids = Vec::new();
    for (user, method) in
        [("ani", "pm_card_visa"), ("budi", "pm_card_chargeDeclined"), ("ani", "qris"), ("ani", "pm_card_visa")]
    {
        ids.push(id_of(&shop.checkout(&basket(user, &[("milk", 1)], method)).await.body));
    }
    for index in [0, 1, 3] {
        shop.settled(&ids[index]).await;
    }
    for (query, expected) in [
        ("", &[3, 2, 1, 0][..]),
        ("&user_id=ani", &[3, 2, 0]),
        ("&user_id=ani&status=PAID", &[3, 0]),
        ("&user_id=&status=CANCELLED&settled=", &[1]),
        ("&status=CONFIRMED", &[2]),
        ("&settled=false", &[2]),
        ("&settled=true", &[3, 1, 0]),
        ("&user_id=nobody", &[]),
    ] {
        let listed: Vec<_> = shop.list(&format!("/orders?limit=2{query}")).await.iter().map(id_of).collect();
        assert_eq!(listed, expected.iter().map(|index| ids[*index].clone()).collect::<Vec<_>>(), "{query}");
    }
    for (query, field) in [
        ("limit=0", "limit"),
        ("status=paid", "status"),
        ("after=7", "after"),
        ("usr=ani", "usr"),
        ("user_id=%00", "user_id"),
    ] {
        shop.get(&format!("/orders?{query}")).await.expect_problem(400, field);
    }
    shop.get("/orders/7").await.expect_problem(404, "order_id");
    shop.get("/orders/01940000-0000-7000-8000-000000000001").await.expect(404);
    shop.gateway.pay(&ids[2]).await.unwrap();
    shop.finish().await;
}
