//! The order, as callers and subscribers see it.

use serde::{Deserialize, Serialize};
use smol_str::SmolStr;
use strum::{Display, IntoStaticStr, VariantArray};
use utoipa::ToSchema;

use crate::{Cents, Currency, OrderId, Overflow, Time};

pub const DEFAULT_HUB: &str = "main";

pub type Metadata = serde_json::Map<String, serde_json::Value>;

/// An order. Its amounts are null until it is confirmed.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema)]
pub struct Order {
    pub order_id: OrderId,
    pub user_id: String,
    pub status: Status,
    pub currency: Currency,
    pub hub_id: String,
    pub items: Vec<Line>,
    pub subtotal_cents: Option<Cents>,
    pub discount_cents: Option<Cents>,
    pub delivery_cents: Option<Cents>,
    pub total_cents: Option<Cents>,
    pub payment_method: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub email: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub locale: Option<Locale>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub coupon_code: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub delivery: Option<Delivery>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Object>)]
    pub metadata: Option<Metadata>,
    pub cancel_reason: Option<CancelReason>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cancel_detail: Option<CancelDetail>,
    /// What the shopper must do to pay.
    pub next_action: Option<NextAction>,
    /// What is refunded because lines were missing when the order was picked.
    #[serde(default, skip_serializing_if = "Cents::is_zero")]
    pub missing_cents: Cents,
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Time,
    #[schema(value_type = String, format = DateTime)]
    pub expires_at: Time,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub paid_at: Option<Time>,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub fulfilled_at: Option<Time>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>, format = DateTime)]
    pub cancelled_at: Option<Time>,
}

impl Order {
    pub fn is_undecided(&self) -> bool {
        matches!(self.status, Status::Created | Status::Confirmed)
    }

    /// Whether the caller of its checkout has something to tell the shopper.
    pub fn has_outcome(&self) -> bool {
        !self.is_undecided() || self.next_action.is_some()
    }

    /// Whether payment was ever asked for.
    pub fn was_confirmed(&self) -> bool {
        self.total_cents.is_some()
    }
}

/// `CONFIRMED` means that everything is held and money is awaited: it is not paid.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema, Display, IntoStaticStr)]
#[serde(rename_all = "UPPERCASE")]
#[strum(serialize_all = "UPPERCASE")]
pub enum Status {
    Created,
    Confirmed,
    Paid,
    Cancelled,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema)]
pub struct Line {
    // Lines are copied at every step, and these strings copy without allocating.
    #[schema(value_type = String)]
    pub product_id: SmolStr,
    pub quantity: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    pub name: Option<SmolStr>,
    /// The price of one unit: the catalogue's once the order is confirmed, and until then the one the shopper saw.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub price_cents: Option<Cents>,
    /// This line's part of the order's discount.
    #[serde(default, skip_serializing_if = "Cents::is_zero")]
    pub discount_cents: Cents,
    /// How many units were found, once the order is fulfilled.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub picked: Option<u32>,
}

impl Line {
    /// Whether picking found fewer units than were ordered.
    pub fn is_short(&self) -> bool {
        self.picked.is_some_and(|picked| picked < self.quantity)
    }

    /// Before the discount. Zero while the line has no price.
    pub fn amount(&self) -> Result<Cents, Overflow> {
        self.price_cents.unwrap_or_default().times(self.quantity)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema)]
pub struct Delivery {
    pub address: String,
    /// None means as soon as possible.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub slot_id: Option<String>,
    /// Who the courier asks for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub recipient: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub phone: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub instructions: Option<String>,
    /// The slot's times, once the order is confirmed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub window: Option<Window>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema)]
pub struct Window {
    #[schema(value_type = String, format = DateTime)]
    pub starts_at: Time,
    #[schema(value_type = String, format = DateTime)]
    pub ends_at: Time,
}

/// The language of a shopper's messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema, Display, strum::EnumString)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub enum Locale {
    En,
    Id,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum NextAction {
    /// Pass `client_secret` to Stripe.js's `handleNextAction`.
    ThreeDSecure { client_secret: String },
    /// Show the code, or on a phone open the link.
    Scan {
        #[serde(skip_serializing_if = "Option::is_none")]
        qr_string: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        qr_url: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        deep_link: Option<String>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema)] //
#[derive(Display, IntoStaticStr, VariantArray)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum CancelReason {
    OutOfStock,
    UnknownProduct,
    PriceChanged,
    CouponRejected,
    DeliveryUnavailable,
    PaymentFailed,
    Timeout,
    Requested,
}

/// The specifics of a cancellation.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema)]
pub struct CancelDetail {
    /// A stable name for the cause, finer than `cancel_reason`.
    pub code: String,
    pub message: String,
    /// Every line that could not be held.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub lines: Vec<LineFault>,
    /// The card issuer's reason.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub decline_code: Option<String>,
}

impl CancelDetail {
    pub fn new(code: impl Into<String>, message: impl Into<String>) -> Self {
        Self { code: code.into(), message: message.into(), ..Self::default() }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema)]
pub struct LineFault {
    pub product_id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// `unknown_product`, `delisted`, `price_changed`, `over_limit` or `out_of_stock`.
    pub code: String,
    pub requested: u32,
    /// How many this order could have had.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub available: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub short_by: Option<u32>,
    /// The catalogue's price, when it is not the one that the shopper saw.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub price_cents: Option<Cents>,
}
