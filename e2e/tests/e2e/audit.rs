//! The audit must be able to fail: each kind of violation is planted in turn, found, and taken out again.

use e2e::{Shop, basket, id_of};
use serde_json::json;

const GHOST: &str = "01940000-0000-7000-8000-000000000001";

/// A statement that changes one value inside a row's state.
fn edit(table: &str, id: &str, path: &str, value: &str) -> String {
    format!("UPDATE {table} SET state = jsonb_set(state::jsonb, '{{{path}}}', '{value}')::text WHERE order_id = '{id}'")
}

fn restage(id: &str, from: &str, to: &str) -> String {
    format!("UPDATE holds SET state = json_build_object('{to}', state::json -> '{from}')::text WHERE order_id = '{id}'")
}

fn copy(table: &str, from: &str, to: &str) -> String {
    format!(
        "DELETE FROM {table} WHERE order_id = '{to}';
         CREATE TEMP TABLE row AS SELECT * FROM {table} WHERE order_id = '{from}';
         UPDATE row SET order_id = '{to}'; INSERT INTO {table} SELECT * FROM row"
    )
}

#[tokio::test]
async fn the_audit_finds_each_kind_of_planted_violation() {
    let mut shop = Shop::start().await;
    shop.stock("milk", 1_000_000, 10).await;
    let order = async |method| id_of(&shop.checkout(&basket("ani", &[("milk", 1)], method)).await.body);
    let (paid, declined, refunded) =
        (order("pm_card_visa").await, order("pm_card_chargeDeclined").await, order("pm_card_visa").await);
    shop.settled(&refunded).await;
    shop.post(&format!("/orders/{refunded}/cancel"), json!({})).await.expect(200);
    shop.all_settled().await;
    // Otherwise the services would mend some of this before the audit saw it.
    shop.processes[0].stop().await;

    let unsettle = edit("orders", &paid, "answers", "[]");
    let long_ago = edit("orders", &paid, "quiet_since", "0");
    let watch = format!("UPDATE orders SET due_at = now() WHERE order_id = '{paid}'");
    let undecide = edit("orders", &paid, "order,status", "\"CONFIRMED\"");
    let expire = edit("orders", &paid, "order,expires_at", "\"2020-01-01T00:00:00Z\"");
    let delete = |table: &str, id: &str| format!("DELETE FROM {table} WHERE order_id = '{id}'");
    let plants = [
        ("P1", "after its deadline", "order", "orders", format!("{undecide}; {expire}")),
        ("P1", "no timer", "order", "orders", unsettle.clone()),
        ("P2", "are reserved, but", "inventory", "stock", "UPDATE stock SET reserved = 1".into()),
        ("P2", "are committed, but", "inventory", "stock", "UPDATE stock SET committed = 0".into()),
        ("P2", "oversold", "inventory", "stock", "UPDATE stock SET on_hand = 0".into()),
        ("P2", "PAID, but its stock hold is missing", "inventory", "holds", delete("holds", &paid)),
        ("P2", "PAID, but its stock hold is reserved", "inventory", "holds", restage(&paid, "committed", "reserved")),
        ("P2", "CANCELLED, but its stock hold is committed", "inventory", "holds", copy("holds", &paid, &declined)),
        ("P2", "not what was ordered", "inventory", "holds", edit("holds", &paid, "committed,items,0,quantity", "2")),
        ("P2", "held for an order that does not exist", "inventory", "holds", copy("holds", &paid, GHOST)),
        ("P3", "do not add up", "order", "orders", edit("orders", &paid, "order,discount_cents", "100")),
        ("P3", "never charged", "payment", "payments", delete("payments", &paid)),
        ("P3", "not its total", "payment", "payments", edit("payments", &paid, "amount", "2000000")),
        ("P3", "is owed back", "payment", "payments", edit("payments", &refunded, "refunds", "[]")),
        ("P3", "is refunded, of", "payment", "payments", edit("payments", &refunded, "refunds,0,amount", "2000000")),
        ("P3", "still open", "payment", "payments", edit("payments", &declined, "charge", "\"declined\"")),
        ("P3", "payment for an order that does not exist", "payment", "payments", copy("payments", &paid, GHOST)),
        ("P4", "0 idempotency keys", "order", "checkouts", delete("checkouts", &paid)),
        ("P4", "never told", "notification", "notifications", delete("notifications", &paid)),
        ("P4", "did not happen", "notification", "notifications", copy("notifications", &paid, &declined)),
        ("P5", "cannot be read", "order", "orders", edit("orders", &paid, "order", "7")),
        ("P6", "no person has been asked", "order", "orders", format!("{unsettle}; {long_ago}; {watch}")),
    ];
    for (promise, words, service, table, plant) in plants {
        shop.sql(service, &format!("CREATE TABLE saved AS SELECT * FROM {table}; {plant}")).await;
        let audit = shop.kasir(&["audit"]).await;
        assert_eq!(audit.code, Some(1), "{plant}: {audit:?}");
        assert!(
            audit.stdout.lines().any(|line| line.starts_with(promise) && line.contains(words)),
            "{plant}: {audit:?}"
        );
        shop.sql(service, &format!("DELETE FROM {table}; INSERT INTO {table} SELECT * FROM saved; DROP TABLE saved"))
            .await;
    }

    shop.processes[0].start().await;
    let report = shop.audit().await;
    assert_eq!([&report["orders"], &report["paid"], &report["cancelled"]], [3, 1, 2]);
    shop.finish().await;
}
