//! Crashes, lost events and a broker that forgets.

use std::process::Command;

use e2e::{Layout, SERVICES, Shop, basket, eventually, id_of, in_both_layouts};
use futures::future::join_all;
use serde_json::json;

use crate::load::Load;

in_both_layouts!(a_kill_under_load_loses_nothing);

async fn a_kill_under_load_loses_nothing(layout: Layout) {
    let mut shop = Shop::builder(layout).env("KASIR_GATEWAY_TIMEOUT", "2s").start().await;
    let load = Load::start(&shop).await;
    for victim in ["order", "payment", "inventory"] {
        load.more(60).await;
        shop.kill(victim).await;
        shop.restart(victim).await;
    }
    load.more(60).await;
    for id in load.check(&shop).await {
        let log = shop.log(&id).await;
        assert!(log.contains(&"stock.reserved".into()) && log.contains(&"notification.queued".into()), "{log:?}");
    }
    shop.finish().await;
}

#[tokio::test]
async fn a_database_crash_under_load_loses_nothing_and_parks_nothing() {
    let mut shop = Shop::start().await;
    let load = Load::start(&shop).await;
    load.more(60).await;
    drop(shop.postgres.take());
    eventually("kasir says what is missing", async || shop.get("/readyz").await.text.contains("PostgreSQL")).await;
    shop.restart_postgres().await;
    load.more(60).await;
    load.check(&shop).await;
    for service in SERVICES {
        assert_eq!(shop.sql(service, "SELECT FROM parked").await, 0);
    }
    shop.finish().await;
}

#[tokio::test]
async fn a_graceful_stop_publishes_all_that_it_committed() {
    let mut shop = Shop::start().await;
    let load = Load::start(&shop).await;
    load.more(60).await;
    assert!(shop.processes[0].stop().await.success());
    for service in SERVICES {
        assert_eq!(shop.sql(service, "SELECT FROM outbox WHERE NOT published").await, 0, "{service}");
    }
    shop.processes[0].start().await;
    load.check(&shop).await;
    shop.finish().await;
}

#[tokio::test]
async fn a_broker_that_returns_with_an_older_store_or_none_loses_no_order() {
    let mut shop = Shop::start().await;
    let (store, older) = (shop.path("nats/data"), shop.path("older-store"));
    let load = Load::start(&shop).await;
    load.more(40).await;
    shop.nats.take().unwrap().stop().await;
    assert!(Command::new("cp").arg("-R").args([&store, &older]).status().unwrap().success());
    eventually("kasir says what is missing", async || shop.get("/readyz").await.text.contains("NATS")).await;
    shop.restart_nats().await;

    for replacement in [Some(older), None] {
        load.more(60).await;
        drop(shop.nats.take());
        std::fs::rename(&store, shop.path(&format!("lost-{}", replacement.is_some()))).unwrap();
        replacement.inspect(|older| std::fs::rename(older, &store).unwrap());
        shop.restart_nats().await;
    }
    load.more(60).await;
    let ids = load.check(&shop).await;

    // The journal has refilled the stream, even for an order that was settled before the loss.
    let tap = shop.tap().await;
    let logged = shop.log(&ids[0]).await;
    eventually("the first order can be traced again", async || {
        let events = tap.events(&ids[0]).await;
        logged.iter().all(|kind| events.iter().any(|event| event["type"] == *kind))
    })
    .await;
    shop.finish().await;
}

/// With the journal gone too, only announcing until answered can repair these.
#[tokio::test]
async fn an_event_that_is_lost_for_good_is_announced_again_with_the_same_id() {
    let mut shop = Shop::builder(Layout::Separate { replicas: 1 }).start().await;
    shop.stock("milk", 100_000, 5).await;
    let tap = shop.tap().await;
    let paid = id_of(&shop.checkout(&basket("ani", &[("milk", 1)], "pm_card_visa")).await.expect(200));
    shop.settled(&paid).await;

    for service in ["inventory", "payment"] {
        shop.processes_of(service).next().unwrap().stop().await;
    }
    let placed = shop.place(&basket("budi", &[("milk", 2)], "pm_card_visa")).await;
    shop.post(&format!("/orders/{paid}/cancel"), json!({})).await.expect(200);
    shop.until(&format!("/notifications?order_id={paid}"), |told| told["data"][1].is_object()).await;
    let lost = tap.events(&placed).await.remove(0);
    tap.stream().await.purge().await.unwrap();
    for service in ["inventory", "payment"] {
        shop.sql(service, "DELETE FROM outbox").await;
        shop.restart(service).await;
    }

    assert_eq!(shop.settled(&placed).await["status"], "PAID");
    assert_eq!(tap.events(&placed).await[0], lost);
    shop.settled(&paid).await;
    assert_eq!(shop.gateway.entry(&paid).await.unwrap().unwrap().refunds, 1);
    assert_eq!(shop.levels("milk").await, [5, 0, 2, 3]);
    shop.finish().await;
}

#[tokio::test]
async fn one_commit_held_back_behind_fifty_later_ones_is_not_lost() {
    let shop = Shop::builder(Layout::Separate { replicas: 2 }).start().await;
    shop.stock("milk", 100_000, 100).await;
    // The slow order's transaction has written everything, and waits at its commit for a lock that the test holds.
    shop.sql(
        "order",
        "CREATE FUNCTION hold_back() RETURNS trigger LANGUAGE plpgsql SET lock_timeout = 0
             AS $$ BEGIN PERFORM pg_advisory_xact_lock(7); RETURN NULL; END $$;
         CREATE CONSTRAINT TRIGGER hold_back AFTER INSERT ON checkouts INITIALLY DEFERRED
             FOR EACH ROW WHEN (NEW.user_id = 'slow') EXECUTE FUNCTION hold_back()",
    )
    .await;
    let mut gate = shop.database("order").await.acquire().await.unwrap().detach();
    sqlx::query("SELECT pg_advisory_lock(7)").execute(&mut gate).await.unwrap();

    let replicas: Vec<_> = shop
        .processes
        .iter()
        .filter(|process| process.name == "order-svc")
        .map(|process| e2e::Api::at(&process.url()))
        .collect();
    let slow = async { replicas[0].checkout(&basket("slow", &[("milk", 1)], "pm_card_visa")).await.expect(200) };
    let later = async {
        let waiting = "SELECT FROM pg_locks WHERE locktype = 'advisory' AND NOT granted";
        eventually("the commit is held back", async || shop.sql("order", waiting).await == 1).await;
        let body = basket("quick", &[("milk", 1)], "pm_card_visa");
        let ids = join_all((0..50).map(|_| replicas[1].place(&body))).await;
        drop(gate);
        ids
    };
    let (slow, mut ids) = tokio::join!(slow, later);
    ids.push(id_of(&slow));
    for id in &ids {
        assert_eq!(shop.settled(id).await["status"], "PAID");
        assert_eq!(shop.log(id).await.len(), 7);
    }
    shop.finish().await;
}

#[tokio::test]
async fn a_backlog_behind_a_million_published_rows_drains_while_new_orders_finish() {
    let mut shop = Shop::start().await;
    shop.processes[0].stop().await;
    // Of a type that nobody hears, written an hour ago.
    shop.sql(
        "notification",
        r#"INSERT INTO outbox (id, published, events)
           SELECT (lpad(to_hex((extract(epoch FROM now()) * 1000)::bigint - 3600000), 12, '0') || lpad(to_hex(n), 20, '0'))::uuid,
                  n <= 1000000,
                  CASE WHEN n <= 1000000 THEN '{-}' ELSE ARRAY['{"type":"old.news","subject":"01940000-0000-7000-8000-000000000001"}'] END
           FROM generate_series(1, 1050000) AS n"#,
    )
    .await;
    shop.processes[0].start().await;
    let load = Load::start(&shop).await;
    load.more(50).await;
    load.check(&shop).await;
    eventually("the backlog is published", async || {
        shop.sql("notification", "SELECT FROM outbox WHERE NOT published LIMIT 1").await == 0
    })
    .await;
    let stream = shop.tap().await.stream().await;
    let mut subjects = stream.info_with_subjects("checkout.old.news.*").await.unwrap();
    assert!(futures::StreamExt::next(&mut subjects).await.unwrap().unwrap().1 >= 50_000);
    shop.finish().await;
}

#[tokio::test]
async fn a_replay_changes_no_outcome_and_a_rebuild_restores_the_log() {
    let shop = Shop::start().await;
    let load = Load::start(&shop).await;
    load.more(40).await;
    shop.kasir(&["saga-log", "rebuild"]).await.ok();
    let ids = load.check(&shop).await;
    let everything = async || {
        let sagas =
            join_all(ids.iter().map(async |id| shop.get(&format!("/orders/{id}/saga")).await.expect(200))).await;
        let told = shop.list(&format!("/notifications?order_id={}", ids[0])).await;
        (
            sagas,
            told,
            shop.list("/orders?limit=1000").await,
            shop.levels("rice").await,
            shop.gateway.ledger().await.unwrap(),
        )
    };
    let (before, tap) = (everything().await, shop.tap().await);
    let stored = tap.stream().await.cached_info().state.messages;

    shop.kasir(&["replay", "--since", "1h"]).await.ok();
    tap.drained().await;
    assert!(tap.stream().await.cached_info().state.messages >= 2 * stored);
    assert_eq!(everything().await, before);

    shop.sql("order", "DELETE FROM saga_log WHERE source <> 'order-svc'; UPDATE saga_log SET status = 'FAILED'").await;
    assert_ne!(everything().await, before);
    shop.kasir(&["saga-log", "rebuild"]).await.ok();
    assert_eq!(everything().await, before);
    shop.finish().await;
}
