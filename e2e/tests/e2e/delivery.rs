//! Delivery: places in slots, fees, and what a courier is told.

use e2e::{Layout, Shop, basket, id_of, in_both_layouts};
use futures::future::join_all;
use serde_json::{Value, json};

use crate::groceries::{CARD, FEE, PRICE, WAITING_CARD, cancel, hours_from_now, refusal, slot, with};

in_both_layouts!(a_slot_for_two_takes_two_of_ten_orders_and_none_past_its_cutoff);

fn milk_in(slot_id: &str, payment_method: &str) -> Value {
    let delivery = json!({"delivery": {"address": "Jl. Contoh 1", "slot_id": slot_id}});
    with(basket("ani", &[("milk", 1)], payment_method), delivery)
}

async fn open(layout: Layout) -> Shop {
    let shop = Shop::builder(layout).start().await;
    shop.stock("milk", PRICE, 100).await;
    shop
}

async fn assert_refused(shop: &Shop, slot_id: &str, code: &str) {
    let order = shop.checkout(&milk_in(slot_id, CARD)).await.expect(409);
    assert_eq!(refusal(&order), ["delivery_unavailable", code]);
    assert!(order["cancel_detail"]["message"].as_str().unwrap().contains(slot_id), "{order}");
}

/// The data of the order's first event of this type.
async fn announced(shop: &Shop, id: &str, kind: &str) -> Option<Value> {
    shop.tap()
        .await
        .events(id)
        .await
        .into_iter()
        .find(|event| event["type"] == kind)
        .map(|mut event| event["data"].take())
}

async fn a_slot_for_two_takes_two_of_ten_orders_and_none_past_its_cutoff(layout: Layout) {
    let shop = open(layout).await;
    shop.put("/slots/evening", slot(2)).await.expect(200);
    let body = milk_in("evening", CARD);
    let answers = join_all((0..10).map(|_| shop.checkout(&body))).await;
    assert_eq!(answers.iter().filter(|answer| answer.status == 200).count(), 2);
    assert_eq!(answers.iter().filter(|answer| answer.body["cancel_detail"]["code"] == "slot_full").count(), 8);

    shop.put("/slots/late", with(slot(2), json!({"cutoff_at": hours_from_now(0)}))).await.expect(200);
    assert_refused(&shop, "late", "slot_closed").await;
    shop.put("/slots/south", with(slot(2), json!({"hub_id": "south"}))).await.expect(200);
    assert_refused(&shop, "south", "slot_of_another_hub").await;

    shop.all_settled().await;
    assert_eq!(shop.get("/slots/evening").await.expect(200)["booked"], 2);
    assert_eq!(shop.levels("milk").await, [100, 0, 2, 98]);
    assert_eq!(shop.gateway.ledger().await.unwrap().len(), 2);
    shop.finish().await;
}

#[tokio::test]
async fn an_outage_cancels_no_order_that_was_placed_in_time_unless_its_slot_is_over() {
    let mut shop = open(Layout::Separate { replicas: 1 }).await;
    for id in ["closing", "ending"] {
        shop.put(&format!("/slots/{id}"), slot(5)).await.expect(200);
    }
    shop.put("/coupons/HEMAT", json!({"percent_off": 10})).await.expect(200);
    shop.kill("shipping").await;
    shop.kill("coupon").await;
    let in_time = shop.place(&with(milk_in("closing", CARD), json!({"coupon_code": "HEMAT"}))).await;
    let missed = shop.place(&milk_in("ending", CARD)).await;

    // The deadlines pass while the services are down.
    shop.sql("coupon", "UPDATE coupons SET ends_at = now()").await;
    shop.sql("shipping", "UPDATE slots SET cutoff_at = now()").await;
    shop.sql(
        "shipping",
        "UPDATE slots SET starts_at = now() - interval '1h', ends_at = now() WHERE slot_id = 'ending'",
    )
    .await;
    let too_late = shop.place(&milk_in("closing", CARD)).await;
    shop.restart("shipping").await;
    shop.restart("coupon").await;

    assert_eq!(shop.settled(&in_time).await["status"], "PAID");
    assert_eq!(refusal(&shop.settled(&missed).await), ["delivery_unavailable", "slot_ended"]);
    assert_eq!(refusal(&shop.settled(&too_late).await), ["delivery_unavailable", "slot_closed"]);
    shop.finish().await;
}

#[tokio::test]
async fn a_courier_is_told_all_it_needs_once_the_order_is_paid_and_is_called_off_if_it_is_cancelled() {
    let shop = open(Layout::OneProcess).await;
    let slot = shop.put("/slots/evening", slot(1)).await.expect(200);
    let delivery = json!({
        "address": "Jl. Contoh 1\nJakarta", "slot_id": "evening", "recipient": "Ibu Ani", "phone": "+62 21 555 0100",
        "instructions": "Ring twice",
    });
    let extras = json!({"delivery": delivery, "email": "ani@example.com", "metadata": {"cart": "c_91"}});
    let id = id_of(&shop.checkout(&with(milk_in("evening", WAITING_CARD), extras)).await.expect(202));
    assert_eq!(announced(&shop, &id, "dispatch.requested").await, None);

    shop.gateway.pay(&id).await.unwrap();
    shop.settled(&id).await;
    let expected = json!({
        "hub_id": "main", "user_id": "ani", "email": "ani@example.com", "metadata": {"cart": "c_91"},
        "delivery": with(delivery, json!({"window": {"starts_at": slot["starts_at"], "ends_at": slot["ends_at"]}})),
        "items": [{"product_id": "milk", "quantity": 1, "name": "Product milk", "price_cents": PRICE}],
        "currency": "IDR", "fee_cents": FEE, "total_cents": PRICE + FEE,
    });
    assert_eq!(announced(&shop, &id, "dispatch.requested").await, Some(expected));

    cancel(&shop, &id).await;
    shop.settled(&id).await;
    assert_eq!(announced(&shop, &id, "dispatch.cancelled").await, Some(json!({})));
    shop.finish().await;
}

#[tokio::test]
async fn a_payment_heard_after_its_cancellation_calls_no_courier() {
    let mut shop = open(Layout::Separate { replicas: 1 }).await;
    shop.put("/slots/evening", slot(1)).await.expect(200);
    let id = id_of(&shop.checkout(&milk_in("evening", WAITING_CARD)).await.expect(202));
    shop.kill("shipping").await;
    shop.gateway.pay(&id).await.unwrap();
    shop.until(&format!("/orders/{id}"), |order| order["status"] == "PAID").await;
    cancel(&shop, &id).await;
    shop.until(&format!("/payments/{id}"), |payment| payment["status"] == "refunded").await;

    let tap = shop.tap().await;
    let paid = tap.events(&id).await.into_iter().find(|event| event["type"] == "order.paid").unwrap();
    let stream = tap.stream().await;
    while let Ok(stored) = stream.get_last_raw_message_by_subject("checkout.order.paid.*").await {
        stream.delete_message(stored.sequence).await.unwrap();
    }
    tap.publish(&paid).await;
    shop.restart("shipping").await;
    shop.settled(&id).await;
    tap.drained().await;

    assert_eq!(tap.messages("checkout.dispatch.*.*").await.len(), 0);
    assert_eq!(shop.get("/slots/evening").await.expect(200)["booked"], 0);
    shop.finish().await;
}

#[tokio::test]
async fn delivery_as_soon_as_possible_costs_the_hubs_fee_and_pick_up_costs_nothing() {
    let shop = open(Layout::OneProcess).await;
    let pick_up = basket("ani", &[("milk", 1)], CARD);
    let soon = with(pick_up.clone(), json!({"delivery": {"address": "Jl. Contoh 1"}}));
    shop.put("/hubs/south", json!({"delivery_fee_cents": 2 * FEE})).await.expect(200);
    assert_eq!(shop.get("/hubs/main").await.expect(200)["delivery_fee_cents"], 0);
    assert_eq!(shop.checkout(&soon).await.expect(200)["total_cents"], PRICE);

    shop.put("/hubs/main", json!({"delivery_fee_cents": FEE})).await.expect(200);
    let order = shop.settled(&shop.place(&soon).await).await;
    assert_eq!(order["total_cents"], PRICE + FEE);
    assert_eq!(announced(&shop, &id_of(&order), "dispatch.requested").await.unwrap()["delivery"], soon["delivery"]);

    let order = shop.settled(&shop.place(&pick_up).await).await;
    assert_eq!(order["total_cents"], PRICE);
    assert_eq!(announced(&shop, &id_of(&order), "dispatch.requested").await, None);
    shop.finish().await;
}

#[tokio::test]
async fn an_edit_keeps_the_count_and_the_fee_and_window_that_orders_hold() {
    let shop = open(Layout::OneProcess).await;
    let before = shop.put("/slots/evening", slot(2)).await.expect(200);
    let paid = id_of(&shop.checkout(&milk_in("evening", CARD)).await.expect(200));
    let waiting = id_of(&shop.checkout(&milk_in("evening", WAITING_CARD)).await.expect(202));

    let edit = with(slot(1), json!({"fee_cents": 2 * FEE, "ends_at": hours_from_now(9)}));
    assert_eq!(shop.put("/slots/evening", edit.clone()).await.expect(200)["booked"], 2);
    shop.put("/slots/evening", with(edit, json!({"hub_id": "south"}))).await.expect_problem(409, "hub_id");
    shop.audit().await;
    shop.gateway.pay(&waiting).await.unwrap();
    shop.settled(&waiting).await;
    let dispatch = announced(&shop, &waiting, "dispatch.requested").await.unwrap();
    assert_eq!([&dispatch["fee_cents"], &dispatch["delivery"]["window"]["ends_at"]], [&json!(FEE), &before["ends_at"]]);

    for id in [paid, waiting] {
        assert_refused(&shop, "evening", "slot_full").await;
        cancel(&shop, &id).await;
        shop.settled(&id).await;
    }
    assert_eq!(shop.checkout(&milk_in("evening", CARD)).await.expect(200)["delivery_cents"], 2 * FEE);
    shop.finish().await;
}

#[tokio::test]
async fn a_hubs_slots_are_paged_by_their_start() {
    let shop = Shop::start().await;
    let (together, past) = (slot(1), json!({"starts_at": hours_from_now(-2)}));
    for (id, body) in [
        ("a_last", with(slot(1), json!({"starts_at": hours_from_now(3)}))),
        ("c_tied", together.clone()),
        ("b_tied", together.clone()),
        ("d_closed", with(together, json!({"capacity": 0}))),
        ("e_begun", with(slot(1), past)),
        ("f_south", with(slot(1), json!({"hub_id": "south"}))),
    ] {
        shop.put(&format!("/slots/{id}"), body).await.expect(200);
    }
    let ids = async |query: &str| -> Vec<Value> {
        shop.list(&format!("/slots?limit=1&{query}")).await.iter().map(|slot| slot["slot_id"].clone()).collect()
    };
    assert_eq!(ids("hub_id=main").await, ["e_begun", "b_tied", "c_tied", "d_closed", "a_last"]);
    assert_eq!(ids("bookable=true").await, ["b_tied", "c_tied", "a_last"]);
    assert_eq!(ids("hub_id=south").await, ["f_south"]);
    shop.get("/slots?after=b_tied").await.expect_problem(400, "after");
    shop.finish().await;
}

#[tokio::test]
async fn a_bad_slot_or_fee_is_refused_by_the_name_of_its_field() {
    let shop = Shop::start().await;
    for (field, value) in [
        ("starts_at", json!("2030-01-05T18:00:00")),
        ("starts_at", json!("2030-01-05")),
        ("ends_at", hours_from_now(1)),
        ("cutoff_at", hours_from_now(5)),
        ("capacity", json!(-1)),
        ("capacity", json!(null)),
        ("fee_cents", json!(150)),
        ("hub_id", json!("")),
        ("booked", json!(0)),
    ] {
        shop.put("/slots/bad", with(slot(1), json!({field: value}))).await.expect_problem(422, field);
    }
    shop.get("/slots/bad").await.expect(404);
    shop.put("/hubs/main", json!({"delivery_fee_cents": -100})).await.expect_problem(422, "delivery_fee_cents");
    let nowhere = with(milk_in("evening", CARD), json!({"delivery": {"address": " "}}));
    shop.checkout(&nowhere).await.expect_problem(422, "delivery.address");

    let jakarta =
        json!({"starts_at": "2030-01-05T18:00:00+07:00", "ends_at": "2030-01-05T20:00:00+07:00", "capacity": 1});
    assert_eq!(shop.put("/slots/good", jakarta).await.expect(200)["cutoff_at"], "2030-01-05T11:00:00Z");
    for (method, path, status) in [("PUT", "/slots/good", 403), ("PUT", "/hubs/main", 403), ("GET", "/slots", 200)] {
        shop.send(shop.as_shop(method, path)).await.expect(status);
    }
    shop.finish().await;
}
