use sandbox_gateway::RefundOutcome;
use serde_json::json;

use crate::support::*;

#[tokio::test]
async fn money_moves_only_on_confirm_and_only_once() {
    let rig = Rig::new().await;
    let created = rig.create(ORDER, "pm_card_visa").answer(200).await;
    assert_eq!(created["status"], "requires_confirmation");
    assert_eq!(created["metadata"], json!({"order_id": ORDER, "shop": "a & b"}));
    assert_eq!(rig.entry(ORDER).await.charges, 0);

    let id = created["id"].as_str().unwrap();
    assert_eq!(rig.act(id, "confirm").answer(200).await["amount_received"], 1999);
    for verb in ["confirm", "cancel"] {
        let error = &rig.act(id, verb).answer(400).await["error"];
        assert_eq!(error["code"], "payment_intent_unexpected_state");
        assert_eq!(error["payment_intent"]["status"], "succeeded");
    }
    let entry = rig.entry(ORDER).await;
    assert_eq!((entry.charges, entry.amount_charged, &*entry.currency, entry.payable), (1, 1999, "USD", false));
}

#[tokio::test]
async fn a_declined_intent_stays_payable_until_it_is_cancelled() {
    let rig = Rig::new().await;
    for (method, why) in [
        ("pm_card_visa_chargeDeclined", "generic_decline"),
        ("pm_card_chargeDeclined", "generic_decline"),
        ("pm_card_visa_chargeDeclinedInsufficientFunds", "insufficient_funds"),
    ] {
        let id = rig.intent(method, method).await;
        let error = &rig.act(&id, "confirm").answer(402).await["error"];
        assert_eq!((&error["type"], &error["decline_code"]), (&json!("card_error"), &json!(why)));
        assert_eq!(error["payment_intent"]["status"], "requires_payment_method");
        assert!(rig.entry(method).await.payable);
        assert_eq!(rig.act(&id, "cancel").answer(200).await["status"], "canceled");
        assert!(!rig.entry(method).await.payable);
    }
}

#[tokio::test]
async fn the_shopper_decides_how_3d_secure_ends() {
    let rig = Rig::new().await;
    let id = rig.intent(ORDER, "pm_card_threeDSecure2Required").await;
    assert_eq!(rig.act(&id, "confirm").answer(200).await["next_action"]["type"], "use_stripe_sdk");
    assert_eq!(rig.control.pay(ORDER).await.unwrap().charges, 1);

    let id = rig.confirmed(OTHER_ORDER, "pm_card_threeDSecure2Required").await;
    rig.control.abandon(OTHER_ORDER).await.unwrap();
    let intent = rig.get(&format!("/v1/payment_intents/{id}")).answer(200).await;
    assert_eq!(intent["last_payment_error"]["code"], "payment_intent_authentication_failure");
    assert_eq!(rig.control.pay(OTHER_ORDER).await.unwrap_err().status(), Some(409));
}

#[tokio::test]
async fn bad_requests_are_refused_by_name_and_leave_nothing() {
    let rig = Rig::new().await;
    for (form, code, param) in [
        ("currency=usd", "parameter_missing", "amount"),
        ("amount=1.5&currency=usd", "parameter_invalid_integer", "amount"),
        ("amount=49&currency=usd", "amount_too_small", "amount"),
        ("amount=100000000&currency=usd", "amount_too_large", "amount"),
        ("amount=1000000000000&currency=idr", "amount_too_large", "amount"),
        ("amount=50&currency=usd&colour[a]=red", "parameter_unknown", "colour"),
        ("amount=50&currency=usd&payment_method=qris", "resource_missing", "payment_method"),
    ] {
        let error = &rig.post("/v1/payment_intents", &[]).key("k").body(form).answer(400).await["error"];
        assert_eq!((&error["code"], &error["param"]), (&json!(code), &json!(param)), "{form}");
    }
    let newer = rig.post("/v1/payment_intents", &[]).header("stripe-version", "2026-09-30.endive");
    let refusal = newer.body("amount=50&currency=usd&payment_method_types[]=card").answer(400).await;
    assert_eq!(refusal["error"]["param"], "payment_method_types");
    rig.get("/v1/payment_intents/pi_unknown").answer(404).await;
    rig.http.get(rig.url("/v1/payment_intents")).bearer_auth("wrong").answer(401).await;
    assert_eq!(rig.control.ledger().await.unwrap(), []);

    rig.post("/v1/payment_intents", &[("amount", "999999999999"), ("currency", "idr")]).key("k").answer(200).await;
}

#[tokio::test]
async fn a_key_gives_its_first_answer_again_and_fits_one_request() {
    let rig = Rig::new().await;
    let first = rig.create(ORDER, "pm_card_visa").key("k").answer(200).await;
    rig.act(first["id"].as_str().unwrap(), "confirm").answer(200).await;

    assert_eq!(rig.create(ORDER, "pm_card_visa").key("k").answer(200).await, first);
    let other = rig.create(ORDER, "pm_card_mastercard").key("k").answer(400).await;
    assert_eq!(other["error"]["type"], "idempotency_error");
    assert_eq!(rig.entry(ORDER).await.references.len(), 1);
}

#[tokio::test]
async fn the_list_pages_through_intents_newest_first() {
    let rig = Rig::new().await;
    let oldest = rig.create("a", "pm_card_visa").answer(200).await;
    rig.charge(ORDER, "qris").answer(200).await;
    let (second, third) = (rig.intent("b", "pm_card_visa").await, rig.intent("c", "pm_card_visa").await);
    let since = oldest["created"].as_i64().unwrap();
    let list = async |query: String| rig.get(&format!("/v1/payment_intents?limit=2&{query}")).answer(200).await;

    let page = list(format!("created[gte]={since}")).await;
    assert_eq!(json!([page["data"][0]["id"], page["data"][1]["id"], page["has_more"]]), json!([third, second, true]));
    let page = list(format!("created[gte]={since}&starting_after={second}")).await;
    assert_eq!(json!([page["data"], page["has_more"]]), json!([[oldest], false]));
    assert_eq!(list(format!("created[gte]={}", since + 3600)).await["data"], json!([]));
    assert_eq!(list(format!("created[lt]={since}")).await["data"], json!([]));
}

#[tokio::test]
async fn refunds_never_exceed_the_charge() {
    let rig = Rig::new().await;
    let id = rig.intent(ORDER, "pm_card_mastercard").await;
    rig.refund(&id, "1").answer(400).await;
    rig.act(&id, "confirm").answer(200).await;

    let first = rig.refund(&id, "1000").answer(200).await;
    assert_eq!(first["metadata"], json!({"refund_id": "1000"}));
    rig.refund(&id, "1000").answer(400).await;
    let rest = rig.post("/v1/refunds", &[("payment_intent", &id)]).answer(200).await;
    assert_eq!(rig.refund(&id, "1").answer(400).await["error"]["code"], "charge_already_refunded");

    assert_eq!(rig.get(&format!("/v1/refunds?payment_intent={id}")).answer(200).await["data"], json!([rest, first]));
    assert_eq!(rig.get(&format!("/v1/refunds/{}", first["id"].as_str().unwrap())).answer(200).await, first);
    let entry = rig.entry(ORDER).await;
    assert_eq!((entry.refunds, entry.amount_refunded), (2, 1999));
}

#[tokio::test]
async fn a_pending_refund_waits_to_be_settled_and_can_still_fail() {
    let rig = Rig::new().await;
    let id = rig.confirmed(ORDER, "pm_card_pendingRefund").await;
    assert_eq!(rig.refund(&id, "1999").answer(200).await["status"], "pending");
    assert_eq!(rig.entry(ORDER).await.amount_refund_pending, 1999);
    rig.refund(&id, "1").answer(400).await;

    assert_eq!(rig.control.settle_refunds(ORDER, RefundOutcome::Succeeded).await.unwrap().amount_refunded, 1999);
    let entry = rig.control.settle_refunds(ORDER, RefundOutcome::Failed).await.unwrap();
    assert_eq!((entry.amount_refunded, entry.refunds, entry.failed_refunds), (0, 0, 1));
    assert_eq!(rig.control.settle_refunds(ORDER, RefundOutcome::Failed).await.unwrap_err().status(), Some(409));
    rig.refund(&id, "1999").answer(200).await;
}
