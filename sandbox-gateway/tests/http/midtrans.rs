use serde_json::json;

use crate::support::*;

#[tokio::test]
async fn a_code_is_pending_until_the_shopper_pays() {
    let rig = Rig::new().await;
    let order_id = format!("{ORDER}-1");
    let charge = rig.charge(&order_id, "qris").answer(200).await;
    assert_eq!(json!([charge["status_code"], charge["gross_amount"]]), json!(["201", "10000.00"]));
    assert!(charge["qr_string"].is_string());
    assert_eq!(rig.status(ORDER).await["status_code"], "404");

    assert_eq!(rig.control.pay(ORDER).await.unwrap().amount_charged, 10_000);
    let status = rig.status(charge["transaction_id"].as_str().unwrap()).await;
    assert_eq!(json!([status["order_id"], status["transaction_status"]]), json!([order_id, "settlement"]));
    assert_eq!(rig.charge(&order_id, "qris").answer(200).await["status_code"], "406");
    assert_eq!(rig.midtrans(&format!("{order_id}/expire"), json!({})).answer(200).await["status_code"], "412");
}

#[tokio::test]
async fn an_order_id_can_be_charged_again_once_its_code_is_dead() {
    let rig = Rig::new().await;
    for (verb, code) in [("expire", "407"), ("cancel", "200")] {
        assert_eq!(rig.charge(ORDER, "gopay").answer(200).await["actions"][1]["name"], "deeplink-redirect");
        assert_eq!(rig.charge(ORDER, "gopay").answer(200).await["status_code"], "406");
        assert_eq!(rig.midtrans(&format!("{ORDER}/{verb}"), json!({})).answer(200).await["status_code"], code);
        assert_eq!(rig.status(ORDER).await["transaction_status"], verb);
        assert_eq!(rig.control.pay(ORDER).await.unwrap_err().status(), Some(409));
    }
    let ledger = rig.control.ledger().await.unwrap();
    assert_eq!((ledger.len(), ledger[0].references.len(), ledger[0].payable), (1, 2, false));
}

#[tokio::test]
async fn a_code_expires_by_itself() {
    let (rig, mut inbox) = Rig::with_inbox().await;
    let mut body = charge_body(ORDER, "qris");
    body["custom_expiry"] = json!({"expiry_duration": 1, "unit": "second"});
    rig.midtrans("charge", body).answer(200).await;
    assert_eq!([inbox.next_kind().await, inbox.next_kind().await], ["pending", "expire"]);
    assert!(!rig.entry(ORDER).await.payable);
}

#[tokio::test]
async fn a_key_keeps_only_successes_and_ignores_the_endpoint() {
    let rig = Rig::new().await;
    let expire = || rig.midtrans(&format!("{ORDER}/expire"), json!({})).key("k").answer(200);
    assert_eq!(expire().await["status_code"], "404");
    let charge = rig.charge(ORDER, "qris").key("k").answer(200).await;
    assert_eq!(charge["status_code"], "201");
    assert_eq!(expire().await, charge);
    assert!(rig.entry(ORDER).await.payable);
}

#[tokio::test]
async fn gopay_refunds_in_part_and_qris_only_in_full() {
    let rig = Rig::new().await;
    let refund = async |order: &str, path: &str, key: &str, amount: u64| {
        let body = json!({"refund_key": key, "amount": amount});
        rig.midtrans(&format!("{order}/{path}"), body).answer(200).await["status_code"].clone()
    };
    for (order, kind) in [(ORDER, "gopay"), (OTHER_ORDER, "qris")] {
        rig.charge(order, kind).answer(200).await;
        assert_eq!(refund(order, "refund", "early", 10_000).await, "412");
        rig.control.pay(order).await.unwrap();
    }

    assert_eq!(refund(ORDER, "refund/online/direct", "a", 4_000).await, "200");
    assert_eq!(refund(ORDER, "refund", "a", 4_000).await, "406");
    assert_eq!(refund(ORDER, "refund", "b", 6_001).await, "414");
    let status = rig.status(ORDER).await;
    assert_eq!(json!([status["transaction_status"], status["refund_amount"]]), json!(["partial_refund", "4000.00"]));
    assert_eq!(status["refunds"][0]["refund_key"], "a");

    assert_eq!(refund(OTHER_ORDER, "refund", "a", 4_000).await, "412");
    assert_eq!(refund(OTHER_ORDER, "refund", "a", 10_000).await, "200");
    assert_eq!(rig.status(OTHER_ORDER).await["transaction_status"], "refund");
}

#[tokio::test]
async fn bad_charges_are_refused_inside_http_200() {
    let rig = Rig::new().await;
    for (field, value) in [
        ("transaction_details", json!({"order_id": "has space", "gross_amount": 1})),
        ("transaction_details", json!({"order_id": "x".repeat(51), "gross_amount": 1})),
        ("transaction_details", json!({"order_id": ORDER, "gross_amount": 10.5})),
        ("transaction_details", json!({"order_id": ORDER, "gross_amount": 10_000_001})),
        ("item_details", json!([{"price": 9_999, "quantity": 1}])),
        ("custom_expiry", json!({"expiry_duration": 1, "unit": "week"})),
    ] {
        let mut body = charge_body(ORDER, "qris");
        body[field] = value;
        assert_eq!(rig.midtrans("charge", body.clone()).answer(200).await["status_code"], "400", "{body}");
    }
    rig.http.post(rig.url("/v2/charge")).basic_auth("wrong", Some("")).answer(401).await;
    assert_eq!(rig.control.ledger().await.unwrap(), []);
}
