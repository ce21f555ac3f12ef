//! Metrics, alerts, traces, logs and the live stream tell the truth about orders.

use std::collections::{BTreeMap, BTreeSet};

use e2e::{Api, Layout, PATIENCE, Peer, Shop, basket, id_of, python, until};
use sandbox_gateway::{Fault, Operation, RefundOutcome, Rule, WebhookMode};
use serde_json::{Value, json};

use crate::paying::*;

const ALERTS: &str = include_str!("../../../deploy/alerts.yml");
const RUNBOOK: &str = include_str!("../../../docs/runbook.md");
const REFERENCE: &str = include_str!("../../../docs/telemetry.md");

const TRACE: &str = "0af7651916cd43dd8448eb211c80319c";
const CALLERS_SPAN: &str = "00ad6b7169203331";

/// Every running process's series, as Prometheus would hold them.
#[derive(Debug)]
struct Metrics(Vec<(String, f64)>);

impl Metrics {
    async fn of(shop: &Shop) -> Self {
        let mut series = Vec::new();
        for process in shop.processes.iter().filter(|process| process.pid().is_some()) {
            let answer = Api::at(&process.url()).get("/metrics").await;
            assert_eq!(answer.status, 200, "{}", answer.text);
            let samples = answer.text.lines().filter(|line| !line.starts_with('#'));
            let samples = samples.map(|line| line.rsplit_once(' ').unwrap());
            series.extend(samples.map(|(name, value)| (name.to_owned(), value.parse().unwrap())));
        }
        Self(series)
    }

    /// The sum of the series that have a selector's name and labels, such as `kasir_parked cause=panic`.
    fn sum(&self, selector: &str) -> Option<f64> {
        let matches = |series: &str| {
            let mut words = selector.split(' ');
            series.split('{').next() == words.next() && words.all(|label| series.replace('"', "").contains(label))
        };
        self.0.iter().filter(|(series, _)| matches(series)).map(|(_, value)| *value).reduce(|sum, value| sum + value)
    }

    fn names(&self) -> BTreeSet<&str> {
        self.0.iter().map(|(series, _)| series.split('{').next().unwrap()).collect()
    }
}

async fn until_metrics(shop: &Shop, expected: &[(&str, i64)]) {
    let expected: Vec<_> = expected.iter().map(|(selector, value)| (*selector, Some(*value as f64))).collect();
    let read = async || {
        let metrics = Metrics::of(shop).await;
        Vec::from_iter(expected.iter().map(|(selector, _)| (*selector, metrics.sum(selector))))
    };
    until(&format!("the metrics are {expected:?}"), read, |found| *found == expected).await;
}

async fn until_above_zero(shop: &Shop, selector: &str) {
    until(selector, async || Metrics::of(shop).await.sum(selector), |found| *found > Some(0.0)).await;
}

#[tokio::test]
async fn each_outcome_is_counted_once_however_many_replicas_and_repeats() {
    let shop = selling_milk(Shop::builder(Layout::Separate { replicas: 2 })).await;
    let (first, _) = tokio::join!(async { paid(&shop, &milk(CARD)).await }, async { paid(&shop, &milk(CARD)).await });
    shop.post(&format!("/orders/{first}/fulfil"), json!({})).await.expect(200);
    shop.checkout(&milk("pm_card_chargeDeclined")).await.expect(409);
    shop.checkout(&basket("ani", &[("unlisted", 1)], CARD)).await.expect(409);
    shop.all_settled().await;
    let tap = shop.tap().await;
    for event in tap.events(&first).await {
        tap.publish(&event).await;
    }
    until_above_zero(&shop, "kasir_events_repeated_total service=inventory-svc").await;
    tap.drained().await;

    let expected = [
        ("kasir_orders_created_total", 4),
        ("kasir_orders_paid_total", 2),
        ("kasir_paid_cents_total", 2 * PRICE),
        ("kasir_orders_fulfilled_total", 1),
        ("kasir_orders_cancelled_total", 2),
        ("kasir_orders_cancelled_total reason=payment_failed", 1),
        ("kasir_orders_cancelled_total reason=unknown_product", 1),
        ("kasir_time_to_paid_seconds_count", 2),
        ("kasir_step_seconds_count step=RESERVE_STOCK answer=stock.reserved", 3),
        ("kasir_step_seconds_count step=CREATE_PAYMENT answer=payment.succeeded", 2),
        ("kasir_events_total service=order-svc", 12),
        ("kasir_gateway_call_seconds_count gateway=stripe call=charge", 3),
        ("kasir_unsettled_orders", 0),
        ("kasir_consumer_lag", 0),
        ("kasir_outbox_age_seconds", 0),
        ("kasir_ready", 24),
    ];
    until_metrics(&shop, &expected).await;
    shop.finish().await;
}

#[tokio::test]
async fn money_in_doubt_and_refunds_owed_show_until_they_are_resolved() {
    let shop = selling_milk(Shop::builder(Layout::OneProcess)).await;
    let refunded = paid(&shop, &milk("pm_card_pendingRefund")).await;
    cancel(&shop, &refunded).await;
    until_metrics(&shop, &[("kasir_refunds_owed", 1), ("kasir_refunds_owed_cents", PRICE)]).await;
    until_above_zero(&shop, "kasir_refunds_owed_age_seconds").await;

    let lost = [Rule::new(Operation::Confirm, Fault::DropReply), Rule::new(Operation::Retrieve, Fault::Unavailable)];
    faults(&shop, WebhookMode::None, lost).await;
    let doubted = shop.place(&milk(CARD)).await;
    let in_doubt =
        [("kasir_unreconciled_payments", 1), ("kasir_unreconciled_cents", PRICE), ("kasir_unsettled_orders", 2)];
    until_metrics(&shop, &in_doubt).await;
    until_above_zero(&shop, "kasir_gateway_calls_total gateway=stripe outcome=failed").await;
    until_above_zero(&shop, "kasir_unsettled_age_seconds").await;

    let log = shop.processes[0].log();
    let mut lines = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    let retry = lines.find(|line| line["order_id"] == doubted).unwrap_or_else(|| panic!("{log}"));
    assert_eq!([&retry["level"], &retry["gateway"], &retry["call"]], ["WARN", "stripe", "charge"]);

    faults(&shop, WebhookMode::Normal, []).await;
    shop.gateway.settle_refunds(&refunded, RefundOutcome::Succeeded).await.unwrap();
    until_metrics(&shop, &[("kasir_unreconciled_cents", 0), ("kasir_refunds_owed_cents", 0)]).await;
    shop.finish().await;
}

#[tokio::test]
async fn an_outage_shows_as_lag_shed_checkouts_an_old_outbox_and_the_missing_dependency() {
    let builder = Shop::builder(Layout::Separate { replicas: 1 }).env("KASIR_MAX_IN_FLIGHT", 1);
    let mut shop = selling_milk(builder).await;
    shop.kill("inventory").await;
    let id = shop.place(&milk(CARD)).await;
    shop.checkout(&milk(CARD)).await.expect(503);
    until_metrics(&shop, &[("kasir_checkouts_shed_total reason=too_many", 1)]).await;
    until_above_zero(&shop, "kasir_consumer_lag consumer=inventory-svc").await;

    shop.nats.take().unwrap().stop().await;
    cancel(&shop, &id).await;
    until_metrics(&shop, &[("kasir_ready dependency=NATS", 0), ("kasir_ready dependency=PostgreSQL", 5)]).await;
    until_above_zero(&shop, "kasir_outbox_age_seconds service=order-svc").await;
    shop.restart_nats().await;

    shop.postgres.take().unwrap().stop().await;
    until_metrics(&shop, &[("kasir_ready dependency=PostgreSQL", 0), ("kasir_gauges_read", 0)]).await;
    shop.restart_postgres().await;
    shop.restart("inventory").await;
    shop.finish().await;
}

fn metrics_named(text: &str) -> BTreeSet<&str> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    words.filter(|word| word.starts_with("kasir_")).collect()
}

#[tokio::test]
async fn alerts_and_docs_name_only_metrics_that_exist_and_each_alert_has_a_runbook_entry() {
    let (shop, _collector) = traced_shop(Layout::OneProcess).await;
    paid(&shop, &milk(CARD)).await;
    shop.tap().await.publish_raw("checkout.stock.reserved.junk", b"junk".to_vec()).await;
    until_metrics(&shop, &[("kasir_parked service=order-svc cause=unreadable_event", 1)]).await;

    let metrics = Metrics::of(&shop).await;
    let series = metrics.names();
    assert_eq!(Vec::from_iter(metrics_named(ALERTS).difference(&series)), [] as [&&str; 0]);
    let family = |name| ["_bucket", "_count", "_sum"].iter().fold(name, |name: &str, end| name.trim_end_matches(end));
    let families = BTreeSet::from_iter(series.into_iter().map(family));
    assert_eq!(BTreeSet::from_iter(metrics_named(REFERENCE).into_iter().map(family)), families);
    assert!(metrics_named(RUNBOOK).into_iter().map(family).all(|name| families.contains(name)));

    let alerts = Vec::from_iter(ALERTS.lines().filter_map(|line| line.trim().strip_prefix("- alert: ")));
    assert_eq!(alerts, Vec::from_iter(RUNBOOK.lines().filter_map(|line| line.strip_prefix("## "))));
    assert!(alerts.iter().all(|alert| ALERTS.contains(&format!("runbook.md#{}\n", alert.to_lowercase()))));

    shop.kasir(&["parked", "resolve", "--all", "--reason", "junk"]).await.ok();
    assert_eq!(Metrics::of(&shop).await.sum("kasir_parked"), None);
    shop.finish().await;
}

async fn traced_shop(layout: Layout) -> (Shop, Peer) {
    let collector = Peer::start(python().await.arg("trace_collector.py")).await;
    let builder = Shop::builder(layout).env("OTEL_EXPORTER_OTLP_HEADERS", "x-token=t0ken");
    let endpoint = format!("http://127.0.0.1:{}", collector.port);
    (selling_milk(builder.env("OTEL_EXPORTER_OTLP_ENDPOINT", endpoint)).await, collector)
}

async fn place_traced(shop: &Shop, body: &Value, flags: &str) -> String {
    let request = shop.checkout_request(flags, body, 0);
    id_of(&shop.send(request.header("traceparent", format!("00-{TRACE}-{CALLERS_SPAN}-{flags}"))).await.expect(202))
}

/// Waits for a span for each event in the order's log, and returns all its spans by id.
async fn spans_of(shop: &Shop, collector: &Peer, order_id: &str) -> BTreeMap<String, Value> {
    let events = shop.log(order_id).await.len();
    let of_order =
        async || Vec::from_iter(collector.received().into_iter().filter(|it| it["kasir.order_id"] == order_id));
    let has_all = |spans: &Vec<Value>| spans.iter().filter(|span| span["kasir.step"].is_string()).count() == events;
    let spans = until("each event has one span", of_order, has_all).await;
    spans.into_iter().map(|span| (span["id"].as_str().unwrap().into(), span)).collect()
}

/// Each span as `service: name < parent`.
fn tree(spans: &BTreeMap<String, Value>) -> BTreeSet<String> {
    let line = |span: &Value| {
        let [service, name, parent] = ["service.name", "name", "parent"].map(|key| span[key].as_str().unwrap());
        format!("{service}: {name} < {}", spans.get(parent).map_or(parent, |parent| parent["name"].as_str().unwrap()))
    };
    spans.values().map(line).collect()
}

e2e::in_both_layouts!(one_trace_follows_an_order_from_its_caller_through_every_service);

async fn one_trace_follows_an_order_from_its_caller_through_every_service(layout: Layout) {
    let (shop, collector) = traced_shop(layout).await;
    shop.put("/coupons/SAVE", json!({"percent_off": 10})).await.expect(200);
    let mut body = milk(CARD);
    (body["coupon_code"], body["delivery"]) = (json!("SAVE"), json!({"address": "Jl. Contoh 1"}));
    faults(&shop, WebhookMode::None, []).await;
    let (unsampled, id) = tokio::join!(place_traced(&shop, &body, "00"), place_traced(&shop, &body, "01"));
    shop.all_settled().await;
    let tap = shop.tap().await;
    tap.publish(&tap.events(&id).await[0]).await;
    until_above_zero(&shop, "kasir_events_repeated_total service=inventory-svc").await;

    // Each service sends its spans in turn, so this order's come after any of the others'.
    let untraced = paid(&shop, &body).await;
    let own = spans_of(&shop, &collector, &untraced).await;
    assert!(own.values().all(|span| span["trace"] == untraced.replace('-', "")), "{own:#?}");
    assert!(tree(&own).contains("order-svc: order.created < "), "{own:#?}");

    let spans = spans_of(&shop, &collector, &id).await;
    let is_sound = |span: &Value| span["trace"] == TRACE && span["token"] == "t0ken" && span["nanoseconds"].is_u64();
    assert!(spans.values().all(is_sound), "{spans:#?}");
    let (confirmed, rest) = tree(&spans).into_iter().partition::<Vec<_>, _>(|line| line.contains("order.confirmed <"));
    assert!(matches!(&confirmed[..], [after_last_hold] if after_last_hold.ends_with(".reserved")), "{confirmed:?}");
    let expected = [
        "coupon-svc: coupon.redeemed < order.paid",
        "coupon-svc: coupon.reserved < order.created",
        "inventory-svc: stock.committed < order.paid",
        "inventory-svc: stock.reserved < order.created",
        "notification-svc: notification.queued < order.paid",
        &format!("order-svc: order.created < {CALLERS_SPAN}"),
        "order-svc: order.paid < payment.succeeded",
        "payment-svc: payment.succeeded < order.confirmed",
        "payment-svc: stripe charge < order.confirmed",
        "payment-svc: stripe open < order.confirmed",
        "shipping-svc: delivery.reserved < order.created",
        "shipping-svc: dispatch.requested < order.paid",
    ];
    assert_eq!(rest, expected);
    assert!(collector.received().iter().all(|span| span["kasir.order_id"] != unsampled));
    shop.finish().await;
}

#[tokio::test]
async fn retries_and_parked_work_stay_in_the_callers_trace_and_a_stop_sends_the_last_spans() {
    let (mut shop, collector) = traced_shop(Layout::OneProcess).await;
    faults(&shop, WebhookMode::None, [Rule::new(Operation::Create, Fault::Unavailable).times(1)]).await;
    shop.sql("inventory", "ALTER TABLE stock ADD CONSTRAINT curse CHECK (reserved = 0)").await;
    let id = place_traced(&shop, &milk(CARD), "01").await;
    until_logged(&shop, &id, "step.parked").await;
    shop.sql("inventory", "ALTER TABLE stock DROP CONSTRAINT curse").await;
    shop.settled(&id).await;
    shop.post(&format!("/orders/{id}/fulfil"), json!({})).await.expect(200);
    assert!(shop.processes[0].stop().await.success());
    shop.processes[0].start().await;
    shop.settled(&id).await;

    let spans = spans_of(&shop, &collector, &id).await;
    let has_parent =
        |span: &Value| span["parent"] == CALLERS_SPAN || spans.contains_key(span["parent"].as_str().unwrap());
    assert!(spans.values().all(|span| span["trace"] == TRACE && has_parent(span)), "{spans:#?}");
    let failed = spans.values().filter(|span| span["error"].is_string()).map(|span| span["name"].as_str().unwrap());
    assert_eq!(BTreeSet::from_iter(failed), ["step.parked", "stripe open"].into());
    shop.finish().await;
}

#[tokio::test]
async fn a_collector_that_never_answers_holds_up_neither_orders_nor_a_stop() {
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let endpoint = format!("http://{}", silent.local_addr().unwrap());
    let mut shop = selling_milk(Shop::builder(Layout::OneProcess).env("OTEL_EXPORTER_OTLP_ENDPOINT", endpoint)).await;
    paid(&shop, &milk(CARD)).await;
    paid(&shop, &milk(CARD)).await;
    assert!(shop.processes[0].stop().await.success());
    let log = shop.processes[0].log();
    assert!(log.contains("spans that the collector has not taken") && !log.contains("work in hand"), "{log}");

    drop(silent);
    shop.processes[0].start().await;
    paid(&shop, &milk(CARD)).await;
    until_above_zero(&shop, "kasir_spans_total outcome=dropped").await;
    shop.finish().await;
}

/// A client of `GET /orders/{id}/events`.
struct Follower {
    response: reqwest::Response,
    unread: Vec<u8>,
}

impl Follower {
    async fn start(replica: &Api, order_id: &str, last_id: Option<&str>) -> Self {
        let request = replica.as_shop("GET", &format!("/orders/{order_id}/events"));
        let request = last_id.into_iter().fold(request, |request, id| request.header("last-event-id", id));
        Self { response: request.timeout(PATIENCE).send().await.unwrap(), unread: Vec::new() }
    }

    /// The next message's id and data, or None at the stream's end.
    async fn next(&mut self) -> Option<(String, Value)> {
        loop {
            let Some(end) = self.unread.windows(2).position(|pair| pair == b"\n\n") else {
                self.unread.extend(self.response.chunk().await.unwrap()?);
                continue;
            };
            let message = String::from_utf8(self.unread.drain(..end + 2).collect()).unwrap();
            let field = |name| message.lines().find_map(|line| line.strip_prefix(name));
            if let (Some(id), Some(data)) = (field("id: "), field("data: ")) {
                return Some((id.into(), serde_json::from_str(data).unwrap()));
            }
        }
    }

    async fn rest(mut self) -> Vec<(String, Value)> {
        let mut messages = Vec::new();
        while let Some(message) = self.next().await {
            messages.push(message);
        }
        messages
    }
}

#[tokio::test]
async fn an_orders_progress_streams_and_resumes_on_another_replica() {
    let mut shop = selling_milk(Shop::builder(Layout::Separate { replicas: 2 })).await;
    let replicas: Vec<_> = shop.processes_of("order").map(|process| Api::at(&process.url())).collect();
    let id = awaiting(&shop, &milk("qris")).await;

    let mut first = Follower::start(&replicas[0], &id, None).await;
    assert_eq!(first.response.headers()["content-type"], "text/event-stream");
    let (seen, progress) = first.next().await.unwrap();
    assert_eq!([&progress["status"], &progress["current_step"]], ["CONFIRMED", "CREATE_PAYMENT"]);
    shop.processes_of("order").next().unwrap().stop().await;
    assert_eq!(first.rest().await, [], "a replica that stops ends its streams");

    let resumed = Follower::start(&replicas[1], &id, Some(&seen)).await;
    shop.gateway.pay(&id).await.unwrap();
    let messages = resumed.rest().await;
    let ids = Vec::from_iter(
        [&seen].into_iter().chain(messages.iter().map(|(id, _)| id)).map(|id| id.parse::<u32>().unwrap()),
    );
    assert!(ids.is_sorted() && ids[0] < ids[1], "nothing that was seen comes again: {ids:?}");
    shop.processes_of("order").next().unwrap().start().await;
    let last = messages.last().unwrap();
    assert_eq!(last.1, shop.get(&format!("/orders/{id}/saga")).await.expect(200));
    assert_eq!([&last.1["status"], &last.1["settled"]], [&json!("PAID"), &json!(true)]);

    assert_eq!(Follower::start(&replicas[0], &id, Some(&seen)).await.rest().await, std::slice::from_ref(last));
    assert_eq!(Follower::start(&replicas[0], &id, Some(&last.0)).await.response.status(), 204);
    shop.get("/orders/01940000-0000-7000-8000-000000000001/events").await.expect(404);
    shop.finish().await;
}
