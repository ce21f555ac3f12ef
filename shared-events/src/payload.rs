//! The `data` of every event that does not carry the whole order.

use serde::{Deserialize, Serialize};
use strum::{Display, IntoStaticStr};
use utoipa::ToSchema;

use crate::{CancelDetail, CancelReason, Cents, Currency, Delivery, Line, Metadata, NextAction, Percent, Step, Window};

/// An event whose type and subject say everything.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema)]
pub struct Empty {}

/// A business *no*, which cancels the order.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema)]
pub struct Refusal {
    pub reason: CancelReason,
    pub detail: CancelDetail,
}

impl Refusal {
    pub fn new(reason: CancelReason, code: impl Into<String>, message: impl Into<String>) -> Self {
        Self { reason, detail: CancelDetail::new(code, message) }
    }
}

/// The order's lines, in the order's own sequence, with the catalogue's names and prices.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema)]
pub struct HeldStock {
    pub hub_id: String,
    pub items: Vec<Line>,
}

/// A coupon as it stood when its use was reserved. order-svc turns it into a discount.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema)]
pub struct CouponTerms {
    pub code: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub percent_off: Option<Percent>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub amount_off_cents: Option<Cents>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_discount_cents: Option<Cents>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min_subtotal_cents: Option<Cents>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema)]
pub struct DeliveryTerms {
    pub fee_cents: Cents,
    /// None means as soon as possible.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub slot_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub window: Option<Window>,
}

/// What a courier system needs. The order is paid, so the courier collects nothing.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema)]
pub struct Dispatch {
    pub hub_id: String,
    pub user_id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub email: Option<String>,
    pub delivery: Delivery,
    pub items: Vec<Line>,
    pub currency: Currency,
    pub fee_cents: Cents,
    pub total_cents: Cents,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Object>)]
    pub metadata: Option<Metadata>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema, Display, IntoStaticStr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum GatewayName {
    Stripe,
    Midtrans,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema)]
pub struct AwaitedPayment {
    pub gateway: GatewayName,
    pub next_action: NextAction,
}

/// Money taken. A total of zero has no gateway and no reference.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema)]
pub struct Receipt {
    pub gateway: Option<GatewayName>,
    pub reference: Option<String>,
    pub amount_cents: Cents,
    pub currency: Currency,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema, Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum RefundCause {
    Cancelled,
    MissingItems,
    Operator,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema)]
pub struct Refunded {
    /// Counts the order's refunds from 1.
    pub refund_id: u32,
    pub cause: RefundCause,
    pub amount_cents: Cents,
    pub currency: Currency,
    /// With this refund, all that was charged has gone back.
    pub in_full: bool,
    /// A person paid it outside the gateway.
    pub by_hand: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema)]
pub struct FailedRefund {
    pub refund_id: u32,
    pub amount_cents: Cents,
    pub currency: Currency,
    pub reason: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema)]
pub struct QueuedNotification {
    pub notification_id: String,
    /// The type of the event that it tells of, such as `order.paid`.
    pub kind: String,
}

/// How a service is getting on with a step.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema)]
pub struct StepReport {
    pub step: Step,
    pub reason: String,
    pub attempts: u32,
}
