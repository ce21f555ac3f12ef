//! Notifications, delivered to aiosmtpd and verified by the Standard Webhooks reference library.

use std::collections::{BTreeMap, BTreeSet};

use e2e::{Builder, Layout, Output, Peer, Shop, basket, free_port, id_of, in_both_layouts, python, until};
use futures::future::join_all;
use serde_json::{Value, json};
use tokio::net::TcpListener;

in_both_layouts!(a_cancellation_waits_behind_a_paid_that_is_being_sent, a_rush_is_delivered_once_each);

const PRICE: i64 = 1_850_000;
const SECRET: &str = "whsec_bmV3LXNlY3JldC1mb3ItdGhlLXRlc3RzLW9ubHk=";
const OLD_SECRET: &str = "whsec_b2xkLXNlY3JldC1mb3ItdGhlLXRlc3RzLW9ubHk=";
const WRONG_SECRET: &str = "whsec_YmFkLXNlY3JldC1mb3ItdGhlLXRlc3RzLW9ubHk=";

async fn mail_server(options: &[&str]) -> Peer {
    Peer::start(python().await.arg("mail_server.py").args(options)).await
}

/// It answers with these statuses first.
async fn receiver(statuses: &[&str]) -> Peer {
    let secrets = [SECRET, OLD_SECRET, WRONG_SECRET].join(",");
    Peer::start(python().await.arg("webhook_receiver.py").args(statuses).env("WEBHOOK_SECRETS", secrets)).await
}

trait Channels {
    fn mailing(self, port: u16) -> Self;
    fn calling(self, receiver: &Peer) -> Self;
}

impl Channels for Builder {
    fn mailing(self, port: u16) -> Self {
        self.env("KASIR_SMTP_URL", format!("smtp://127.0.0.1:{port}")).env("KASIR_MAIL_FROM", "toko@shop.example")
    }

    fn calling(self, receiver: &Peer) -> Self {
        self.env("KASIR_WEBHOOK_URL", format!("http://127.0.0.1:{}/kasir", receiver.port))
            .env("KASIR_WEBHOOK_SECRET", SECRET)
    }
}

fn one_process() -> Builder {
    Shop::builder(Layout::OneProcess)
}

async fn open(builder: Builder) -> Shop {
    let shop = builder.start().await;
    shop.stock("milk", PRICE, 1000).await;
    shop
}

fn order_for(name: &str) -> Value {
    let mut body = basket(name, &[("milk", 2)], "pm_card_visa");
    body["email"] = json!(format!("{name}@example.com"));
    body
}

/// Returns once the order is paid and settled.
async fn buy(shop: &Shop, name: &str) -> String {
    let id = id_of(&shop.checkout(&order_for(name)).await.expect(200));
    shop.settled(&id).await;
    id
}

async fn cancel(shop: &Shop, id: &str) {
    shop.post(&format!("/orders/{id}/cancel"), json!({"reason": "suspected fraud"})).await.expect(200);
    shop.settled(id).await;
}

/// The order's notifications, once they satisfy the condition.
async fn told(shop: &Shop, id: &str, is_done: impl Fn(&Value) -> bool) -> Value {
    shop.until(&format!("/notifications?order_id={id}"), |page| is_done(&page["data"])).await["data"].take()
}

async fn first_is(shop: &Shop, id: &str, channel: &str, status: &str) -> Value {
    told(shop, id, |told| told[0][channel]["status"] == status).await[0].take()
}

async fn parked(shop: &Shop, cause: &str) -> Value {
    let find = async || shop.parked().await.into_iter().find(|item| item["cause"] == cause);
    until(&format!("{cause} is shown"), find, Option::is_some).await.unwrap()
}

/// Stops the one process, and starts it again with these settings changed. An empty value unsets one.
async fn restart_with(shop: &mut Shop, changes: &[(&str, &str)]) {
    let process = &mut shop.processes[0];
    assert!(process.stop().await.success());
    process.env.extend(changes.iter().map(|&(variable, value)| (variable.into(), value.into())));
    process.env.retain(|_, value| !value.is_empty());
    process.start().await;
}

#[track_caller]
fn assert_has(text: &Value, part: &str) {
    assert!(text.as_str().is_some_and(|text| text.contains(part)), "{text} lacks {part:?}");
}

#[tokio::test]
async fn the_shopper_and_the_shop_hear_each_outcome() {
    let (mail, hooks) = tokio::join!(mail_server(&[]), receiver(&[]));
    let builder = one_process().mailing(mail.port).calling(&hooks).env("KASIR_SHOP_NAME", "Toko Ani & Désirée");
    let shop = open(builder.env("KASIR_WEBHOOK_SECRET", format!("{SECRET},{OLD_SECRET}"))).await;
    shop.put("/products/milk", json!({"name": "<b>Susu</b> 牛乳", "price_cents": PRICE})).await.expect(200);

    let id = buy(&shop, "ani").await;
    let (letter, hook) = (&mail.at_least(1).await[0], &hooks.at_least(1).await[0]);
    let stored = first_is(&shop, &id, "email", "delivered").await;
    assert_eq!(stored["text"], "Terima kasih. Pembayaran Anda sebesar Rp37.000 sudah kami terima.");
    assert_eq!((&letter["recipients"], &letter["defects"]), (&json!([stored["recipient"]]), &json!([])));
    assert_eq!(letter["headers"]["from"], "Toko Ani & Désirée <toko@shop.example>");
    assert_eq!(letter["headers"]["subject"], stored["subject"]);
    assert_eq!(letter["headers"]["message-id"], format!("<{}@shop.example>", stored["id"].as_str().unwrap()));
    assert_eq!(letter["parts"]["text/plain"].as_str().unwrap().replace("\r\n", "\n"), stored["email"]["text"]);
    assert_has(&letter["parts"]["text/plain"], "2 × <b>Susu</b> 牛乳: Rp37.000");
    assert_has(&letter["parts"]["text/html"], "2 × &lt;b&gt;Susu");
    assert_eq!(hook["verified"], json!([true, true, false]));
    assert_eq!((&hook["headers"]["webhook-id"], &hook["body"]["type"]), (&stored["id"], &json!("order.paid")));
    assert_eq!(hook["body"]["data"]["order"], shop.settled(&id).await);

    let short = json!({"items": [{"product_id": "milk", "quantity": 1}]});
    shop.post(&format!("/orders/{id}/fulfil"), short).await.expect(200);
    let text = &mail.at_least(2).await[1]["parts"]["text/plain"];
    assert_has(text, "1 × <b>Susu</b> 牛乳. Dana sebesar Rp18.500 akan kami kembalikan.");
    assert_eq!(hooks.at_least(2).await[1]["body"]["type"], "order.fulfilled");

    let mut declined = order_for("budi");
    (declined["locale"], declined["payment_method"]) = (json!("en"), json!("pm_card_visa_chargeDeclined"));
    shop.checkout(&declined).await.expect(409);
    let text = &mail.at_least(3).await[2]["parts"]["text/plain"];
    assert_has(text, "the payment did not go through. If you were charged IDR 37,000");
    shop.finish().await;
}

#[tokio::test]
async fn without_channels_notifications_are_stored_and_listed_in_pages() {
    let shop = open(one_process().env("KASIR_LOCALE", "en")).await;
    let (first, second) = (buy(&shop, "ani").await, buy(&shop, "budi").await);
    cancel(&shop, &second).await;

    let all = shop.list("/notifications?limit=1").await;
    let listed: Vec<_> = all.iter().map(|told| json!([told["order_id"], told["kind"]])).collect();
    assert_eq!(json!(listed), json!([[second, "order.paid"], [second, "order.cancelled"], [first, "order.paid"]]));
    assert_eq!(all[1]["text"], "Your order has been cancelled. Your payment of IDR 37,000 will be refunded in full.");
    assert!(all.iter().all(|told| told["email"].is_null() && told["webhook"].is_null()));
    assert_eq!(shop.list(&format!("/notifications?limit=1&order_id={second}")).await, all[..2]);
    assert_eq!(shop.sql("notification", "SELECT FROM notifications WHERE due_at IS NULL").await, 2);

    shop.get("/notifications?order_id=7").await.expect_problem(400, "order_id");
    shop.get("/notifications?after=7").await.expect_problem(400, "after");
    shop.send(shop.request("GET", "/notifications")).await.expect(401);
    shop.finish().await;
}

#[tokio::test]
async fn mail_goes_over_tls_only_to_a_trusted_server_and_waits_for_the_right_settings() {
    let dir = tempfile::tempdir().unwrap();
    let [tls_root, starttls_root] = ["tls.pem", "starttls.pem"].map(|name| dir.path().join(name).display().to_string());
    let secured =
        async |how, root| mail_server(&["--tls", how, "--authority", root, "--login", "toko:p@ss/w0rd"]).await;
    let (tls, starttls, plain) =
        tokio::join!(secured("implicit", &tls_root), secured("starttls", &starttls_root), mail_server(&[]));
    let url =
        |scheme, password, server: &Peer| format!("{scheme}://toko:{password}@127.0.0.1:{}?tls=required", server.port);
    let mut shop = open(one_process().mailing(free_port())).await;
    let mut id = buy(&shop, "ani").await;

    for (url, root, complaint) in [
        (url("smtp", "p%40ss%2Fw0rd", &plain), &tls_root, "STARTTLS"),
        (url("smtp", "p%40ss%2Fw0rd", &starttls), &tls_root, "certificate"),
        (url("smtps", "wr0ng-w0rd", &tls), &tls_root, "535"),
    ] {
        restart_with(&mut shop, &[("KASIR_SMTP_URL", &url), ("SSL_CERT_FILE", root)]).await;
        let complains =
            |told: &Value| told[0]["email"]["last_error"].as_str().is_some_and(|why| why.contains(complaint));
        assert_eq!(told(&shop, &id, complains).await[0]["email"]["status"], "pending");
    }
    assert!([&tls, &starttls, &plain].iter().all(|server| server.received().is_empty()));

    for (scheme, server, root) in [("smtps", &tls, &tls_root), ("smtp", &starttls, &starttls_root)] {
        let url = url(scheme, "p%40ss%2Fw0rd", server);
        restart_with(&mut shop, &[("KASIR_SMTP_URL", &url), ("SSL_CERT_FILE", root)]).await;
        if scheme == "smtp" {
            id = buy(&shop, "budi").await;
        }
        first_is(&shop, &id, "email", "delivered").await;
        let letter = &server.at_least(1).await[0];
        assert_eq!([&letter["encrypted"], &letter["authenticated"]], [true, true]);
    }
    assert!(!shop.processes[0].log().contains("w0rd"));
    shop.finish().await;
}

#[tokio::test]
async fn a_stalled_mail_server_delays_no_order_and_no_webhook() {
    // It takes connections and never greets them, and kasir is told to wait for longer than the test does.
    let stalled = TcpListener::bind(("127.0.0.1", free_port())).await.unwrap();
    let (port, hooks) = (stalled.local_addr().unwrap().port(), receiver(&[]).await);
    let builder = one_process().mailing(port).calling(&hooks).env("KASIR_NOTIFY_TIMEOUT", "1h");
    let shop = open(builder.env("KASIR_SMTP_CONNECTIONS", 3).env("KASIR_WEBHOOK_CONNECTIONS", 2)).await;

    join_all((0..30).map(|_| buy(&shop, "ani"))).await;
    hooks.at_least(30).await;
    let all = shop.list("/notifications?limit=100").await;
    assert_eq!(all.iter().map(|told| told["email"]["attempts"].as_u64().unwrap()).sum::<u64>(), 3);

    drop(stalled);
    let mail = mail_server(&["--port", &port.to_string()]).await;
    mail.at_least(30).await;
    shop.finish().await;
}

#[tokio::test]
async fn an_outage_is_shown_and_waited_out_and_a_paid_that_it_held_up_is_not_sent_after_a_cancellation() {
    let port = free_port();
    let shop = open(one_process().mailing(port).env("KASIR_ALERT_AFTER", "2s")).await;
    let id = buy(&shop, "ani").await;
    let item = parked(&shop, "email_overdue").await;
    assert_eq!((&item["order_id"], &item["retrying"]), (&json!(id), &json!(true)));
    assert_has(&item["reason"], "cannot connect");
    cancel(&shop, &id).await;

    let mail = mail_server(&["--port", &port.to_string()]).await;
    let stored = told(&shop, &id, |told| told[1]["email"]["status"] == "delivered").await;
    assert_eq!(stored[0]["email"]["status"], "withdrawn");
    shop.finish().await;
    let letters = mail.at_least(1).await;
    assert_eq!((letters.len(), &letters[0]["headers"]["subject"]), (1, &stored[1]["subject"]));
    assert!(!letters[0].to_string().contains("fraud"), "the operator's note reached the shopper");
}

async fn a_cancellation_waits_behind_a_paid_that_is_being_sent(layout: Layout) {
    let mut mail = mail_server(&[]).await;
    let shop = open(Shop::builder(layout).mailing(mail.port).env("KASIR_NOTIFY_TIMEOUT", "1h")).await;
    let id = buy(&shop, "slow").await;
    cancel(&shop, &id).await;
    // Another order's mail passes it meanwhile.
    first_is(&shop, &buy(&shop, "ani").await, "email", "delivered").await;
    let stored = told(&shop, &id, |_| true).await;
    assert_eq!([&stored[0]["email"]["attempts"], &stored[1]["email"]["attempts"]], [1, 0]);

    mail.nudge().await;
    let letters = mail.at_least(3).await;
    let subjects = [1, 2].map(|index| &letters[index]["headers"]["subject"]);
    assert_eq!(subjects, [&stored[0]["subject"], &stored[1]["subject"]]);
    first_is(&shop, &id, "email", "delivered").await;
    shop.finish().await;
}

async fn a_rush_is_delivered_once_each(layout: Layout) {
    const ORDERS: usize = 150;
    let (mail, hooks) = tokio::join!(mail_server(&[]), receiver(&[]));
    let shop = open(Shop::builder(layout).mailing(mail.port).calling(&hooks)).await;
    let body = order_for("ani");
    join_all((0..ORDERS).map(|_| shop.place(&body))).await;
    tokio::join!(mail.at_least(ORDERS), hooks.at_least(ORDERS));
    shop.kasir(&["replay", "--since", "1h"]).await.ok();
    // Its events queue behind the replayed ones.
    buy(&shop, "budi").await;
    tokio::join!(mail.at_least(ORDERS + 1), hooks.at_least(ORDERS + 1));
    shop.finish().await;

    for (received, header) in [(mail.received(), "message-id"), (hooks.received(), "webhook-id")] {
        let ids: BTreeSet<_> = received.iter().map(|message| message["headers"][header].to_string()).collect();
        assert_eq!((received.len(), ids.len()), (ORDERS + 1, ORDERS + 1), "{header}");
    }
}

#[tokio::test]
async fn an_email_that_a_crash_interrupted_is_sent_after_the_restart() {
    let mail = mail_server(&[]).await;
    let mut shop = open(one_process().mailing(mail.port).env("KASIR_NOTIFY_TIMEOUT", "4s")).await;
    let id = buy(&shop, "slow").await;
    shop.kill("notification").await;
    shop.restart("notification").await;
    assert!(first_is(&shop, &id, "email", "delivered").await["email"]["attempts"].as_u64() >= Some(2));
    assert_eq!(mail.at_least(1).await.len(), 1);
    shop.finish().await;
}

#[tokio::test]
async fn a_passing_failure_is_retried_and_a_refusal_waits_for_a_person() {
    let (mut mail, hooks) = tokio::join!(mail_server(&[]), receiver(&["503", "302", "204", "410"]));
    let shop = open(one_process().mailing(mail.port).calling(&hooks)).await;

    let id = buy(&shop, "greylisted").await;
    assert_eq!(first_is(&shop, &id, "email", "delivered").await["email"]["attempts"], 2);
    let stored = first_is(&shop, &id, "webhook", "delivered").await;
    let tries = hooks.at_least(3).await;
    assert_eq!(stored["webhook"]["attempts"], 3);
    for hook in &tries {
        assert_eq!((&hook["headers"]["webhook-id"], &hook["body"]), (&stored["id"], &tries[0]["body"]));
        assert_eq!(hook["verified"], json!([true, false, false]));
    }
    assert_ne!(tries[0]["headers"]["webhook-timestamp"], tries[2]["headers"]["webhook-timestamp"]);

    let id = buy(&shop, "unknown").await;
    tokio::join!(first_is(&shop, &id, "email", "parked"), first_is(&shop, &id, "webhook", "parked"));
    let item = parked(&shop, "email_refused").await;
    assert_eq!(item["retrying"], false);
    ["No such user", "410 Gone"].iter().for_each(|why| assert_has(&item["reason"], why));

    mail.nudge().await;
    shop.kasir(&["parked", "retry", &id]).await.ok();
    tokio::join!(first_is(&shop, &id, "email", "delivered"), first_is(&shop, &id, "webhook", "delivered"));
    shop.finish().await;
}

#[tokio::test]
async fn a_shops_templates_are_used_and_what_was_said_outlives_them() {
    let (mail, dir) = (mail_server(&[]).await, tempfile::tempdir().unwrap());
    let source = "Lunas {{ order.total_cents | money }}{% if order.metadata %}, {{ order.metadata.name }}{% endif %}";
    std::fs::write(dir.path().join("paid.subject"), source).unwrap();
    let mut shop = open(one_process().mailing(mail.port).env("KASIR_TEMPLATE_DIR", dir.path().display())).await;

    let id = buy(&shop, "ani").await;
    let stored = first_is(&shop, &id, "email", "delivered").await;
    assert_eq!([&mail.at_least(1).await[0]["headers"]["subject"], &stored["email"]["subject"]], ["Lunas Rp37.000"; 2]);

    let mut nameless = order_for("budi");
    nameless["metadata"] = json!({"cart": "c_91"});
    let other = id_of(&shop.checkout(&nameless).await.expect(200));
    let fallback = first_is(&shop, &other, "email", "delivered").await;
    assert_eq!(mail.at_least(2).await[1]["headers"]["subject"], fallback["subject"]);
    assert_has(&fallback["email"]["template_error"], "paid.subject");

    restart_with(&mut shop, &[("KASIR_TEMPLATE_DIR", ""), ("KASIR_LOCALE", "en")]).await;
    assert_eq!(told(&shop, &id, |_| true).await[0], stored);
    shop.finish().await;
}

#[tokio::test]
async fn a_wrong_setting_stops_the_start_and_is_named() {
    let dir = tempfile::tempdir().unwrap();
    std::fs::write(dir.path().join("paid.txt"), "{{ totl }}").unwrap();
    let dir = dir.path().to_str().unwrap();
    let (from, endpoint) = (("KASIR_MAIL_FROM", "toko@shop.example"), ("KASIR_WEBHOOK_URL", "http://127.0.0.1/kasir"));
    for (settings, clue) in [
        (&[("KASIR_SMTP_URL", "smtp://toko:w0rd@127.0.0.1")][..], "KASIR_MAIL_FROM"),
        (&[("KASIR_SMTP_URL", "imap://toko:w0rd@127.0.0.1"), from], "KASIR_SMTP_URL"),
        (&[("KASIR_MAIL_FROM", "toko")], "--mail-from"),
        (&[endpoint], "KASIR_WEBHOOK_SECRET"),
        (&[endpoint, ("KASIR_WEBHOOK_SECRET", "whsec_w0rd")], "KASIR_WEBHOOK_SECRET"),
        (&[("KASIR_WEBHOOK_URL", "127.0.0.1/w0rd"), ("KASIR_WEBHOOK_SECRET", SECRET)], "KASIR_WEBHOOK_URL"),
        (&[("KASIR_LOCALE", "fr")], "en or id"),
        (&[("KASIR_TEMPLATE_DIR", dir)], "paid.txt:1"),
    ] {
        let common = [("KASIR_SANDBOX", "true"), ("KASIR_DATA_DIR", dir), ("KASIR_LISTEN", "127.0.0.1:0")];
        let env: BTreeMap<_, _> =
            settings.iter().chain(&common).map(|&(name, value)| (name.into(), value.into())).collect();
        let Output { code, stderr, .. } = Output::of("notification-svc", &[], &env).await;
        assert!(code != Some(0) && stderr.contains(clue) && !stderr.contains("w0rd"), "{settings:?}: {stderr}");
    }
}
