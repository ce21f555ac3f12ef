//! What can happen to one service's row for one order.

use shared_events::Cents;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Service {
    Order,
    Inventory,
    Coupon,
    Shipping,
    Payment,
    Notification,
}

impl Service {
    pub const ALL: [Self; 6] =
        [Self::Order, Self::Inventory, Self::Coupon, Self::Shipping, Self::Payment, Self::Notification];
}

pub type EventId = u16;

/// A `u8` is a place in a list: of workers, delayed requests, refunds, or the scenario's payment methods.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Move {
    Hear(EventId),
    Timer,
    /// The order's deadline passes.
    Deadline,

    Checkout(u8),
    Cancel {
        is_admin: bool,
    },
    Fulfil {
        is_short: bool,
    },
    OperatorRefunds(Cents),
    OperatorRetries,
    OperatorPaysByHand,

    /// A worker makes its call.
    Call(u8),
    /// A worker's result is committed.
    Report(u8),
    WorkersFreed,
    RequestLands(u8),
    RequestVanishes(u8),

    Pays,
    Declines,
    CodeExpires,
    RefundSucceeds(u8),
    Webhook {
        says_paid: bool,
    },

    Fault(Fault, u8),
}

/// What counts against a scenario's budget. The broker's faults are free.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Fault {
    /// A call fails, and certainly had no effect.
    Unreachable,
    /// A call gets no answer. Its request takes effect then, later or never.
    Timeout,
    /// As a timeout, and Stripe repeats the error for that idempotency key for ever.
    ServerError,
    /// As a timeout, and the worker reports nothing.
    Crash,
    /// A worker is so slow that the rules give up on it. Its result still comes.
    Stall,
    /// No worker is free for a while.
    Busy,
    /// Midtrans has forgotten an idempotency key.
    KeyForgotten,
    /// Midtrans settles a payment that it had expired.
    LatePayment,
    /// Stripe leaves a refund pending, as Midtrans always does.
    SlowRefund,
    /// A pending refund fails, or at Stripe one that had succeeded.
    RefundFails,
    /// A charge or an e-mail is refused. So is a refund, and every later one until a person acts.
    Refusal,
}
