//! An order, with the answers that it has had.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use shared_events::{
    CancelReason, CouponTerms, DeliveryTerms, Event, EventType, Line, Order, RefundCause, Refusal, Status, Step, Time,
};
use svc_runtime::Anomaly;

use super::{Turn, pricing};

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Saga {
    pub order: Order,
    /// Only until the order is confirmed.
    #[serde(default, skip_serializing_if = "Holds::is_empty")]
    holds: Holds,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    answers: BTreeSet<Answer>,
    #[serde(with = "chrono::serde::ts_microseconds")]
    pub quiet_since: Time,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
struct Holds {
    items: Option<Vec<Line>>,
    coupon: Option<CouponTerms>,
    delivery: Option<DeliveryTerms>,
}

impl Holds {
    fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

/// A service's final word on one of the order's states.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Answer {
    StockHeld,
    CouponHeld,
    DeliveryHeld,
    Charged,
    StockCommitted,
    CouponRedeemed,
    DispatchRequested,
    ToldPaid,
    StockDeducted,
    MissingRefunded,
    ToldMissing,
    StockReleased,
    CouponReleased,
    DeliveryReleased,
    DispatchCancelled,
    NoMoneyKept,
    ToldCancelled,
}

impl Answer {
    /// The announcement that it answers, and the event that it usually is.
    #[rustfmt::skip]
    fn exchange(self) -> (EventType, EventType) {
        use EventType as E;
        match self {
            Self::StockHeld         => (E::OrderCreated,   E::StockReserved),
            Self::CouponHeld        => (E::OrderCreated,   E::CouponReserved),
            Self::DeliveryHeld      => (E::OrderCreated,   E::DeliveryReserved),
            Self::Charged           => (E::OrderConfirmed, E::PaymentSucceeded),
            Self::StockCommitted    => (E::OrderPaid,      E::StockCommitted),
            Self::CouponRedeemed    => (E::OrderPaid,      E::CouponRedeemed),
            Self::DispatchRequested => (E::OrderPaid,      E::DispatchRequested),
            Self::ToldPaid          => (E::OrderPaid,      E::NotificationQueued),
            Self::StockDeducted     => (E::OrderFulfilled, E::StockDeducted),
            Self::MissingRefunded   => (E::OrderFulfilled, E::PaymentRefunded),
            Self::ToldMissing       => (E::OrderFulfilled, E::NotificationQueued),
            Self::StockReleased     => (E::OrderCancelled, E::StockReleased),
            Self::CouponReleased    => (E::OrderCancelled, E::CouponReleased),
            Self::DeliveryReleased  => (E::OrderCancelled, E::DeliveryReleased),
            Self::DispatchCancelled => (E::OrderCancelled, E::DispatchCancelled),
            Self::NoMoneyKept       => (E::OrderCancelled, E::PaymentVoided),
            Self::ToldCancelled     => (E::OrderCancelled, E::NotificationQueued),
        }
    }

    pub fn question(self) -> EventType {
        self.exchange().0
    }

    pub fn kind(self) -> EventType {
        self.exchange().1
    }

    pub fn step(self) -> Step {
        self.kind().progress().0
    }

    /// The answer that an event gives to a paid, fulfilled or cancelled order.
    fn after_decision(event: &Event) -> Option<Self> {
        Some(match event {
            Event::StockCommitted(_) => Self::StockCommitted,
            Event::CouponRedeemed(_) => Self::CouponRedeemed,
            Event::DispatchRequested(_) => Self::DispatchRequested,
            Event::StockDeducted(_) => Self::StockDeducted,
            Event::StockReleased(_) => Self::StockReleased,
            Event::CouponReleased(_) => Self::CouponReleased,
            Event::DeliveryReleased(_) => Self::DeliveryReleased,
            Event::DispatchCancelled(_) => Self::DispatchCancelled,
            Event::PaymentVoided(_) => Self::NoMoneyKept,
            Event::PaymentRefunded(refund) if refund.in_full => Self::NoMoneyKept,
            Event::PaymentRefunded(refund) if refund.cause == RefundCause::MissingItems => Self::MissingRefunded,
            Event::NotificationQueued(told) if told.kind == EventType::OrderPaid.name() => Self::ToldPaid,
            Event::NotificationQueued(told) if told.kind == EventType::OrderCancelled.name() => Self::ToldCancelled,
            Event::NotificationQueued(told) if told.kind == EventType::OrderFulfilled.name() => Self::ToldMissing,
            _ => return None,
        })
    }
}

impl Saga {
    pub(super) fn new(order: Order) -> Self {
        Self { quiet_since: order.created_at, order, holds: Holds::default(), answers: BTreeSet::new() }
    }

    /// The answers that the order's current state still lacks.
    pub fn awaited(&self) -> Vec<Answer> {
        use Answer::*;
        let Self { order, holds, answers, .. } = self;
        let (coupon, delivery) = (order.coupon_code.is_some(), order.delivery.is_some());
        let owed: &[(Answer, bool)] = match order.status {
            Status::Created => &[
                (StockHeld, holds.items.is_none()),
                (CouponHeld, coupon && holds.coupon.is_none()),
                (DeliveryHeld, delivery && holds.delivery.is_none()),
            ],
            Status::Confirmed => &[(Charged, true)],
            Status::Paid => &[
                (StockCommitted, true),
                (CouponRedeemed, coupon),
                (DispatchRequested, delivery),
                (ToldPaid, true),
                (StockDeducted, order.fulfilled_at.is_some()),
                (MissingRefunded, !order.missing_cents.is_zero() && !answers.contains(&NoMoneyKept)),
                (ToldMissing, order.items.iter().any(Line::is_short)),
            ],
            Status::Cancelled => &[
                (StockReleased, true),
                (CouponReleased, coupon),
                (DeliveryReleased, delivery),
                (DispatchCancelled, answers.contains(&DispatchRequested)),
                (NoMoneyKept, order.was_confirmed()),
                (ToldCancelled, true),
            ],
        };
        owed.iter().filter(|(answer, is_owed)| *is_owed && !answers.contains(answer)).map(|owed| owed.0).collect()
    }

    pub fn is_settled(&self) -> bool {
        self.awaited().is_empty()
    }

    pub(super) fn is_overdue(&self, now: Time) -> bool {
        self.order.is_undecided() && now >= self.order.expires_at
    }

    pub(super) fn silence(&self, now: Time) -> Duration {
        (now - self.quiet_since).to_std().unwrap_or_default()
    }

    pub(super) fn hear(&mut self, event: &Event, turn: &mut Turn) -> Result<(), Anomaly> {
        match (self.order.status, event) {
            (Status::Created, Event::StockReserved(held)) => self.holds.items = Some(held.items.clone()),
            (Status::Created, Event::CouponReserved(terms)) => self.holds.coupon = Some(terms.clone()),
            (Status::Created, Event::DeliveryReserved(terms)) => self.holds.delivery = Some(terms.clone()),
            (Status::Created, Event::StockRejected(no) | Event::CouponRejected(no) | Event::DeliveryRejected(no))
            | (Status::Confirmed, Event::PaymentFailed(no)) => self.cancel(no, turn),
            (Status::Confirmed, Event::PaymentPending(awaited)) => {
                self.order.next_action = Some(awaited.next_action.clone());
            }
            // Even past the deadline: the holds are still in place, since only a cancellation frees them.
            (Status::Created | Status::Confirmed, Event::PaymentSucceeded(receipt)) => {
                if (Some(receipt.amount_cents), receipt.currency) != (self.order.total_cents, self.order.currency) {
                    return Err(Anomaly::new("wrong_amount", "the amount paid is not the order's total"));
                }
                (self.order.status, self.order.paid_at, self.order.next_action) = (Status::Paid, Some(turn.now), None);
                turn.answer(self.announcement(EventType::OrderPaid));
            }
            // Anything else is an answer to keep, a repeat, or too late to matter. payment-svc refunds late money.
            _ => self.answers.extend(Answer::after_decision(event)),
        }
        if self.order.status == Status::Created && self.awaited().is_empty() {
            self.confirm(turn)?;
        }
        Ok(())
    }

    fn confirm(&mut self, turn: &mut Turn) -> Result<(), Anomaly> {
        if self.is_overdue(turn.now) {
            self.time_out(turn);
            return Ok(());
        }
        let Holds { items, coupon, delivery } = std::mem::take(&mut self.holds);
        match pricing::price(&mut self.order, items.unwrap_or_default(), coupon.as_ref(), delivery.as_ref())? {
            Ok(()) => {
                self.order.status = Status::Confirmed;
                turn.answer(self.announcement(EventType::OrderConfirmed));
            }
            Err(refusal) => self.cancel(&refusal, turn),
        }
        Ok(())
    }

    pub(super) fn time_out(&mut self, turn: &mut Turn) {
        self.cancel(&Refusal::new(CancelReason::Timeout, "timeout", "the order was not paid in time"), turn);
    }

    pub(super) fn cancel(&mut self, refusal: &Refusal, turn: &mut Turn) {
        let order = &mut self.order;
        (order.status, order.cancelled_at, order.next_action) = (Status::Cancelled, Some(turn.now), None);
        (order.cancel_reason, order.cancel_detail) = (Some(refusal.reason), Some(refusal.detail.clone()));
        self.holds = Holds::default();
        self.doubt_earlier_refunds();
        turn.answer(self.announcement(EventType::OrderCancelled));
    }

    /// `found` has a count for each line.
    pub(super) fn fulfil(&mut self, found: &[u32], at: Time, turn: &mut Turn) -> Result<(), Anomaly> {
        self.order.items.iter_mut().zip(found).for_each(|(line, found)| line.picked = Some(*found));
        (self.order.missing_cents, self.order.fulfilled_at) = (pricing::missing(&self.order)?, Some(at));
        self.doubt_earlier_refunds();
        turn.answer(self.announcement(EventType::OrderFulfilled));
        Ok(())
    }

    /// An operator's full refund may have failed since, so payment-svc must answer the order's end afresh.
    fn doubt_earlier_refunds(&mut self) {
        self.answers.remove(&Answer::NoMoneyKept);
    }

    /// The order as it was when this was first announced, because a repeat must say the same.
    pub(super) fn announcement(&self, kind: EventType) -> Event {
        let mut order = Order { next_action: None, ..self.order.clone() };
        match kind {
            EventType::OrderCreated => Event::OrderCreated(order),
            EventType::OrderConfirmed => Event::OrderConfirmed(order),
            EventType::OrderFulfilled => Event::OrderFulfilled(order),
            EventType::OrderCancelled => Event::OrderCancelled(order),
            _paid => {
                order.items.iter_mut().for_each(|line| line.picked = None);
                Event::OrderPaid(Order { fulfilled_at: None, missing_cents: Default::default(), ..order })
            }
        }
    }
}
