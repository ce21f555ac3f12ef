//! What cannot finish by itself goes to a person, and holds up nothing else.

use async_nats::jetstream::consumer::pull;
use e2e::{Layout, Shop, basket, id_of, until};
use futures::future::join_all;
use serde_json::{Value, json};

const PENDING_LIMIT: i64 = 20;
const POISONED: usize = 50;

async fn parked_until(shop: &Shop, count: usize) -> Vec<Value> {
    until("that many are parked", async || shop.parked().await, |parked| parked.len() == count).await
}

#[tokio::test]
async fn more_poison_than_the_pending_limit_is_parked_and_takes_effect_once_when_retried() {
    let shop = Shop::start().await;
    shop.stock("milk", 100_000, 100).await;
    shop.stock("cursed", 100_000, 100).await;
    let tap = shop.tap().await;
    let consumer = tap.stream().await.get_consumer::<pull::Config>("inventory-svc").await.unwrap();
    let mut config = consumer.cached_info().config.clone();
    config.max_ack_pending = PENDING_LIMIT;
    tap.stream().await.update_consumer(config).await.unwrap();
    shop.sql("inventory", "ALTER TABLE stock ADD CONSTRAINT curse CHECK (product_id <> 'cursed' OR reserved = 0)")
        .await;
    // Or order-svc's reminders would mend these by themselves as soon as the curse is lifted.
    shop.sql(
        "order",
        "CREATE FUNCTION doze() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN NEW.due_at = now() + '1h'; RETURN NEW; END $$;
         CREATE TRIGGER doze BEFORE INSERT ON orders FOR EACH ROW EXECUTE FUNCTION doze()",
    )
    .await;

    let cursed = basket("ani", &[("milk", 1), ("cursed", 1)], "pm_card_visa");
    let ids = join_all((0..POISONED).map(|_| shop.place(&cursed))).await;
    tap.publish_raw("checkout.stock.reserved.junk", b"\xff\x00 not JSON \x1b[2J".to_vec()).await;
    shop.checkout(&basket("budi", &[("milk", 1)], "pm_card_visa")).await.expect(200);

    let parked = parked_until(&shop, POISONED + 1).await;
    let mistyped = shop.kasir(&["parked", "list", "--cause", "databse"]).await.stderr;
    assert!(mistyped.contains("what waits has database"), "{mistyped}");
    let listing = shop.kasir(&["parked", "list"]).await.ok().stdout;
    assert!(listing.contains("database: 50 at RESERVE_STOCK in inventory-svc"), "{listing}");
    let saga = shop.until(&format!("/orders/{}/saga", ids[0]), |saga| saga["needs_human"].is_string()).await;
    assert!(saga["needs_human"].as_str().unwrap().contains("curse"), "{saga}");
    assert_eq!(saga["current_step"], "RESERVE_STOCK");

    assert_eq!(shop.kasir(&["parked", "retry", &ids[0], "--by", "budi"]).await.code, Some(1), "it still fails");
    shop.sql("inventory", "ALTER TABLE stock DROP CONSTRAINT curse").await;
    let retried = shop
        .kasir(&["parked", "retry", "--cause", "database", "--by", "sari", "--reason", "curse lifted", "--json"])
        .await;
    assert_eq!(retried.ok().json()["closed"], POISONED);
    shop.all_settled().await;
    assert_eq!([shop.levels("cursed").await, shop.levels("milk").await], [[100, 0, 50, 50], [100, 0, 51, 49]]);
    assert_eq!(shop.get(&format!("/orders/{}/saga", ids[0])).await.expect(200)["needs_human"], Value::Null);
    let record = &shop.kasir(&["parked", "show", &ids[0], "--json"]).await.ok().json()["data"][0];
    let [first, second] = [0, 1].map(|n| &record["requests"][n]);
    assert_eq!([&first["by"], &second["by"], &second["reason"]], ["budi", "sari", "curse lifted"]);
    assert_eq!(record["outcome"], "done");
    assert_eq!(record["attempts"], 2);

    let junk = parked.iter().find(|item| item["cause"] == "unreadable_event").unwrap()["id"].as_str().unwrap();
    let shown = shop.kasir(&["parked", "show", junk]).await.ok().stdout;
    assert!(shown.contains("not JSON") && !shown.contains('\x1b'), "{shown}");
    assert_eq!(shop.kasir(&["parked", "resolve", junk]).await.code, Some(2), "a reason is required");
    shop.kasir(&["parked", "resolve", junk, "--reason", "a stray publisher"]).await.ok();
    shop.finish().await;
}

#[tokio::test]
async fn a_panic_or_an_unreadable_row_stops_only_its_own_order() {
    let shop = Shop::start().await;
    shop.stock("milk", 100_000, 100).await;
    let body = basket("ani", &[("milk", 1)], "pm_card_visa");
    let ids: Vec<_> = join_all((0..10).map(|_| shop.checkout(&body)))
        .await
        .into_iter()
        .map(|answer| id_of(&answer.expect(200)))
        .collect();
    shop.all_settled().await;
    let tap = shop.tap().await;

    // Without its book, notification-svc's rules panic when they repeat an answer.
    shop.sql("notification", &format!(r#"CREATE TABLE saved AS SELECT * FROM notifications; UPDATE notifications SET book = '{{"said":[]}}' WHERE order_id = '{}'"#, ids[0])).await;
    shop.sql(
        "inventory",
        &format!(
            "CREATE TABLE saved AS SELECT * FROM holds; UPDATE holds SET state = '7' WHERE order_id = '{}'",
            ids[1]
        ),
    )
    .await;
    for id in &ids {
        tap.publish(tap.events(id).await.iter().find(|event| event["type"] == "order.paid").unwrap()).await;
    }
    shop.checkout(&body).await.expect(200);
    let parked = parked_until(&shop, 2).await;
    let mut found: Vec<_> = parked.iter().map(|item| json!([item["cause"], item["order_id"]])).collect();
    found.sort_by_key(ToString::to_string);
    assert_eq!(found, [json!(["panic", ids[0]]), json!(["unreadable_row", ids[1]])]);

    for (service, table) in [("notification", "notifications"), ("inventory", "holds")] {
        shop.sql(
            service,
            &format!("UPDATE {table} t SET state = s.state, book = s.book FROM saved s WHERE s.order_id = t.order_id"),
        )
        .await;
    }
    shop.kasir(&["parked", "retry", "--all"]).await.ok();
    shop.finish().await;
}

#[tokio::test]
async fn a_shelf_that_somebody_keeps_locked_holds_up_only_the_orders_for_it() {
    let shop = Shop::start().await;
    tokio::join!(shop.stock("milk", 100_000, 100), shop.stock("tea", 100_000, 100));
    let mut lock = shop.database("inventory").await.begin().await.unwrap();
    sqlx::query("SELECT FROM stock WHERE product_id = 'milk' FOR UPDATE").execute(&mut *lock).await.unwrap();
    let milk = basket("ani", &[("milk", 1)], "pm_card_visa");
    for key in 0..20 {
        let checkout = shop.as_shop("POST", "/checkout").header("idempotency-key", key);
        shop.send(checkout.header("prefer", "respond-async").json(&milk)).await.expect(202);
    }
    e2e::eventually("each is tried again", async || shop.processes[0].log().matches("left for later").count() > 40)
        .await;

    shop.checkout(&basket("budi", &[("tea", 1)], "pm_card_visa")).await.expect(200);
    lock.rollback().await.unwrap();
    shop.all_settled().await;
    assert_eq!(shop.audit().await["paid"], 21);
    shop.finish().await;
}

#[tokio::test]
async fn a_row_that_somebody_keeps_locked_holds_up_only_its_own_order() {
    let shop = Shop::start().await;
    shop.stock("milk", 100_000, 100).await;
    let waiting = id_of(&shop.checkout(&basket("ani", &[("milk", 1)], "qris")).await.expect(202));
    let mut lock = shop.database("order").await.begin().await.unwrap();
    sqlx::query("SELECT FROM orders FOR UPDATE").execute(&mut *lock).await.unwrap();
    shop.gateway.pay(&waiting).await.unwrap();
    e2e::eventually("it is set aside", async || shop.processes[0].log().contains("left for later")).await;

    shop.checkout(&basket("budi", &[("milk", 1)], "pm_card_visa")).await.expect(200);
    lock.rollback().await.unwrap();
    assert_eq!(shop.settled(&waiting).await["status"], "PAID");
    shop.finish().await;
}

#[tokio::test]
async fn an_outage_is_raised_by_age_cannot_be_dismissed_and_clears_itself() {
    let mut shop = Shop::builder(Layout::Separate { replicas: 1 }).env("KASIR_ALERT_AFTER", "2s").start().await;
    shop.stock("milk", 100_000, 100).await;
    shop.kill("inventory").await;
    let id = shop.place(&basket("ani", &[("milk", 1)], "pm_card_visa")).await;

    let raised = parked_until(&shop, 1).await.remove(0);
    assert_eq!((&raised["cause"], &raised["retrying"]), (&json!("unanswered"), &json!(true)));
    assert!(
        shop.kasir(&["trace", &id]).await.ok().stdout.contains("Needs a person: no final answer from inventory-svc")
    );
    shop.kasir(&["parked", "resolve", &id, "--reason", "looking into it"]).await.ok();
    assert_ne!(parked_until(&shop, 1).await[0]["id"], raised["id"], "it is still unanswered");
    let announcements = shop.tap().await.messages(&format!("checkout.order.created.{id}")).await;
    assert!(announcements.len() <= 2, "reminders piled onto the backlog: {}", announcements.len());

    shop.restart("inventory").await;
    assert_eq!(shop.settled(&id).await["status"], "PAID");
    assert_eq!(shop.sql("inventory", "SELECT FROM parked").await, 0);
    shop.finish().await;
}
