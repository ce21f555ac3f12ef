//! What each service's own rows say about an order. The audit compares them.

use crate::{Cents, CouponTerms, DeliveryTerms, EventType, HeldStock, Order, Time};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fact {
    Order(Box<OrderFact>),
    Stock(HoldFact<HeldStock>),
    Coupon(HoldFact<CouponTerms>),
    Delivery(HoldFact<DeliveryTerms>),
    Payment(PaymentFact),
    /// The events that the shopper has a stored notification of, oldest first.
    Notified(Vec<EventType>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OrderFact {
    pub order: Order,
    pub settled: bool,
    /// Whether a timer will look at the order again.
    pub watched: bool,
    /// When it last moved.
    pub quiet_since: Time,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HoldFact<Terms> {
    pub stage: HoldStage,
    /// What is held, unless the hold was rejected or released.
    pub terms: Option<Terms>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::Display, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum HoldStage {
    Rejected,
    Reserved,
    Committed,
    Consumed,
    Released,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PaymentFact {
    /// None unless the payment succeeded.
    pub charged: Option<Cents>,
    /// What has gone back, through the gateway or by hand.
    pub refunded: Cents,
    /// What is on its way back, or waits for a person.
    pub refunding: Cents,
    /// Whether money could still arrive.
    pub open: bool,
    /// Whether a timer will look at the payment again.
    pub pursued: bool,
}

/// A broken promise.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
pub struct Violation {
    /// `P1` to `P6`.
    pub promise: &'static str,
    /// The order, product, coupon or slot.
    pub subject: String,
    pub problem: String,
}

impl Violation {
    pub fn new(promise: &'static str, subject: impl ToString, problem: impl Into<String>) -> Self {
        Self { promise, subject: subject.to_string(), problem: problem.into() }
    }
}
