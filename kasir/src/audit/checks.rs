//! What must be true of one order across all services, whatever is in flight.
//!
//! The order's row was read first, so the other services may be ahead of it, but never behind what it has heard.

use std::time::Duration;

use shared_events::facts::{Fact, HoldFact, HoldStage, OrderFact, PaymentFact, Violation};
use shared_events::{Cents, CouponTerms, DeliveryTerms, EventType, HeldStock, Line, Order, OrderId, Status, Time};
use svc_runtime::Anomaly;

/// How long after its deadline the sweeper may take to reach an order.
const SWEEP_WITHIN: Duration = Duration::from_mins(1);

#[derive(Default)]
pub struct Books {
    pub order: Option<Box<OrderFact>>,
    stock: Option<HoldFact<HeldStock>>,
    coupon: Option<HoldFact<CouponTerms>>,
    delivery: Option<HoldFact<DeliveryTerms>>,
    payment: Option<PaymentFact>,
    notified: Vec<EventType>,
    unreadable: Vec<String>,
}

struct Findings {
    order_id: OrderId,
    violations: Vec<Violation>,
}

impl Findings {
    fn require(&mut self, promise: &'static str, holds: bool, otherwise: impl std::fmt::Display) {
        if !holds {
            self.violations.push(Violation::new(promise, self.order_id, otherwise.to_string()));
        }
    }
}

impl Books {
    pub fn enter(&mut self, source: &str, fact: Result<Option<Fact>, Anomaly>) {
        match fact {
            Ok(Some(Fact::Order(order))) => self.order = Some(order),
            Ok(Some(Fact::Stock(hold))) => self.stock = Some(hold),
            Ok(Some(Fact::Coupon(hold))) => self.coupon = Some(hold),
            Ok(Some(Fact::Delivery(hold))) => self.delivery = Some(hold),
            Ok(Some(Fact::Payment(payment))) => self.payment = Some(payment),
            Ok(Some(Fact::Notified(kinds))) => self.notified = kinds,
            Ok(None) => {}
            Err(anomaly) => self.unreadable.push(format!("its row in {source} cannot be read: {anomaly}")),
        }
    }

    /// Whether it has waited for a service, and not for the shopper, since before this time.
    pub fn is_silent(&self, since: Time) -> bool {
        self.order
            .as_ref()
            .is_some_and(|fact| !fact.settled && fact.order.next_action.is_none() && fact.quiet_since < since)
    }

    pub fn violations(&self, order_id: OrderId, now: Time) -> Vec<Violation> {
        let mut found = Findings { order_id, violations: Vec::new() };
        self.unreadable.iter().for_each(|problem| found.require("P5", false, problem));
        match &self.order {
            _ if !self.unreadable.is_empty() => {}
            Some(fact) => {
                check_order(fact, now, &mut found);
                self.check_holds(fact, &mut found);
                check_money(fact, self.payment.as_ref(), &mut found);
                check_notifications(fact, &self.notified, &mut found);
            }
            None => {
                let stages = [stage(&self.stock), stage(&self.coupon), stage(&self.delivery)];
                let is_held =
                    stages.iter().any(|stage| matches!(stage, Some(HoldStage::Reserved | HoldStage::Committed)));
                found.require("P2", !is_held, "something is held for an order that does not exist");
                let has_money = self
                    .payment
                    .as_ref()
                    .is_some_and(|payment| payment.open || payment.charged > Some(payment.refunded));
                found.require("P3", !has_money, "there is a payment for an order that does not exist");
            }
        }
        found.violations
    }

    fn check_holds(&self, OrderFact { order, settled, .. }: &OrderFact, found: &mut Findings) {
        use HoldStage::*;
        let allowed: &[Option<HoldStage>] = match (order.status, settled, order.fulfilled_at) {
            (Status::Created, ..) => &[None, Some(Rejected), Some(Reserved)],
            (Status::Confirmed, ..) => &[Some(Reserved)],
            (Status::Paid, true, None) => &[Some(Committed)],
            (Status::Paid, false, None) => &[Some(Reserved), Some(Committed)],
            (Status::Paid, true, Some(_)) => &[Some(Committed), Some(Consumed)],
            (Status::Paid, false, Some(_)) => &[Some(Reserved), Some(Committed), Some(Consumed)],
            (Status::Cancelled, true, _) => &[Some(Released)],
            (Status::Cancelled, false, _) => &[None, Some(Rejected), Some(Reserved), Some(Committed), Some(Released)],
        };
        for (what, is_wanted, stage) in [
            ("stock", true, stage(&self.stock)),
            ("coupon", order.coupon_code.is_some(), stage(&self.coupon)),
            ("delivery", order.delivery.is_some(), stage(&self.delivery)),
        ] {
            let (is_right, stage) = (
                if is_wanted { allowed.contains(&stage) } else { stage.is_none() },
                stage.map_or("missing", <&str>::from),
            );
            found.require(
                "P2",
                is_right,
                format_args!("the order is {}, but its {what} hold is {stage}", order.status),
            );
        }
        let is_deducted = !settled || order.fulfilled_at.is_none() || stage(&self.stock) == Some(Consumed);
        found.require("P2", is_deducted, "the order is fulfilled, but its stock is still on the shelf");

        if let Some(held) = self.stock.as_ref().and_then(|hold| hold.terms.as_ref()) {
            let same = |(held, line): (&Line, &Line)| {
                (&held.product_id, held.quantity) == (&line.product_id, line.quantity)
                    && (!order.was_confirmed() || held.price_cents == line.price_cents)
            };
            let is_same = held.hub_id == order.hub_id
                && held.items.len() == order.items.len()
                && held.items.iter().zip(&order.items).all(same);
            found.require("P2", is_same, "the stock that is held is not what was ordered");
        }
        if let (Some(terms), Some(fee)) =
            (self.delivery.as_ref().and_then(|hold| hold.terms.as_ref()), order.delivery_cents)
        {
            found.require("P3", terms.fee_cents == fee, "the delivery fee is not the one that was booked");
        }
    }
}

fn stage<T>(hold: &Option<HoldFact<T>>) -> Option<HoldStage> {
    hold.as_ref().map(|hold| hold.stage)
}

fn check_order(OrderFact { order, settled, watched, .. }: &OrderFact, now: Time, found: &mut Findings) {
    let is_overdue = order.is_undecided() && now > order.expires_at + SWEEP_WITHIN;
    found.require(
        "P1",
        !is_overdue,
        format_args!("it is still {} after its deadline, {}", order.status, order.expires_at),
    );
    found.require("P1", *settled || *watched, "it is not settled, and no timer will look at it again");
    found.require("P3", !order.was_confirmed() || adds_up(order) == Some(true), "its amounts do not add up");
}

fn adds_up(order: &Order) -> Option<bool> {
    let goods = order.items.iter().try_fold(Cents::ZERO, |sum, line| sum.plus(line.amount()?)).ok()?;
    let discount = Cents::sum(order.items.iter().map(|line| line.discount_cents)).ok()?;
    let total = goods.minus(discount).ok()?.plus(order.delivery_cents?).ok()?;
    Some((goods, discount, total) == (order.subtotal_cents?, order.discount_cents?, order.total_cents?))
}

fn check_money(OrderFact { order, settled, .. }: &OrderFact, payment: Option<&PaymentFact>, found: &mut Findings) {
    let show = |amount| order.currency.show(amount);
    let charged = payment.and_then(|payment| payment.charged);
    found.require("P3", order.status != Status::Paid || charged.is_some(), "it is paid, but was never charged");
    let Some(payment) = payment else { return };
    let (taken, back) = (charged.unwrap_or_default(), Cents(payment.refunded.0.saturating_add(payment.refunding.0)));
    if charged.is_some() && charged != order.total_cents {
        found.require("P3", false, format_args!("it was charged {}, which is not its total", show(taken)));
    }
    if back > taken {
        found.require("P3", false, format_args!("{} is refunded, of {} charged", show(back), show(taken)));
    }
    let owed = if order.status == Status::Cancelled { taken } else { order.missing_cents };
    if *settled && back < owed {
        found.require("P3", false, format_args!("{} is owed back, and {} is refunded", show(owed), show(back)));
    }
    // Midtrans can reopen a payment. One that kasir is pursuing again will be closed or refunded.
    let is_abandoned = *settled && payment.open && !payment.pursued;
    found.require("P3", !is_abandoned, "it has ended, but its payment is still open");
}

fn check_notifications(OrderFact { order, settled, .. }: &OrderFact, notified: &[EventType], found: &mut Findings) {
    let told = |kind| notified.iter().filter(|told| **told == kind).count();
    let (paid, cancelled) = (told(EventType::OrderPaid), told(EventType::OrderCancelled));
    let is_true =
        paid <= usize::from(order.paid_at.is_some()) && cancelled <= usize::from(order.status == Status::Cancelled);
    found.require("P4", is_true, "the shopper was told of an outcome twice, or of one that did not happen");
    let is_told = !settled || if order.status == Status::Paid { paid > 0 } else { cancelled > 0 };
    found.require("P4", is_told, "the shopper was never told how it ended");
}
