//! The day's list of payments, and the comparison with the gateways' own books.

use std::collections::BTreeMap;

use e2e::{Layout, Shop, id_of};
use sandbox_gateway::{RefundOutcome, WebhookMode};
use serde_json::{Value, json};

use crate::paying::*;

#[tokio::test]
async fn the_days_payments_can_be_listed_and_exported() {
    let shop = selling_milk(Shop::builder(Layout::OneProcess)).await;
    let declined = id_of(&shop.checkout(&milk("pm_card_visa_chargeDeclined")).await.expect(409));
    let (card, code) = (paid(&shop, &milk(CARD)).await, paid(&shop, &milk("gopay")).await);
    shop.post(&format!("/payments/{card}/refunds"), json!({"amount_cents": 100_000, "reason": "=1+1"}))
        .await
        .expect(202);
    let middle = shop.until(&format!("/payments/{card}"), |payment| payment["refunded_cents"] == 100_000).await;
    let (time, reference) = (middle["created_at"].as_str().unwrap(), middle["reference"].as_str().unwrap());

    let listed = async |query: &str| -> Vec<String> {
        shop.list(&format!("/payments?limit=2&{query}")).await.iter().map(id_of).collect()
    };
    let (declined, card, code) = (&*declined, &*card, &*code);
    assert_eq!(listed("from=0000-01-01&to=9999-12-31").await, [declined, card, code]);
    assert_eq!(listed(&format!("from={time}")).await, [card, code]);
    assert_eq!(listed(&format!("to={time}")).await, [declined]);
    let in_jakarta = time.parse::<chrono::DateTime<chrono::Utc>>().unwrap() + chrono::TimeDelta::hours(7);
    assert_eq!(listed(&format!("to={}+07:00", in_jakarta.format("%FT%T%.f"))).await, [declined]);
    assert!(listed(&format!("from={0}&to={0}", &time[..10])).await.iter().any(|id| id == card));
    assert_eq!(listed(&format!("reference={reference}")).await, [card]);
    assert_eq!(listed(&format!("refunds_since={time}")).await, [card]);
    assert_eq!(listed("reference=pi_unknown").await, [""; 0]);
    for (query, field) in [("from=yesterday", "from"), ("to=2027-02-30", "to"), ("format=xml", "format")] {
        shop.get(&format!("/payments?{query}")).await.expect_problem(400, field);
    }
    shop.get("/payments?reference=%00").await.expect(400);
    shop.send(shop.as_shop("GET", "/payments")).await.expect(403);

    let csv = shop.get("/payments?format=csv").await;
    assert_eq!(csv.headers["content-type"], "text/csv; charset=utf-8");
    assert_eq!(shop.send(shop.as_admin("GET", "/payments").header("accept", "text/csv")).await.text, csv.text);
    let mut lines = csv.text.lines().map(|line| line.split(','));
    let header = lines.next().unwrap();
    let rows: Vec<BTreeMap<_, _>> = lines.map(|cells| header.clone().zip(cells).collect()).collect();
    let columns = ["order_id", "gateway", "status", "amount_cents", "charged_cents", "refunded_cents"];
    assert_eq!(
        rows.iter().map(|row| columns.map(|column| row[column])).collect::<Vec<_>>(),
        [
            [declined, "stripe", "failed", "1000000", "0", "0"],
            [card, "stripe", "succeeded", "1000000", "1000000", "100000"],
            [code, "midtrans", "succeeded", "1000000", "1000000", "0"],
        ]
    );
    assert_eq!(rows[1]["reference"], reference);

    a_long_export_has_every_row_once(&shop, card).await;
    shop.finish().await;
}

async fn a_long_export_has_every_row_once(shop: &Shop, template: &str) {
    let copy = format!(
        "INSERT INTO payments (order_id, status, amount_cents, refunded_cents, reference, created_at, state, book)
         SELECT id, status, amount_cents, refunded_cents, 'copy', created_at,
                replace(state, order_id::text, id::text), book
           FROM payments, (SELECT gen_random_uuid() AS id FROM generate_series(1, 2500)) ids
          WHERE order_id = '{template}'"
    );
    shop.sql("payment", &copy).await;
    let csv = shop.get("/payments?format=csv&reference=copy").await.text;
    let ids: Vec<_> = csv.lines().skip(1).map(|line| &line[..36]).collect();
    assert!(ids.len() == 2500 && ids.is_sorted_by(|a, b| a < b));
    shop.sql("payment", "DELETE FROM payments WHERE reference = 'copy'").await;
}

#[tokio::test]
async fn the_audit_finds_each_kind_of_difference_with_the_gateway() {
    let shop = selling_milk(Shop::builder(Layout::OneProcess)).await;
    let bodies = [CARD, CARD, CARD, CARD, CARD, "gopay", "gopay", CARD].map(milk);
    let ids = futures::future::join_all(bodies.iter().map(|body| paid(&shop, body))).await;
    let [twice, refunded, bounced, unknown, unpaid, refunded_code, _untouched @ ..] = &ids[..] else { unreachable!() };
    let voided = async || {
        let id = awaiting(&shop, &milk("qris")).await;
        cancel(&shop, &id).await;
        id
    };
    let (taken, reopened) = (voided().await, voided().await);
    let other_amount = paid(&shop, &milk(CARD)).await;
    cancel(&shop, bounced).await;
    shop.all_settled().await;
    let compared = async || shop.audit().await["compared_with_gateway"] == 11;
    e2e::eventually("every payment is at rest", compared).await;

    faults(&shop, WebhookMode::None, []).await;
    let intent = async |order_id: &str, amount: i64, confirm: bool| {
        let form = json!({"amount": amount, "currency": "idr", "payment_method": CARD, "confirm": confirm,
            "payment_method_types[]": "card", "metadata[order_id]": order_id});
        at_gateway(&shop, "/v1/payment_intents", form).await["id"].clone()
    };
    let point_at = async |id: &str, reference: Value| {
        let state = format!("jsonb_set(state::jsonb, '{{reference}}', '{reference}')::text");
        assert_eq!(
            shop.sql("payment", &format!("UPDATE payments SET state = {state} WHERE order_id = '{id}'")).await,
            1
        );
    };
    intent(twice, PRICE, true).await;
    let part = json!({"payment_intent": books(&shop, refunded).await.references[0], "amount": 100_000});
    at_gateway(&shop, "/v1/refunds", part).await;
    at_gateway(&shop, &format!("/v2/{refunded_code}/refund"), json!({"amount": 1000})).await;
    shop.gateway.settle_refunds(bounced, RefundOutcome::Failed).await.unwrap();
    point_at(unknown, json!("pi_lost")).await;
    point_at(unpaid, intent("other", PRICE, false).await).await;
    point_at(&other_amount, intent("other", PRICE - 100, true).await).await;
    paid_behind_kasirs_back(&shop, &taken, 10_000).await;
    let charge = json!({"payment_type": "qris", "transaction_details": {"order_id": reopened, "gross_amount": 10_000}});
    at_gateway(&shop, "/v2/charge", charge).await;
    // The second charge is then beyond the first page of the account's intents.
    for _ in 0..100 {
        intent("other", PRICE, true).await;
    }

    shop.kasir(&["audit"]).await.ok();
    let audit = shop.kasir(&["audit", "--gateway", "--json"]).await;
    assert_eq!(audit.code, Some(1), "{audit:?}");
    let violations = audit.json()["violations"].as_array().unwrap().clone();
    let planted = [
        (twice, "also charged it"),
        (refunded, "stripe has refunded 100000"),
        (refunded_code, "midtrans has refunded 1000"),
        (bounced, "stripe has refunded 0"),
        (unknown, "does not know the payment"),
        (unpaid, "as charged, and stripe has not"),
        (&other_amount, "charged 999900 idr"),
        (&taken, "no record of"),
        (&reopened, "can still be paid"),
    ];
    for (id, words) in planted {
        let says_so = |found: &Value| found["subject"] == **id && found["problem"].as_str().unwrap().contains(words);
        assert!(violations.iter().any(says_so), "{words}: {violations:#?}");
    }
    assert!(violations.iter().all(|found| planted.iter().any(|(id, _)| found["subject"] == **id)), "{violations:#?}");
}
