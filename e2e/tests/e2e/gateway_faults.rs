//! A gateway that misbehaves, and sends no webhook to say what really happened.

use std::time::{Duration, Instant};

use e2e::{Layout, Shop, id_of};
use futures::future::join_all;
use sandbox_gateway::Fault::*;
use sandbox_gateway::Operation::{self, *};
use sandbox_gateway::{Fault, FaultPlan, RefundOutcome, Rule, Stats, WebhookMode};
use serde_json::json;

use crate::paying::*;

async fn silently(shop: &Shop, rules: impl IntoIterator<Item = Rule>) {
    faults(shop, WebhookMode::None, rules).await;
}

async fn stats(shop: &Shop) -> Stats {
    shop.gateway.stats().await.unwrap()
}

async fn until_stats(shop: &Shop, what: &str, holds: impl Fn(&Stats) -> bool) {
    e2e::until(what, async || stats(shop).await, holds).await;
}

/// payment-svc has a process of its own, so that orders can be placed and ended while it is down.
async fn impatient_shop() -> Shop {
    selling_milk(Shop::builder(Layout::Separate { replicas: 1 }).env("KASIR_GATEWAY_TIMEOUT", "2s")).await
}

/// One order that meets one fault on one call.
#[derive(Debug)]
struct Case {
    method: &'static str,
    operation: Operation,
    fault: Fault,
    id: String,
}

impl Case {
    fn all() -> Vec<Self> {
        let stripe = [(CARD, Create), (CARD, Confirm), (THREE_D_SECURE, Retrieve), (THREE_D_SECURE, Cancel)];
        let refunds = [(CARD, Refund), ("pm_card_pendingRefund", ListRefunds)];
        let midtrans = [("qris", Confirm), ("qris", Retrieve), ("gopay", Cancel), ("gopay", Refund)];
        let mut cases = Vec::new();
        for (method, operation) in stripe.into_iter().chain(refunds).chain(midtrans) {
            let faults = [Stall, StallBefore, DropReply, ErrorAfter, Unavailable, RateLimit, Refuse];
            let faults = faults.into_iter().chain((operation == Confirm).then_some(Decline));
            cases.extend(faults.map(|fault| Self { method, operation, fault, id: String::new() }));
        }
        cases
    }

    /// Brings the order to just before the call.
    async fn prepare(&mut self, shop: &Shop) {
        match self.operation {
            Retrieve | Cancel => self.id = awaiting(shop, &milk(self.method)).await,
            Refund | ListRefunds => self.id = paid(shop, &milk(self.method)).await,
            _ => {}
        }
        if self.operation == ListRefunds {
            cancel(shop, &self.id).await;
            shop.until(&format!("/payments/{}", self.id), |payment| payment["refunds"][0]["reference"].is_string())
                .await;
        }
    }

    /// Makes the call necessary.
    async fn provoke(&mut self, shop: &Shop) {
        match self.operation {
            Retrieve => _ = shop.gateway.pay(&self.id).await.unwrap(),
            Cancel | Refund => cancel(shop, &self.id).await,
            ListRefunds => _ = shop.gateway.settle_refunds(&self.id, RefundOutcome::Succeeded).await.unwrap(),
            _ => self.id = shop.place(&milk(self.method)).await,
        }
    }

    async fn check(&self, shop: &Shop, then: Then) {
        let is_first_call = matches!(self.operation, Create | Confirm);
        if is_first_call {
            pay_if_asked(shop, &self.id).await;
        }
        let order = shop.settled(&self.id).await;
        let is_refused = is_first_call && matches!(self.fault, Decline | Refuse);
        let is_kept =
            then != Then::KillAndEndTheOrders && !is_refused && matches!(self.operation, Create | Confirm | Retrieve);
        // A refusal that dies with the process is not known to have happened, and the charge may be sent again.
        let may_be_paid = is_refused && then == Then::Kill;
        assert!(may_be_paid || order["status"] == if is_kept { "PAID" } else { "CANCELLED" }, "{self:?} {order}");

        let is_paid = order["status"] == "PAID";
        let Some(books) = shop.gateway.entry(&self.id).await.unwrap() else { return assert!(!is_paid, "{self:?}") };
        let kept = books.amount_charged - books.amount_refunded;
        assert_eq!(kept, if is_paid { units(self.method, PRICE) } else { 0 }, "{self:?} {books:?}");
        assert!(books.charges <= 1 && books.refunds <= 1, "{self:?} {books:?}");
        // An intent whose id never reached kasir stays unconfirmed, and nobody has its secret.
        assert!(!books.payable || self.operation == Create, "{self:?} {books:?}");
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Then {
    CarryOn,
    Kill,
    KillAndEndTheOrders,
}

async fn every_fault_on_every_call(then: Then) {
    let (mut shop, mut cases) = (impatient_shop().await, Case::all());
    join_all(cases.iter_mut().map(|case| case.prepare(&shop))).await;
    silently(&shop, []).await;
    shop.kill("payment").await;
    join_all(cases.iter_mut().map(|case| case.provoke(&shop))).await;
    silently(&shop, cases.iter().map(|case| Rule::new(case.operation, case.fault).times(1).order(&case.id))).await;
    shop.restart("payment").await;
    until_stats(&shop, "every fault has struck", |stats| stats.faults == cases.len() as u64).await;

    if then == Then::CarryOn {
        let stalled = cases.iter().filter(|case| matches!(case.fault, Stall | StallBefore));
        join_all(stalled.map(|case| until_logged(&shop, &case.id, "step.retrying"))).await;
        silently(&shop, []).await;
    } else {
        shop.kill("payment").await;
        if then == Then::KillAndEndTheOrders {
            join_all(cases.iter().map(|case| cancel(&shop, &case.id))).await;
        }
        silently(&shop, []).await;
        until_stats(&shop, "the stalled calls have ended", |stats| stats.in_flight == 0).await;
        shop.restart("payment").await;
    }
    join_all(cases.iter().map(|case| case.check(&shop, then))).await;
    shop.finish().await;
}

#[tokio::test]
async fn every_fault_on_every_call_ends_with_the_money_in_the_right_place() {
    every_fault_on_every_call(Then::CarryOn).await;
}

#[tokio::test]
async fn no_fault_is_forgotten_when_the_service_is_killed() {
    every_fault_on_every_call(Then::Kill).await;
}

#[tokio::test]
async fn no_fault_is_forgotten_when_the_order_has_ended() {
    every_fault_on_every_call(Then::KillAndEndTheOrders).await;
}

#[tokio::test]
async fn an_unknown_outcome_is_visible_and_is_pursued_to_an_answer() {
    let mut shop = impatient_shop().await;
    silently(&shop, []).await;
    let id = paid(&shop, &milk("pm_sandbox_lostReply")).await;
    assert_eq!(books(&shop, &id).await.charges, 1);

    for fault in [DropReply, ErrorAfter, Stall] {
        silently(&shop, [Rule::new(Confirm, fault), Rule::new(Retrieve, Refuse), Rule::new(Cancel, Refuse)]).await;
        let bodies = [CARD, CARD, "qris", "qris"].map(milk);
        let ids = join_all(bodies.iter().map(|body| shop.place(body))).await;
        join_all(ids.iter().map(|id| payment_becomes(&shop, id, "pending_reconciliation"))).await;
        let [kept_card, ended_card, kept_code, ended_code] = &ids[..] else { unreachable!() };
        for id in [ended_card, ended_code] {
            cancel(&shop, id).await;
        }

        shop.kill("payment").await;
        shop.restart("payment").await;
        for id in &ids {
            assert_eq!(payment(&shop, id).await["status"], "pending_reconciliation", "{fault:?}");
        }
        silently(&shop, []).await;
        pay_if_asked(&shop, kept_code).await;
        for (id, status, charges, refunds) in [
            (kept_card, "succeeded", 1, 0),
            (kept_code, "succeeded", 1, 0),
            (ended_card, "refunded", 1, 1),
            (ended_code, "voided", 0, 0),
        ] {
            payment_becomes(&shop, id, status).await;
            let books = books(&shop, id).await;
            assert_eq!((books.charges, books.refunds, books.payable), (charges, refunds, false), "{fault:?} {status}");
        }
    }
    shop.finish().await;
}

#[tokio::test]
async fn calls_in_flight_are_bounded_and_none_charges_a_cancelled_order() {
    const BOUND: u64 = 4;
    let builder = Shop::builder(Layout::OneProcess).env("KASIR_GATEWAY_CALLS", BOUND);
    let shop = selling_milk(builder.env("KASIR_GATEWAY_TIMEOUT", "100s")).await;

    silently(&shop, [Rule::new(Create, Stall)]).await;
    let (card, code) = (milk(CARD), milk("qris"));
    let opening = join_all((0..BOUND).map(|_| shop.place(&card))).await;
    until_stats(&shop, "every worker is busy", |stats| stats.in_flight == BOUND).await;
    let queued = join_all([&card, &code, &card, &code].map(|body| shop.place(body))).await;
    join_all(queued.iter().map(|id| payment_becomes(&shop, id, "pending"))).await;
    join_all(opening.iter().chain(&queued).map(|id| cancel(&shop, id))).await;
    until_stored(&shop, "cancelled", opening.len() + queued.len()).await;
    silently(&shop, []).await;
    shop.all_settled().await;
    assert_eq!(stats(&shop).await.calls, [(Create, BOUND), (Cancel, BOUND)].into());

    // Checkouts, webhooks and operators' refunds all start calls.
    shop.gateway.set_faults(&FaultPlan { latency_ms: 50, ..FaultPlan::default() }).await.unwrap();
    let gopay = milk("gopay");
    let ids = join_all([&card, &gopay].repeat(12).into_iter().map(|body| paid(&shop, body))).await;
    let refund = async |id: &String| {
        shop.post(&format!("/payments/{id}/refunds"), json!({"amount_cents": PRICE, "reason": "recall"}))
            .await
            .expect(202);
        payment_becomes(&shop, id, "refunded").await;
    };
    join_all(ids.iter().map(refund)).await;
    assert_eq!(stats(&shop).await.peak_in_flight, BOUND);
    shop.finish().await;
}

#[tokio::test]
async fn a_gateway_that_is_limiting_or_down_is_left_alone_as_a_whole() {
    let shop = selling_milk(Shop::builder(Layout::OneProcess).env("KASIR_ALERT_AFTER", "2s")).await;
    for method in [CARD, "qris"] {
        a_rate_limit_holds_back_other_orders_too(&shop, method).await;
    }

    silently(&shop, [Rule::new(Create, Unavailable)]).await;
    let (card, failures) = (milk(CARD), stats(&shop).await.faults);
    let first = join_all((0..10).map(|_| shop.place(&card))).await;
    until_stats(&shop, "the outage is plain", |stats| stats.faults >= failures + 12).await;
    let calls = stats(&shop).await.calls_to(Create);
    let later = join_all((0..100).map(|_| shop.place(&card))).await;
    until_stored(&shop, "trouble", first.len() + later.len()).await;
    let probes = stats(&shop).await.calls_to(Create) - calls;
    assert!(probes < 50, "{probes} calls were made for {} new orders", later.len());

    // The other gateway is not held back.
    paid(&shop, &milk("qris")).await;
    assert_eq!(parked(&shop, &first[0], "gateway_unanswered").await["retrying"], true);
    silently(&shop, []).await;
    for id in first.iter().chain(&later) {
        assert_eq!(shop.settled(id).await["status"], "PAID");
    }
    shop.finish().await;
}

async fn a_rate_limit_holds_back_other_orders_too(shop: &Shop, method: &str) {
    const RETRY_AFTER: Duration = Duration::from_secs(1);
    silently(shop, [Rule::new(Any, RateLimit).times(1)]).await;
    let started = Instant::now();
    let limited = shop.place(&milk(method)).await;
    until_logged(shop, &limited, "step.retrying").await;
    let other = id_of(&shop.checkout(&milk(method)).await.body);
    assert!(started.elapsed() >= RETRY_AFTER);
    assert_eq!(logged(shop, &other, "step.retrying").await, 0, "a call that was held back is no attempt");
    for id in [limited, other] {
        pay_if_asked(shop, &id).await;
        assert_eq!(shop.settled(&id).await["status"], "PAID");
    }
}
