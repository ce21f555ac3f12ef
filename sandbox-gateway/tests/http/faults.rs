use std::time::{Duration, Instant};

use sandbox_gateway::{Fault, FaultPlan, Operation, Rule};
use serde_json::json;

use crate::support::*;

#[tokio::test]
async fn stripe_keeps_a_500_under_its_key_although_it_charged() {
    let rig = Rig::new().await;
    rig.fault(Rule::new(Operation::Confirm, Fault::ErrorAfter).times(1)).await;
    let id = rig.intent(ORDER, "pm_card_visa").await;
    rig.act(&id, "confirm").key("k").answer(500).await;
    let again = rig.act(&id, "confirm").key("k").send().await.unwrap();
    assert_eq!(again.status(), 500);
    assert_eq!(again.headers()["idempotent-replayed"], "true");
    assert_eq!(rig.entry(ORDER).await.charges, 1);
}

#[tokio::test]
async fn an_outage_or_a_rate_limit_has_no_effect_and_spares_the_key() {
    let rig = Rig::new().await;
    let rules = [Fault::Unavailable, Fault::RateLimit].map(|fault| Rule::new(Operation::Any, fault).times(1));
    rig.control.set_faults(&FaultPlan::rules(rules)).await.unwrap();
    rig.create(ORDER, "pm_card_visa").key("k").answer(503).await;
    let limited = rig.create(ORDER, "pm_card_visa").key("k").send().await.unwrap();
    assert_eq!(limited.status(), 429);
    assert_eq!(limited.headers()["retry-after"], "1");
    assert_eq!(rig.control.entry(ORDER).await.unwrap(), None);
    rig.create(ORDER, "pm_card_visa").key("k").answer(200).await;
}

#[tokio::test]
async fn a_dropped_reply_is_recovered_by_its_key() {
    let rig = Rig::new().await;
    rig.fault(Rule::new(Operation::Confirm, Fault::DropReply).times(1)).await;
    assert!(!rig.charge(ORDER, "qris").key("k").send().await.unwrap_err().is_timeout());
    assert!(rig.entry(ORDER).await.payable);
    assert!(rig.charge(ORDER, "qris").key("k").answer(200).await["qr_string"].is_string());
}

#[tokio::test]
async fn a_stalled_call_has_charged_and_answers_when_the_plan_changes() {
    let rig = Rig::new().await;
    let id = rig.intent(ORDER, "pm_card_visa").await;
    rig.fault(Rule::new(Operation::Confirm, Fault::Stall)).await;
    let call = tokio::spawn(rig.act(&id, "confirm").send());
    until(async || rig.entry(ORDER).await.charges == 1).await;
    assert_eq!(rig.control.stats().await.unwrap().in_flight, 1);
    rig.control.clear_faults().await.unwrap();
    assert_eq!(call.await.unwrap().unwrap().status(), 200);
}

#[tokio::test]
async fn a_call_held_beforehand_charges_after_its_caller_has_gone() {
    let rig = Rig::new().await;
    let id = rig.intent(ORDER, "pm_card_visa").await;
    rig.fault(Rule::new(Operation::Confirm, Fault::StallBefore).times(1)).await;
    let call = tokio::spawn(rig.act(&id, "confirm").key("k").send());
    rig.until_in_flight(1).await;
    call.abort();
    assert_eq!(rig.act(&id, "confirm").key("k").answer(409).await["error"]["code"], "idempotency_key_in_use");
    assert_eq!(rig.entry(ORDER).await.charges, 0);

    rig.control.clear_faults().await.unwrap();
    rig.until_in_flight(0).await;
    assert_eq!(rig.entry(ORDER).await.charges, 1);
    let stats = rig.control.stats().await.unwrap();
    assert_eq!((stats.calls_to(Operation::Confirm), stats.calls_to(Operation::Any), stats.peak_in_flight), (2, 3, 2));
}

#[tokio::test]
async fn a_rule_for_one_order_spares_the_others() {
    let rig = Rig::new().await;
    rig.fault(Rule::new(Operation::Any, Fault::Decline).order(ORDER)).await;
    rig.confirmed(OTHER_ORDER, "pm_card_visa").await;
    rig.act(&rig.intent(ORDER, "pm_card_visa").await, "confirm").answer(402).await;
    assert_eq!(rig.charge(&format!("{ORDER}-2"), "gopay").answer(200).await["transaction_status"], "deny");
}

#[tokio::test]
async fn a_refusal_is_definite_and_changes_nothing() {
    let rig = Rig::new().await;
    let (paid, open) = (rig.confirmed("paid", "pm_card_visa").await, rig.intent("open", "pm_card_visa").await);
    rig.charge(ORDER, "gopay").answer(200).await;
    rig.control.pay(ORDER).await.unwrap();
    let before = rig.control.ledger().await.unwrap();

    rig.fault(Rule::new(Operation::Any, Fault::Refuse)).await;
    assert_eq!(rig.refund(&paid, "1").answer(400).await["error"]["code"], "balance_insufficient");
    assert_eq!(rig.act(&open, "cancel").answer(400).await["error"]["payment_intent"]["status"], "processing");
    assert_eq!(rig.midtrans(&format!("{ORDER}/refund"), json!({})).answer(200).await["status_code"], "414");
    assert_eq!(rig.control.ledger().await.unwrap(), before);
}

#[tokio::test]
async fn the_same_seed_fails_the_same_calls() {
    let rig = Rig::new().await;
    let statuses = async |seed| {
        let rules = vec![Rule::new(Operation::Retrieve, Fault::Unavailable).probability(0.5)];
        rig.control.set_faults(&FaultPlan { rules, seed, ..FaultPlan::default() }).await.unwrap();
        let mut statuses = Vec::new();
        for _ in 0..20 {
            statuses.push(rig.get("/v1/payment_intents").send().await.unwrap().status());
        }
        statuses
    };
    assert_eq!(statuses(1).await, statuses(1).await);
    assert_ne!(statuses(1).await, statuses(2).await);
}

#[tokio::test]
async fn no_answer_comes_sooner_than_the_latency() {
    let rig = Rig::new().await;
    rig.control.set_faults(&FaultPlan { latency_ms: 200, ..FaultPlan::default() }).await.unwrap();
    let start = Instant::now();
    rig.intent(ORDER, "pm_card_visa").await;
    assert!(start.elapsed() >= Duration::from_millis(200));
}
