//! What must hold in every state, and what a search must come across.

use coupon_svc::rules::Coupons;
use inventory_svc::rules::Stock;
use notification_svc::rules::Kind;
use payment_svc::rules::{Refund, RefundStage};
use shared_events::facts::HoldStage;
use shared_events::{CancelReason, DEFAULT_HUB, EventType, Order, RefundCause, Status};
use shipping_svc::rules::Deliveries;
use strum::{IntoStaticStr, VariantArray};
use svc_runtime::hold::Hold;

use crate::Service;
use crate::row::Row;
use crate::shop::{COUPON, SCARCE, SLOT, TOTAL};
use crate::system::{State, System};
use crate::worlds::{Callers, Holder, Mail, Money};

#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr, VariantArray)]
pub enum Promise {
    /// At most one order has the unit, the use and the place. An order that can be paid, or is, has all three.
    NothingOversold,
    /// Each counter is the sum of its holds, so nothing is given back twice.
    CountersMatchHolds,
    /// The gateway takes at most one payment, of exactly the total, and has taken it if the order is paid.
    ChargedOnce,
    /// Through the gateway and by hand together, no more goes back than was charged, or than is owed.
    RefundsWithinWhatIsOwed,
    /// Nor once the order is overdue.
    NoChargeOnceCancelled,
    NoDispatchOnceCancelled,
    /// Neither from order-svc, nor in the shopper's mailbox.
    NoPaidAfterCancelled,
    /// In id, version, time and data.
    RepeatsAreIdentical,
    NoAnomaly,
    /// Once no timer is set and no work is in hand, every order is settled, nothing has leaked, and the money is right.
    EndsWell,
    /// The broker may lose everything now: the services' own timers still bring them to such an end.
    Recovers,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr, VariantArray)]
pub enum Sight {
    Paid,
    OutOfStock,
    CouponUsedUp,
    SlotFull,
    /// Each order got something that the other needed.
    BothRejected,
    /// One order gave back what the other then bought.
    SoldAfterRelease,
    Tombstone,
    TimedOut,
    Declined,
    Voided,
    DispatchCancelled,
    /// Money was taken for an order that was never paid, and went back.
    LatePaymentRefunded,
    RefundedAfterVoiding,
    MissingItemsRefunded,
    RefundRepeatedAfterFailing,
    RefundedByHand,
    /// A second intent or transaction was made.
    SecondPayment,
    ToldPaidThenCancelled,
    PaidWithdrawn,
}

impl Promise {
    pub const ALL: &[Self] = Self::VARIANTS;
}

pub struct View<'a> {
    system: &'a System,
    state: &'a State,
}

/// One order's rows.
struct Rows<'a> {
    order: &'a Row<Callers>,
    stock: &'a Row<Holder<Stock>>,
    coupon: &'a Row<Holder<Coupons>>,
    shipping: &'a Row<Holder<Deliveries>>,
    payment: &'a Row<Money>,
    notification: &'a Row<Mail>,
}

impl<'a> View<'a> {
    pub fn new(system: &'a System, state: &'a State) -> Self {
        Self { system, state }
    }

    /// Of every promise but [`Promise::Recovers`], which looks ahead.
    pub fn broken(&self) -> impl Iterator<Item = Promise> {
        let outlines = || {
            let of_order = |order| Service::ALL.map(|service| self.system.outline(self.state, order, service));
            (0..self.system.scenario.orders).flat_map(of_order)
        };
        let is_quiescent = outlines().all(|outline| outline.calm_move.is_none());
        let checks = [
            (Promise::NothingOversold, self.is_nothing_oversold()),
            (Promise::CountersMatchHolds, self.do_counters_match()),
            (Promise::ChargedOnce, self.orders().all(|rows| rows.is_charged_once())),
            (Promise::RefundsWithinWhatIsOwed, self.orders().all(|rows| rows.returned() <= rows.owed(|_| true))),
            (Promise::EndsWell, !is_quiescent || self.has_ended_well()),
        ];
        let broken = checks.into_iter().filter_map(|(promise, holds)| (!holds).then_some(promise));
        broken.chain(outlines().filter_map(|outline| outline.broken))
    }

    pub fn has_ended_well(&self) -> bool {
        self.orders().all(|rows| rows.has_ended_well())
    }

    pub fn shows(&self, sight: Sight) -> bool {
        use {CancelReason::*, EventType as E};
        let any = |test: fn(&Rows) -> bool| self.orders().any(|rows| test(&rows));
        let cancelled_for = |reason| self.orders().any(|rows| rows.reason() == Some(reason));
        match sight {
            Sight::Paid => any(|rows| rows.status() == Some(Status::Paid) && rows.has_ended_well()),
            Sight::OutOfStock => cancelled_for(OutOfStock),
            Sight::CouponUsedUp => cancelled_for(CouponRejected),
            Sight::SlotFull => cancelled_for(DeliveryUnavailable),
            Sight::TimedOut => cancelled_for(Timeout),
            Sight::Declined => cancelled_for(PaymentFailed),
            Sight::BothRejected => self.orders().all(|rows| rows.stages().contains(&Some(HoldStage::Rejected))),
            Sight::SoldAfterRelease => {
                any(|rows| rows.status() == Some(Status::Paid))
                    && any(|rows| rows.stock.has_said(E::StockReserved) && rows.stock.has_said(E::StockReleased))
            }
            Sight::Tombstone => any(|rows| rows.stock.said.len() == 1 && rows.stock.has_said(E::StockReleased)),
            Sight::Voided => any(|rows| rows.payment.has_said(E::PaymentVoided)),
            Sight::DispatchCancelled => any(|rows| rows.shipping.has_said(E::DispatchCancelled)),
            Sight::LatePaymentRefunded => any(|rows| rows.returned() > 0 && !rows.order.has_said(E::OrderPaid)),
            Sight::RefundedAfterVoiding => any(|rows| rows.returned() > 0 && rows.payment.has_said(E::PaymentVoided)),
            Sight::MissingItemsRefunded => any(|rows| {
                rows.refunds().any(|refund| refund.cause == RefundCause::MissingItems && refund.is_returned())
            }),
            Sight::RefundRepeatedAfterFailing => {
                any(|rows| rows.returned() > 0 && rows.payment.has_said(E::RefundFailed))
            }
            Sight::RefundedByHand => any(|rows| rows.refunds().any(|refund| refund.stage == RefundStage::PaidByHand)),
            Sight::SecondPayment => any(|rows| rows.payment.world.gateway.payments.len() > 1),
            Sight::ToldPaidThenCancelled => {
                any(|rows| rows.notification.world.mailbox == [Kind::Paid, Kind::Cancelled])
            }
            Sight::PaidWithdrawn => {
                any(|rows| rows.notification.said.len() == 2 && rows.notification.world.mailbox == [Kind::Cancelled])
            }
        }
    }

    fn orders(&self) -> impl Iterator<Item = Rows<'a>> {
        let tables = &self.system.tables;
        self.state.rows[..self.system.scenario.orders].iter().map(|ids| {
            let [order, stock, coupon, shipping, payment, notification] = ids.map(|id| id as usize);
            Rows {
                order: &tables.order.rows[order],
                stock: &tables.inventory.rows[stock],
                coupon: &tables.coupon.rows[coupon],
                shipping: &tables.shipping.rows[shipping],
                payment: &tables.payment.rows[payment],
                notification: &tables.notification.rows[notification],
            }
        })
    }

    /// For stock, the coupon and the slot: how many orders' holds are reserved, committed and consumed.
    fn holds(&self) -> [[i64; 3]; 3] {
        let mut counts = [[0; 3]; 3];
        for rows in self.orders() {
            for (count, stage) in counts.iter_mut().zip(rows.stages()) {
                match stage {
                    Some(HoldStage::Reserved) => count[0] += 1,
                    Some(HoldStage::Committed) => count[1] += 1,
                    Some(HoldStage::Consumed) => count[2] += 1,
                    Some(HoldStage::Rejected | HoldStage::Released) | None => {}
                }
            }
        }
        counts
    }

    fn is_nothing_oversold(&self) -> bool {
        let is_held = |stage| matches!(stage, Some(HoldStage::Reserved | HoldStage::Committed | HoldStage::Consumed));
        let mut sold = self.orders().filter(|rows| matches!(rows.status(), Some(Status::Confirmed | Status::Paid)));
        self.holds().iter().all(|counts| counts.iter().sum::<i64>() <= 1)
            && sold.all(|rows| rows.stages().into_iter().all(is_held))
    }

    fn do_counters_match(&self) -> bool {
        let (tables, pool) = (&self.system.tables, |service| usize::from(self.state.pools[service as usize]));
        let shelf = tables.inventory.pools[pool(Service::Inventory)][DEFAULT_HUB][SCARCE].counts;
        let uses = tables.coupon.pools[pool(Service::Coupon)][COUPON].uses.held;
        let places = tables.shipping.pools[pool(Service::Shipping)].slots[SLOT].booked.held;
        let [stock, coupon, slot] = self.holds();
        stock == [shelf.reserved, shelf.committed, 1 - shelf.on_hand]
            && i64::from(uses) == coupon.iter().sum::<i64>()
            && i64::from(places) == slot.iter().sum::<i64>()
    }
}

impl Rows<'_> {
    fn placed(&self) -> Option<&Order> {
        self.order.state().map(|saga| &saga.order)
    }

    fn status(&self) -> Option<Status> {
        self.placed().map(|order| order.status)
    }

    fn reason(&self) -> Option<CancelReason> {
        self.placed()?.cancel_reason
    }

    fn stages(&self) -> [Option<HoldStage>; 3] {
        [
            self.stock.state().map(Hold::stage),
            self.coupon.state().map(Hold::stage),
            self.shipping.state().map(Hold::stage),
        ]
    }

    fn refunds(&self) -> impl Iterator<Item = &Refund> {
        self.payment.state().into_iter().flat_map(|payment| &payment.refunds)
    }

    fn is_charged_once(&self) -> bool {
        let mut takings = self.payment.world.gateway.takings();
        match (takings.next(), takings.next()) {
            (None, _) => self.status() != Some(Status::Paid),
            (Some(amount), None) => amount == TOTAL && self.placed().is_some_and(|it| it.total_cents == Some(amount)),
            (Some(_), Some(_)) => false,
        }
    }

    fn returned(&self) -> i64 {
        let by_hand = self.refunds().filter(|refund| refund.stage == RefundStage::PaidByHand);
        self.payment.world.gateway.refunded() + by_hand.map(|refund| refund.amount.0).sum::<i64>()
    }

    /// What the shopper should get back, given those of an operator's refunds that count.
    fn owed(&self, counts: fn(&Refund) -> bool) -> i64 {
        let taken = self.payment.world.gateway.takings().map(|amount| amount.0).sum();
        let granted = self.refunds().filter(|refund| refund.cause == RefundCause::Operator && counts(refund));
        match self.placed() {
            Some(order) if order.status != Status::Cancelled => {
                (order.missing_cents.0 + granted.map(|refund| refund.amount.0).sum::<i64>()).min(taken)
            }
            _ => taken,
        }
    }

    fn has_ended_well(&self) -> bool {
        let Some(saga) = self.order.state() else { return true };
        let mailbox = &self.notification.world.mailbox;
        let said = |kind| self.shipping.has_said(kind);
        let is_wound_up = match (saga.order.status, saga.order.fulfilled_at) {
            (Status::Created | Status::Confirmed, _) => false,
            (Status::Paid, fulfilled_at) => {
                let stock = if fulfilled_at.is_some() { HoldStage::Consumed } else { HoldStage::Committed };
                self.stages()[0] == Some(stock)
                    && !self.stages().contains(&Some(HoldStage::Reserved))
                    && said(EventType::DispatchRequested)
                    && mailbox.contains(&Kind::Paid)
            }
            (Status::Cancelled, _) => {
                self.stages().iter().all(|stage| matches!(stage, None | Some(HoldStage::Released)))
                    && said(EventType::DispatchRequested) == said(EventType::DispatchCancelled)
                    && mailbox.last() == Some(&Kind::Cancelled)
            }
        };
        is_wound_up
            && self.returned() == self.owed(|refund| refund.stage != RefundStage::Failed)
            && !self.payment.is_payable()
            && saga.is_settled()
    }
}
