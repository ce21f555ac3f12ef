//! Bounds: on orders in flight, on slow clients, and on what the stream and the journal keep.

use async_nats::jetstream::consumer::pull;
use e2e::{API_KEY, Layout, Shop, basket, eventually, until};
use futures::future::join_all;
use sandbox_gateway::{Fault, FaultPlan, Operation, Rule};
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::load::Load;

#[tokio::test]
async fn checkouts_past_the_limit_are_shed_and_those_accepted_finish() {
    let shop = Shop::builder(Layout::OneProcess).env("KASIR_MAX_IN_FLIGHT", 20).start().await;
    shop.stock("milk", 100_000, 100).await;
    shop.gateway.set_faults(&FaultPlan::rules([Rule::new(Operation::Create, Fault::Stall)])).await.unwrap();
    let body = basket("ani", &[("milk", 1)], "pm_card_visa");
    let answers = join_all((0..60).map(|n| shop.send(shop.checkout_request(&n.to_string(), &body, 0)))).await;

    let shed: Vec<_> = answers.iter().zip(0..).filter(|(answer, _)| answer.status == 503).collect();
    assert_eq!(shed.len(), 40);
    assert!(shed.iter().all(|(answer, _)| answer.headers["retry-after"] == "1"));
    assert_eq!(shop.list("/orders?limit=100").await.len(), 20);
    let (accepted, key) = answers.iter().zip(0..).find(|(answer, _)| answer.status == 202).unwrap();
    let again = shop.send(shop.checkout_request(&format!("{key}"), &body, 0)).await.expect(202);
    assert_eq!(again["order_id"], accepted.body["order_id"], "a key that has an order is not shed");

    shop.gateway.clear_faults().await.unwrap();
    shop.all_settled().await;
    shop.send(shop.checkout_request(&shed[0].1.to_string(), &body, 60)).await.expect(200);
    assert_eq!(shop.list("/orders?status=PAID").await.len(), 21);
    shop.finish().await;
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn slow_and_greedy_clients_are_cut_off_within_a_memory_cap() {
    const CAP_KB: u64 = 300 * 1024;
    let shop = Shop::start().await;
    shop.stock("milk", 100_000, 100).await;
    let send = async |request: String| {
        let mut socket = TcpStream::connect(("127.0.0.1", shop.processes[0].port)).await.unwrap();
        _ = socket.write_all(request.as_bytes()).await;
        let mut answer = Vec::new();
        _ = socket.read_to_end(&mut answer).await;
        String::from_utf8_lossy(&answer).lines().next().unwrap_or("closed").to_owned()
    };
    let head =
        format!("POST /checkout HTTP/1.1\r\nHost: shop\r\nAuthorization: Bearer {API_KEY}\r\nIdempotency-Key: k\r\n");
    let unfinished_bodies =
        join_all((0..200).map(|_| send(format!("{head}Content-Length: 131072\r\n\r\n{}", " ".repeat(131_000)))));
    let endless_bodies =
        join_all((0..100).map(|_| send(format!("{head}Content-Length: 9999999999\r\n\r\n{}", " ".repeat(2_000_000)))));
    let huge_headers = join_all((0..100).map(|_| send(format!("{head}X: {}\r\n\r\n", "x".repeat(1_000_000)))));
    let unfinished_headers = join_all((0..200).map(|_| send(head.clone())));
    let good = basket("ani", &[("milk", 1)], "pm_card_visa");
    let (slow, endless, huge, silent, meanwhile) =
        tokio::join!(unfinished_bodies, endless_bodies, huge_headers, unfinished_headers, shop.checkout(&good));

    meanwhile.expect(200);
    // A refusal may be lost to the reset that follows it.
    for (answers, status) in [(slow, " 408 "), (endless, " 413 "), (huge, " 431 "), (silent, " 408 ")] {
        assert!(answers.iter().all(|line| line.contains(status) || line == "closed"), "{answers:?}");
    }
    let status = std::fs::read_to_string(format!("/proc/{}/status", shop.processes[0].pid().unwrap())).unwrap();
    let peak: u64 = status.split("VmHWM:").nth(1).unwrap().split_whitespace().next().unwrap().parse().unwrap();
    assert!(peak < CAP_KB, "kasir peaked at {peak} kB");
    shop.finish().await;
}

#[tokio::test]
async fn the_stream_and_the_journal_are_trimmed_but_never_past_a_consumer() {
    let builder = Shop::builder(Layout::OneProcess).env("KASIR_STREAM_WINDOW", 7).env("KASIR_JOURNAL_RETENTION", "1s");
    let shop = builder.start().await;
    let tap = shop.tap().await;
    let state = async || tap.stream().await.cached_info().state.clone();
    let idle = pull::Config { durable_name: Some("loyalty".into()), ..Default::default() };
    tap.stream().await.create_consumer(idle).await.unwrap();

    let load = Load::start(&shop).await;
    load.more(50).await;
    load.check(&shop).await;
    eventually("the journal is trimmed", async || shop.sql("order", "SELECT FROM outbox").await == 0).await;
    assert_eq!(state().await.first_sequence, 1);

    // Fill it to the point where intake stops. There is room left to cancel.
    let waiting = shop.checkout(&basket("ani", &[("rice", 1)], "qris")).await.expect(202);
    for _ in 0..101 {
        let publish = async |_| tap.jetstream.publish("checkout.filler.added.x", "".into()).await.unwrap();
        for ack in join_all((0..1000).map(publish)).await {
            ack.await.unwrap();
        }
    }
    let body = basket("budi", &[("nothing", 1)], "qris");
    let refused = until("intake stops", async || shop.checkout(&body).await, |answer| answer.status == 503).await;
    assert!(refused.text.contains("stalled"), "{}", refused.text);
    shop.post(&format!("/orders/{}/cancel", e2e::id_of(&waiting)), json!({})).await.expect(200);
    shop.all_settled().await;

    tap.stream().await.delete_consumer("loyalty").await.unwrap();
    until("the stream is trimmed", state, |state| state.messages <= 110).await;
    until("intake resumes", async || shop.checkout(&body).await, |answer| answer.status == 409).await;
    shop.finish().await;
}

#[tokio::test]
async fn the_stream_keeps_the_newest_orders_whole_and_little_else() {
    const WINDOW: usize = 20;
    let shop = Shop::builder(Layout::Separate { replicas: 2 }).env("KASIR_STREAM_WINDOW", WINDOW).start().await;
    shop.stock("milk", 100_000, 100_000).await;
    let (tap, body) = (shop.tap().await, basket("ani", &[("milk", 1)], "pm_card_visa"));
    let order_more = async || {
        shop.checkout(&body).await.expect(200);
        tap.stream().await.cached_info().state.clone()
    };
    // These have seven events each, so the bound on events alone would keep twice as many.
    until("it is trimmed", order_more, |state| state.first_sequence > 1 && state.messages < 14 * WINDOW as u64).await;
    for order in shop.list(&format!("/orders?limit={WINDOW}")).await.iter().take(WINDOW) {
        let created = format!("checkout.order.created.{}", e2e::id_of(order));
        tap.stream().await.get_last_raw_message_by_subject(&created).await.unwrap();
    }
    shop.finish().await;
}
