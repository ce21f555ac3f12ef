//! Giving money back: in part, at once, slowly, or by hand.

use e2e::{Answer, Layout, Shop, basket};
use futures::future::join_all;
use sandbox_gateway::{Fault, Operation, RefundOutcome, Rule, WebhookMode};
use serde_json::{Value, json};

use crate::paying::*;

/// A method at each gateway that can refund in part.
const PARTIAL: [&str; 2] = [CARD, "gopay"];

async fn refund(shop: &Shop, id: &str, cents: i64) -> Answer {
    shop.post(&format!("/payments/{id}/refunds"), json!({"amount_cents": cents, "reason": "dented"})).await
}

async fn refunded(shop: &Shop, id: &str, cents: i64) -> Value {
    shop.until(&format!("/payments/{id}"), |payment| payment["refunded_cents"] == cents).await
}

async fn first_refund_becomes(shop: &Shop, id: &str, status: &str) -> Value {
    shop.until(&format!("/payments/{id}"), |payment| payment["refunds"][0]["status"] == status).await["refunds"][0]
        .take()
}

async fn is_settled(shop: &Shop, id: &str) -> bool {
    shop.get(&format!("/orders/{id}/saga")).await.expect(200)["settled"] == true
}

#[tokio::test]
async fn refunds_never_exceed_the_charge_on_two_replicas() {
    let shop = selling_milk(Shop::builder(Layout::Separate { replicas: 2 })).await;
    for method in PARTIAL {
        a_cancellation_refunds_what_an_operator_has_not(&shop, method).await;
        many_operators_ask_at_once(&shop, method).await;
        one_key_is_one_refund(&shop, method).await;
        missing_lines_are_refunded_less_their_discount(&shop, method).await;
    }
    qris_is_refunded_in_full_or_not_at_all(&shop).await;
    a_refund_that_makes_no_sense_is_refused(&shop).await;
    shop.finish().await;
}

async fn a_cancellation_refunds_what_an_operator_has_not(shop: &Shop, method: &str) {
    let id = paid(shop, &milk(method)).await;
    let asked = refund(shop, &id, 300_000).await.expect(202);
    assert_eq!(json!([asked["status"], asked["cause"], asked["reason"]]), json!(["pending", "operator", "dented"]));
    let payment = refunded(shop, &id, 300_000).await;
    assert_eq!(payment["status"], "succeeded");
    assert!(payment["refunds"][0]["reference"].is_string(), "{payment}");

    cancel(shop, &id).await;
    assert_eq!(payment_becomes(shop, &id, "refunded").await["refunds"][1]["amount_cents"], 700_000);
    let books = books(shop, &id).await;
    assert_eq!((books.refunds, books.amount_refunded), (2, units(method, PRICE)));
}

async fn many_operators_ask_at_once(shop: &Shop, method: &str) {
    let id = paid(shop, &milk(method)).await;
    let answers = join_all((0..20).map(|_| refund(shop, &id, 300_000))).await;
    let count = |status| answers.iter().filter(|answer| answer.status == status).count();
    assert_eq!((count(202), count(422)), (3, 17));
    refunded(shop, &id, 900_000).await;
    let books = books(shop, &id).await;
    assert_eq!((books.refunds, books.amount_refunded), (3, units(method, 900_000)));
}

async fn one_key_is_one_refund(shop: &Shop, method: &str) {
    let id = paid(shop, &milk(method)).await;
    let path = format!("/payments/{id}/refunds");
    let ask = async |cents| shop.post_with_key(&path, "k", json!({"amount_cents": cents, "reason": "late"})).await;
    for answer in join_all([100_000; 10].map(ask)).await {
        assert_eq!(answer.expect(202)["id"], 1);
    }
    refunded(shop, &id, 100_000).await;
    assert_eq!(ask(100_000).await.expect(202)["status"], "succeeded");
    ask(200_000).await.expect_problem(422, "Idempotency-Key");
    assert_eq!(books(shop, &id).await.refunds, 1);
}

async fn missing_lines_are_refunded_less_their_discount(shop: &Shop, method: &str) {
    let lines = [("a", 1), ("b", 1), ("c", 1)];
    join_all(lines.map(|(product, _)| shop.stock(product, 100_000, 10))).await;
    shop.put("/coupons/OFF100", json!({"amount_off_cents": 10_000})).await.expect(200);
    let mut body = basket("ani", &lines, method);
    body["coupon_code"] = json!("OFF100");
    let id = paid(shop, &body).await;
    shop.post(&format!("/orders/{id}/fulfil"), json!({"items": []})).await.expect(200);
    assert_eq!(refunded(shop, &id, 290_000).await["refunds"][0]["cause"], "missing_items");
    assert_eq!(books(shop, &id).await.amount_refunded, units(method, 290_000));
}

async fn qris_is_refunded_in_full_or_not_at_all(shop: &Shop) {
    let id = paid(shop, &milk("qris")).await;
    let problem = refund(shop, &id, PRICE / 2).await.expect_problem(422, "amount_cents");
    assert!(problem["detail"].as_str().unwrap().contains("only be refunded in full"), "{problem}");
    refund(shop, &id, PRICE).await.expect(202);
    assert_eq!(payment_becomes(shop, &id, "refunded").await["refunds"].as_array().unwrap().len(), 1);
}

async fn a_refund_that_makes_no_sense_is_refused(shop: &Shop) {
    let id = paid(shop, &milk(CARD)).await;
    for cents in [0, -100, 150, PRICE + 100, i64::MAX / 100 * 100] {
        refund(shop, &id, cents).await.expect_problem(422, "amount_cents");
    }
    let (path, body) = (format!("/payments/{id}/refunds"), json!({"amount_cents": 100, "reason": "x"}));
    shop.send(shop.as_admin("POST", &path).json(&body)).await.expect_problem(400, "Idempotency-Key");
    shop.send(shop.as_shop("POST", &path).header("idempotency-key", "k").json(&body)).await.expect(403);
    shop.post(&format!("{path}/1/retry"), json!({})).await.expect(404);
    refund(shop, &uuid::Uuid::now_v7().to_string(), 100).await.expect(404);
    assert_eq!(payment(shop, &id).await["refunds"], json!([]));

    let unpaid = awaiting(shop, &milk("qris")).await;
    refund(shop, &unpaid, PRICE).await.expect(409);
    cancel(shop, &unpaid).await;
}

#[tokio::test]
async fn a_refund_is_owed_until_the_gateway_says_that_it_is_paid() {
    let shop = selling_milk(Shop::builder(Layout::OneProcess)).await;
    for method in PARTIAL {
        let id = cancelled_with_a_pending_refund(&shop, method).await;
        refund(&shop, &id, 100).await.expect_problem(422, "amount_cents");
        shop.gateway.settle_refunds(&id, RefundOutcome::Succeeded).await.unwrap();
        shop.settled(&id).await;
        assert_eq!(payment(&shop, &id).await["status"], "refunded");
    }
    a_pending_refund_that_fails_is_sent_again(&shop).await;
    only_midtranss_pending_refund_can_be_ended_by_hand(&shop).await;
    a_refund_that_fails_after_it_succeeded_is_sent_again(&shop).await;
    shop.finish().await;
}

async fn cancelled_with_a_pending_refund(shop: &Shop, method: &str) -> String {
    shop.gateway.clear_faults().await.unwrap();
    let id = paid(shop, &milk(method)).await;
    faults(shop, WebhookMode::None, [Rule::new(Operation::Refund, Fault::LeavePending).times(1)]).await;
    cancel(shop, &id).await;
    let payment =
        shop.until(&format!("/payments/{id}"), |payment| payment["refunds"][0]["reference"].is_string()).await;
    assert_eq!(json!([payment["refunds"][0]["status"], payment["refunded_cents"]]), json!(["pending", 0]));
    assert!(!is_settled(shop, &id).await);
    id
}

async fn a_pending_refund_that_fails_is_sent_again(shop: &Shop) {
    let id = cancelled_with_a_pending_refund(shop, CARD).await;
    shop.post(&format!("/payments/{id}/refunds/1/paid"), json!({"note": "cash"})).await.expect(409);
    shop.gateway.settle_refunds(&id, RefundOutcome::Failed).await.unwrap();
    assert_eq!(first_refund_becomes(shop, &id, "succeeded").await["attempts"], 2);
    let books = books(shop, &id).await;
    assert_eq!((books.failed_refunds, books.amount_refunded), (1, PRICE as u64));
}

async fn only_midtranss_pending_refund_can_be_ended_by_hand(shop: &Shop) {
    let id = cancelled_with_a_pending_refund(shop, "gopay").await;
    shop.post(&format!("/payments/{id}/refunds/1/paid"), json!({"note": "Midtrans's support confirmed it"}))
        .await
        .expect(200);
    shop.settled(&id).await;
}

async fn a_refund_that_fails_after_it_succeeded_is_sent_again(shop: &Shop) {
    shop.gateway.clear_faults().await.unwrap();
    let id = paid(shop, &milk(CARD)).await;
    cancel(shop, &id).await;
    shop.settled(&id).await;
    shop.gateway.settle_refunds(&id, RefundOutcome::Failed).await.unwrap();
    until_logged(shop, &id, "refund.failed").await;
    assert_eq!(first_refund_becomes(shop, &id, "succeeded").await["attempts"], 2);
    assert_eq!(books(shop, &id).await.amount_refunded, PRICE as u64);
}

#[tokio::test]
async fn a_refund_that_keeps_failing_goes_to_a_person() {
    let shop = selling_milk(Shop::builder(Layout::OneProcess)).await;
    let bodies = [CARD, "gopay", CARD, "gopay", CARD, "pm_card_refundFail"].map(milk);
    let ids = join_all(bodies.iter().map(|body| paid(&shop, body))).await;
    let (retried, [dismissed, by_hand, operators, failing_late]) = (&ids[..2], &ids[2..]) else { unreachable!() };
    faults(&shop, WebhookMode::Normal, ids[..5].iter().map(|id| Rule::new(Operation::Refund, Fault::Refuse).order(id)))
        .await;
    refund(&shop, operators, 100_000).await.expect(202);
    join_all(ids.iter().filter(|id| *id != operators).map(|id| cancel(&shop, id))).await;
    for id in &ids {
        assert_eq!(first_refund_becomes(&shop, id, "failed").await["attempts"], 3);
        let item = parked(&shop, id, "refund_failed").await;
        assert!(item["reason"].as_str().unwrap().contains("is owed to the shopper"), "{item}");
        assert_eq!(books(&shop, id).await.amount_refunded, 0);
        shop.until(&format!("/orders/{id}/saga"), |saga| saga["needs_human"].is_string()).await;
    }
    shop.audit().await;
    shop.gateway.clear_faults().await.unwrap();

    for id in retried {
        shop.kasir(&["parked", "retry", id]).await.ok();
        payment_becomes(&shop, id, "refunded").await;
        assert_eq!(books(&shop, id).await.refunds, 1);
    }
    shop.post(&format!("/payments/{operators}/refunds/1/retry"), json!({})).await.expect(200);
    refunded(&shop, operators, 100_000).await;
    shop.post(&format!("/payments/{operators}/refunds/1/retry"), json!({})).await.expect(409);

    a_dismissal_settles_nothing(&shop, dismissed).await;
    for id in [by_hand, dismissed, failing_late] {
        shop.kasir(&["parked", "resolve", id, "--paid-by-hand", "--reason", "transfer 8841", "--by", "sari"])
            .await
            .ok();
        assert_eq!(first_refund_becomes(&shop, id, "paid_by_hand").await["note"], "sari: transfer 8841");
        shop.settled(id).await;
        assert_eq!(books(&shop, id).await.amount_refunded, 0);
    }
    let record = shop.kasir(&["parked", "show", by_hand]).await.ok().stdout;
    assert!(record.contains("done at") && record.contains("done_by_hand, by sari"), "{record}");
    a_missing_part_of_a_qris_order_is_owed_at_once(&shop).await;
    shop.finish().await;
}

async fn a_dismissal_settles_nothing(shop: &Shop, id: &str) {
    let item = parked(shop, id, "refund_failed").await;
    shop.kasir(&["parked", "resolve", id, "--reason", "not now"]).await.ok();
    assert_ne!(parked(shop, id, "refund_failed").await["id"], item["id"]);
    assert_eq!(payment(shop, id).await["refunded_cents"], 0);
    assert!(!is_settled(shop, id).await);
}

async fn a_missing_part_of_a_qris_order_is_owed_at_once(shop: &Shop) {
    let id = paid(shop, &basket("ani", &[("milk", 2)], "qris")).await;
    shop.post(&format!("/orders/{id}/fulfil"), json!({"items": [{"product_id": "milk", "quantity": 1}]}))
        .await
        .expect(200);
    assert!(parked(shop, &id, "refund_failed").await["reason"].as_str().unwrap().contains("only be refunded in full"));
    for _ in 0..2 {
        let refund = shop.post(&format!("/payments/{id}/refunds/1/paid"), json!({"note": "voucher"})).await.expect(200);
        assert_eq!(json!([refund["status"], refund["amount_cents"]]), json!(["paid_by_hand", PRICE]));
    }
    shop.settled(&id).await;
}
