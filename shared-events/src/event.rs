//! Every event, with its name, data, source and place in the saga, in one table.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use utoipa::openapi::{RefOr, Schema};
use utoipa::{PartialSchema, ToSchema};

use crate::payload::*;
use crate::{Order, Step, StepStatus};

/// The services' names, as they appear in an event's `source`.
pub mod source {
    pub const ORDER: &str = "order-svc";
    pub const INVENTORY: &str = "inventory-svc";
    pub const COUPON: &str = "coupon-svc";
    pub const SHIPPING: &str = "shipping-svc";
    pub const PAYMENT: &str = "payment-svc";
    pub const NOTIFICATION: &str = "notification-svc";
    pub const ANY: &str = "any";
}

macro_rules! events {
    ($($variant:ident($data:ty) = $name:literal, $source:ident, $step:ident, $status:ident, $meaning:literal;)*) => {
        #[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
        #[serde(untagged)]
        pub enum Event {
            $(#[doc = $meaning] $variant($data),)*
        }

        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub enum EventType {
            $(#[serde(rename = $name)] $variant,)*
        }

        impl Event {
            pub fn kind(&self) -> EventType {
                match self { $(Self::$variant(_) => EventType::$variant,)* }
            }
        }

        impl EventType {
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            pub fn from_name(name: &str) -> Option<Self> {
                match name { $($name => Some(Self::$variant),)* _ => None }
            }

            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            pub fn source(self) -> &'static str {
                match self { $(Self::$variant => source::$source,)* }
            }

            pub fn meaning(self) -> &'static str {
                match self { $(Self::$variant => $meaning,)* }
            }

            /// The step that such an event usually belongs to. [`Event::progress`] also looks at the data.
            pub fn progress(self) -> (Step, StepStatus) {
                match self { $(Self::$variant => (Step::$step, StepStatus::$status),)* }
            }

            /// Adds the schemas of this type's `data` to `schemas`, and returns the name of the outermost.
            pub fn collect_schemas(self, schemas: &mut Vec<(String, RefOr<Schema>)>) -> String {
                match self { $(Self::$variant => collect_schemas::<$data>(schemas),)* }
            }

            pub(crate) fn read(self, data: &RawValue) -> serde_json::Result<Event> {
                match self { $(Self::$variant => serde_json::from_str(data.get()).map(Event::$variant),)* }
            }
        }
    };
}

events! {
    OrderCreated(Order)                    = "order.created",       ORDER,        CreateOrder,      Succeeded,   "A checkout was accepted.";
    OrderConfirmed(Order)                  = "order.confirmed",     ORDER,        ConfirmOrder,     Succeeded,   "Everything is held and the total is known. The order is not paid yet.";
    OrderPaid(Order)                       = "order.paid",          ORDER,        CompleteOrder,    Succeeded,   "The order is paid.";
    OrderCancelled(Order)                  = "order.cancelled",     ORDER,        CreateOrder,      Compensated, "The order is cancelled, for good.";
    OrderFulfilled(Order)                  = "order.fulfilled",     ORDER,        FulfilOrder,      Succeeded,   "The shop has picked the order.";
    StockReserved(HeldStock)               = "stock.reserved",      INVENTORY,    ReserveStock,     Succeeded,   "Every line is held, at these prices.";
    StockRejected(Refusal)                 = "stock.rejected",      INVENTORY,    ReserveStock,     Failed,      "Some line cannot be had, so none is held.";
    StockCommitted(Empty)                  = "stock.committed",     INVENTORY,    CommitStock,      Succeeded,   "The held units are sold.";
    StockReleased(Empty)                   = "stock.released",      INVENTORY,    ReserveStock,     Compensated, "The order holds no stock, and never will again.";
    StockDeducted(Empty)                   = "stock.deducted",      INVENTORY,    DeductStock,      Succeeded,   "The units have left the shelf.";
    CouponReserved(CouponTerms)            = "coupon.reserved",     COUPON,       ReserveCoupon,    Succeeded,   "One use of the coupon is held, on these terms.";
    CouponRejected(Refusal)                = "coupon.rejected",     COUPON,       ReserveCoupon,    Failed,      "The coupon cannot be used.";
    CouponRedeemed(Empty)                  = "coupon.redeemed",     COUPON,       RedeemCoupon,     Succeeded,   "The held use is spent.";
    CouponReleased(Empty)                  = "coupon.released",     COUPON,       ReserveCoupon,    Compensated, "The order holds no coupon use, and never will again.";
    DeliveryReserved(DeliveryTerms)        = "delivery.reserved",   SHIPPING,     ReserveDelivery,  Succeeded,   "Delivery is booked, at this fee.";
    DeliveryRejected(Refusal)              = "delivery.rejected",   SHIPPING,     ReserveDelivery,  Failed,      "The order cannot be delivered as asked.";
    DeliveryReleased(Empty)                = "delivery.released",   SHIPPING,     ReserveDelivery,  Compensated, "The order holds no delivery, and never will again.";
    DispatchRequested(Dispatch)            = "dispatch.requested",  SHIPPING,     RequestDispatch,  Succeeded,   "A courier is needed.";
    DispatchCancelled(Empty)               = "dispatch.cancelled",  SHIPPING,     RequestDispatch,  Compensated, "The courier is no longer needed.";
    PaymentPending(AwaitedPayment)         = "payment.pending",     PAYMENT,      CreatePayment,    Started,     "The shopper must act to pay.";
    PaymentSucceeded(Receipt)              = "payment.succeeded",   PAYMENT,      CreatePayment,    Succeeded,   "The total was charged.";
    PaymentFailed(Refusal)                 = "payment.failed",      PAYMENT,      CreatePayment,    Failed,      "The total was not charged, and kasir will not try again.";
    PaymentVoided(Empty)                   = "payment.voided",      PAYMENT,      CreatePayment,    Compensated, "A cancelled order was not charged, and can no longer be paid.";
    PaymentRefunded(Refunded)              = "payment.refunded",    PAYMENT,      RefundPayment,    Succeeded,   "Money has gone back to the shopper.";
    RefundFailed(FailedRefund)             = "refund.failed",       PAYMENT,      RefundPayment,    Failed,      "An attempt at a refund failed, perhaps after it had succeeded.";
    NotificationQueued(QueuedNotification) = "notification.queued", NOTIFICATION, SendNotification, Succeeded,   "A message about the order's outcome is stored for delivery.";
    StepRetrying(StepReport)               = "step.retrying",       ANY,          HandleEvent,      Started,     "A step met an outage and will be tried again.";
    StepParked(StepReport)                 = "step.parked",         ANY,          HandleEvent,      Failed,      "A step needs a person.";
    StepResumed(StepReport)                = "step.resumed",        ANY,          HandleEvent,      Started,     "A step no longer needs a person.";
}

fn collect_schemas<T: ToSchema + PartialSchema>(schemas: &mut Vec<(String, RefOr<Schema>)>) -> String {
    T::schemas(schemas);
    schemas.push((T::name().into(), T::schema()));
    T::name().into()
}

impl Event {
    /// What the event says about the saga.
    pub fn progress(&self) -> (Step, StepStatus) {
        let (step, status) = self.kind().progress();
        match self {
            Self::PaymentRefunded(refund) if refund.cause == RefundCause::Cancelled => {
                (Step::CreatePayment, StepStatus::Compensated)
            }
            _ => (self.report().map_or(step, |report| report.step), status),
        }
    }

    pub fn order(&self) -> Option<&Order> {
        match self {
            Self::OrderCreated(order)
            | Self::OrderConfirmed(order)
            | Self::OrderPaid(order)
            | Self::OrderCancelled(order)
            | Self::OrderFulfilled(order) => Some(order),
            _ => None,
        }
    }

    pub fn report(&self) -> Option<&StepReport> {
        match self {
            Self::StepRetrying(report) | Self::StepParked(report) | Self::StepResumed(report) => Some(report),
            _ => None,
        }
    }
}

impl fmt::Display for EventType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
