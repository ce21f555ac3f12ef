use axum::http::StatusCode;
use hmac::{Hmac, KeyInit, Mac};
use sandbox_gateway::{FaultPlan, StaleStatus, WebhookMode};
use sha2::{Digest, Sha256, Sha512};

use crate::support::*;

async fn in_mode(mode: WebhookMode) -> (Rig, Inbox) {
    let (rig, inbox) = Rig::with_inbox().await;
    rig.control.set_faults(&FaultPlan::webhooks(mode)).await.unwrap();
    (rig, inbox)
}

/// Shows that nothing was sent before now, by causing a webhook and seeing it come first.
async fn assert_nothing_sent(rig: &Rig, inbox: &mut Inbox) {
    rig.charge(OTHER_ORDER, "qris").answer(200).await;
    assert_eq!(inbox.next().await.body["order_id"], OTHER_ORDER);
}

#[tokio::test]
async fn each_gateway_signs_in_its_own_way() {
    let (rig, mut inbox) = Rig::with_inbox().await;
    rig.confirmed(ORDER, "pm_card_visa").await;
    let hook = inbox.next().await;
    assert_eq!(hook.path, "/webhooks/stripe");
    assert_eq!(hook.body["data"]["object"]["metadata"]["order_id"], ORDER);
    let (time, tag) = hook.headers["stripe-signature"].to_str().unwrap()[2..].split_once(",v1=").unwrap();
    assert!((chrono::Utc::now().timestamp() - time.parse::<i64>().unwrap()).abs() < 300);
    let mac = Hmac::<Sha256>::new_from_slice(SECRET.as_bytes()).unwrap();
    mac.chain_update(format!("{time}.{}", hook.raw)).verify_slice(&hex::decode(tag).unwrap()).unwrap();

    rig.charge(OTHER_ORDER, "qris").answer(200).await;
    let hook = inbox.next().await;
    assert_eq!(hook.path, "/webhooks/midtrans");
    assert_eq!(hook.body["signature_key"], hex::encode(Sha512::digest(format!("{OTHER_ORDER}20110000.00{KEY}"))));
}

#[tokio::test]
async fn a_refused_webhook_is_sent_again() {
    let (rig, mut inbox) = Rig::with_inbox().await;
    rig.confirmed(ORDER, "pm_card_visa").await;
    let first = inbox.next().await;
    first.answer.send(StatusCode::SERVICE_UNAVAILABLE).unwrap();
    assert_eq!(inbox.next().await.body, first.body);
}

#[tokio::test]
async fn the_lost_reply_card_charges_and_tells_nobody() {
    let (rig, mut inbox) = Rig::with_inbox().await;
    let id = rig.intent(ORDER, "pm_sandbox_lostReply").await;
    assert!(!rig.act(&id, "confirm").send().await.unwrap_err().is_timeout());
    assert_eq!(rig.entry(ORDER).await.charges, 1);
    assert_nothing_sent(&rig, &mut inbox).await;
}

#[tokio::test]
async fn a_refund_to_the_failing_card_succeeds_and_then_fails() {
    let (rig, mut inbox) = Rig::with_inbox().await;
    let id = rig.confirmed(ORDER, "pm_card_refundFail").await;
    inbox.next().await;
    assert_eq!(rig.refund(&id, "1999").answer(200).await["status"], "succeeded");
    assert_eq!([inbox.next_kind().await, inbox.next_kind().await], ["refund.created", "refund.failed"]);
    assert_eq!(rig.entry(ORDER).await.amount_refunded, 0);
}

#[tokio::test]
async fn repeated_webhooks_are_the_same_event() {
    let (rig, mut inbox) = in_mode(WebhookMode::Repeat).await;
    rig.confirmed(ORDER, "pm_card_visa").await;
    let first = inbox.next().await.body;
    for _ in 0..2 {
        assert_eq!(inbox.next().await.body, first);
    }
}

#[tokio::test]
async fn reordering_puts_old_news_last() {
    let (rig, mut inbox) = in_mode(WebhookMode::Reorder).await;
    rig.charge(ORDER, "gopay").answer(200).await;
    inbox.next().await;
    rig.control.pay(ORDER).await.unwrap();
    assert_eq!([inbox.next_kind().await, inbox.next_kind().await], ["settlement", "pending"]);
}

#[tokio::test]
async fn a_webhook_can_overtake_the_reply() {
    let (rig, mut inbox) = in_mode(WebhookMode::BeforeReply).await;
    let call = tokio::spawn(rig.act(&rig.intent(ORDER, "pm_card_visa").await, "confirm").send());
    let hook = inbox.next().await;
    assert_eq!(rig.control.stats().await.unwrap().in_flight, 1);
    drop(hook);
    assert_eq!(call.await.unwrap().unwrap().status(), 200);
}

#[tokio::test]
async fn held_webhooks_come_later_and_suppressed_ones_never() {
    let (rig, mut inbox) = in_mode(WebhookMode::None).await;
    rig.confirmed("suppressed", "pm_card_visa").await;
    rig.control.set_faults(&FaultPlan::webhooks(WebhookMode::Hold)).await.unwrap();
    rig.confirmed(ORDER, "pm_card_visa").await;

    let (sent, kind) = tokio::join!(rig.control.webhook(ORDER, Some(StaleStatus::Failed)), inbox.next_kind());
    assert_eq!((sent.unwrap().http_status, &*kind), (200, "payment_intent.payment_failed"));

    rig.control.clear_faults().await.unwrap();
    let held = inbox.next().await.body;
    assert_eq!(held["data"]["object"]["metadata"]["order_id"], ORDER);
    let (_, again) = tokio::join!(rig.control.webhook(ORDER, None), async { inbox.next().await.body });
    assert_eq!((&again, &again["type"]), (&held, &"payment_intent.succeeded".into()));
    assert_nothing_sent(&rig, &mut inbox).await;
}
