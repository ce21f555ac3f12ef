//! The whole grocery order, with stock, a coupon and a delivery slot, and what it leaves behind when a step fails.

use std::time::Duration;

use e2e::{Layout, Shop, basket, id_of, in_both_layouts, until};
use serde_json::{Value, json};

in_both_layouts!(a_refusal_at_any_step_gives_everything_else_back);

pub const PRICE: i64 = 2_000_000;
pub const FEE: i64 = 500_000;
pub const CARD: &str = "pm_card_visa";
/// Its order holds everything, and waits for the shopper.
pub const WAITING_CARD: &str = "pm_card_threeDSecure2Required";

pub fn hours_from_now(hours: i64) -> Value {
    json!(svc_runtime::now() + chrono::TimeDelta::hours(hours))
}

/// A slot that can be booked.
pub fn slot(capacity: u32) -> Value {
    json!({"starts_at": hours_from_now(2), "ends_at": hours_from_now(4), "capacity": capacity, "fee_cents": FEE})
}

/// `body` with these fields added or replaced.
pub fn with(mut body: Value, fields: Value) -> Value {
    body.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    body
}

/// A cancelled order's reason and its detail's code.
#[track_caller]
pub fn refusal(order: &Value) -> [&str; 2] {
    [&order["cancel_reason"], &order["cancel_detail"]["code"]]
        .map(|text| text.as_str().unwrap_or_else(|| panic!("not refused: {order}")))
}

pub async fn cancel(shop: &Shop, id: &str) {
    shop.post(&format!("/orders/{id}/cancel"), json!({})).await.expect(200);
}

/// Just enough of everything for one order, so that any leak refuses the next.
async fn provide_for_one(shop: &Shop) {
    shop.stock("milk", PRICE, 2).await;
    shop.put("/coupons/ONCE", json!({"percent_off": 10, "max_uses": 1, "max_uses_per_user": 1})).await.expect(200);
    shop.put("/slots/evening", slot(1)).await.expect(200);
}

fn groceries(payment_method: &str) -> Value {
    let extras = json!({"coupon_code": "ONCE", "delivery": {"address": "Jl. Contoh 1", "slot_id": "evening"}});
    with(basket("ani", &[("milk", 2)], payment_method), extras)
}

/// Units of stock, uses of the coupon and places in the slot.
async fn held(shop: &Shop) -> Value {
    let [_, reserved, committed, _] = shop.levels("milk").await;
    let (coupon, slot) = (shop.get("/coupons/ONCE").await.expect(200), shop.get("/slots/evening").await.expect(200));
    json!([reserved + committed, coupon["used"], slot["booked"]])
}

/// Waits for the order to settle as cancelled, and returns it.
async fn assert_nothing_leaked(shop: &Shop, id: &str) -> Value {
    let order = shop.settled(id).await;
    assert_eq!(order["status"], "CANCELLED");
    assert_eq!(held(shop).await, json!([0, 0, 0]), "{order}");
    if let Some(money) = shop.gateway.entry(id).await.unwrap() {
        assert_eq!((money.amount_refunded, money.payable), (money.amount_charged, false), "{order}");
    }
    let log = shop.log(id).await;
    let has = |kind: &str| log.iter().any(|found| found == kind);
    assert_eq!(has("dispatch.requested"), has("dispatch.cancelled"), "{log:?}");
    order
}

#[tokio::test]
async fn a_paid_order_keeps_its_holds_and_shows_every_step() {
    let shop = Shop::start().await;
    provide_for_one(&shop).await;
    let order = shop.checkout(&groceries(CARD)).await.expect(200);
    let amounts = ["subtotal_cents", "discount_cents", "delivery_cents", "total_cents"].map(|field| &order[field]);
    assert_eq!(amounts, [4_000_000, 400_000, FEE, 4_100_000]);
    let id = id_of(&order);
    shop.post(&format!("/orders/{id}/fulfil"), json!({})).await.expect(200);
    shop.settled(&id).await;

    assert_eq!(held(&shop).await, json!([0, 1, 1]));
    assert_eq!(shop.gateway.entry(&id).await.unwrap().unwrap().amount_charged, 4_100_000);
    let saga = shop.get(&format!("/orders/{id}/saga")).await.expect(200);
    let trace = shop.kasir(&["trace", &id]).await.ok().stdout;
    for (step, event) in [
        ("RESERVE_COUPON", "coupon.reserved"),
        ("RESERVE_DELIVERY", "delivery.reserved"),
        ("REDEEM_COUPON", "coupon.redeemed"),
        ("REQUEST_DISPATCH", "dispatch.requested"),
        ("DEDUCT_STOCK", "stock.deducted"),
    ] {
        let found = saga["steps"].as_array().unwrap().iter().find(|found| found["step"] == step);
        assert_eq!(found.unwrap()["status"], "SUCCEEDED", "{step}");
        assert!(trace.contains(event), "{trace}");
    }
    shop.finish().await;
}

#[tokio::test]
async fn three_d_secure_that_never_comes_returns_the_stock_the_coupon_and_the_slot() {
    const LIFE: Duration = Duration::from_secs(10);
    let shop = Shop::start().await;
    provide_for_one(&shop).await;
    let body = with(groceries(WAITING_CARD), json!({"expires_in": LIFE.as_secs()}));
    let id = id_of(&shop.checkout(&body).await.expect(202));
    assert_eq!(held(&shop).await, json!([2, 1, 1]));
    assert!(shop.gateway.entry(&id).await.unwrap().unwrap().payable);

    assert_eq!(assert_nothing_leaked(&shop, &id).await["cancel_reason"], "timeout");
    shop.checkout(&groceries(CARD)).await.expect(200);
    shop.finish().await;
}

async fn a_refusal_at_any_step_gives_everything_else_back(layout: Layout) {
    let shop = Shop::builder(layout).start().await;
    provide_for_one(&shop).await;
    shop.put("/coupons/BIG", json!({"percent_off": 10, "min_subtotal_cents": 3 * PRICE})).await.expect(200);
    for (fault, expected) in [
        (json!({"items": [{"product_id": "milk", "quantity": 3}]}), ["out_of_stock", "out_of_stock"]),
        (json!({"coupon_code": "NONE"}), ["coupon_rejected", "unknown_coupon"]),
        (json!({"delivery": {"address": "x", "slot_id": "none"}}), ["delivery_unavailable", "unknown_slot"]),
        (json!({"coupon_code": "BIG"}), ["coupon_rejected", "minimum_not_met"]),
        (json!({"payment_method": "pm_card_chargeDeclined"}), ["payment_failed", "card_declined"]),
    ] {
        let id = shop.place(&with(groceries(CARD), fault)).await;
        assert_eq!(refusal(&assert_nothing_leaked(&shop, &id).await), expected);
    }
    assert_eq!(shop.get("/coupons/BIG").await.expect(200)["used"], 0);

    for (method, status) in [(WAITING_CARD, 202), ("qris", 202), (CARD, 200)] {
        let id = id_of(&shop.checkout(&groceries(method)).await.expect(status));
        cancel(&shop, &id).await;
        assert_nothing_leaked(&shop, &id).await;
    }
    shop.finish().await;
}

/// Makes every transaction that would announce this event fail.
async fn break_step(shop: &Shop, service: &str, event: &str) {
    let sql = format!(
        "CREATE FUNCTION broken() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
             IF EXISTS (SELECT FROM unnest(NEW.events) AS event WHERE event::json ->> 'type' = '{event}') THEN
                 RAISE '{event} is broken';
             END IF;
             RETURN NEW;
         END $$;
         CREATE TRIGGER broken BEFORE INSERT ON outbox FOR EACH ROW EXECUTE FUNCTION broken()"
    );
    shop.sql(service, &sql).await;
}

async fn wait_until_parked(shop: &Shop, id: &str, event: &str) {
    let is_shown = |saga: &Value| saga["needs_human"].as_str().is_some_and(|reason| reason.contains(event));
    shop.until(&format!("/orders/{id}/saga"), is_shown).await;
}

async fn mend_step(shop: &Shop, service: &str) {
    shop.sql(service, "DROP FUNCTION broken CASCADE").await;
    // The order's own reminders may get there first, and leave nothing to retry.
    let retry = async || {
        shop.kasir(&["parked", "retry", "--all"]).await;
        shop.parked().await
    };
    until("nothing is parked", retry, Vec::is_empty).await;
}

#[tokio::test]
async fn an_order_cancelled_while_any_step_is_broken_leaks_nothing() {
    let shop = Shop::start().await;
    provide_for_one(&shop).await;
    for (service, event) in [
        ("inventory", "stock.reserved"),
        ("coupon", "coupon.reserved"),
        ("shipping", "delivery.reserved"),
        ("order", "order.confirmed"),
        ("payment", "payment.succeeded"),
        ("order", "order.paid"),
        ("inventory", "stock.committed"),
        ("coupon", "coupon.redeemed"),
        ("shipping", "dispatch.requested"),
        ("notification", "notification.queued"),
    ] {
        println!("breaking {event}");
        break_step(&shop, service, event).await;
        let id = shop.place(&groceries(CARD)).await;
        wait_until_parked(&shop, &id, event).await;
        cancel(&shop, &id).await;
        mend_step(&shop, service).await;
        assert_nothing_leaked(&shop, &id).await;
    }
    shop.finish().await;
}

#[tokio::test]
async fn a_cancellation_whose_undoing_breaks_at_any_step_leaks_nothing_once_mended() {
    let shop = Shop::start().await;
    provide_for_one(&shop).await;
    for (service, event) in [
        ("inventory", "stock.released"),
        ("coupon", "coupon.released"),
        ("shipping", "delivery.released"),
        ("shipping", "dispatch.cancelled"),
        ("payment", "payment.refunded"),
        ("notification", "notification.queued"),
    ] {
        println!("breaking {event}");
        let id = id_of(&shop.checkout(&groceries(CARD)).await.expect(200));
        shop.settled(&id).await;
        break_step(&shop, service, event).await;
        cancel(&shop, &id).await;
        wait_until_parked(&shop, &id, event).await;
        assert_eq!(shop.get(&format!("/orders/{id}/saga")).await.expect(200)["settled"], false);
        mend_step(&shop, service).await;
        assert_nothing_leaked(&shop, &id).await;
    }
    shop.finish().await;
}

#[tokio::test]
async fn the_audit_finds_a_count_that_is_wrong_or_over_its_limit() {
    let shop = Shop::start().await;
    provide_for_one(&shop).await;
    shop.settled(&shop.place(&groceries(CARD)).await).await;
    for (service, table, column, wrong, subject, problem) in [
        ("coupon", "coupons", "used", 2, "coupon ONCE", "2 uses are counted, but orders hold 1"),
        ("coupon", "coupons", "last_limit", 0, "coupon ONCE", "oversold"),
        ("coupon", "shopper_uses", "used", 0, "coupon ONCE for ani", "0 uses are counted, but orders hold 1"),
        ("coupon", "shopper_uses", "last_limit", 0, "coupon ONCE for ani", "oversold"),
        ("shipping", "slots", "booked", 0, "slot evening", "0 places are booked, but orders hold 1"),
        ("shipping", "slots", "last_limit", 0, "slot evening", "oversold"),
    ] {
        shop.sql(service, &format!("UPDATE {table} SET {column} = {wrong}")).await;
        let audit = shop.kasir(&["audit", "--json"]).await;
        let violation = &audit.json()["violations"][0];
        assert_eq!((audit.code, &violation["subject"]), (Some(1), &json!(subject)), "{audit:?}");
        assert!(violation["problem"].as_str().unwrap().contains(problem), "{violation}");
        shop.sql(service, &format!("UPDATE {table} SET {column} = 1")).await;
    }
    shop.finish().await;
}
