//! One payment at either gateway. Records are small, because all of them stay in memory.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

/// Milliseconds since the Unix epoch.
pub type Millis = i64;

/// How long a refund to `pm_card_refundFail` looks successful.
const REFUND_FAILS_AFTER: Millis = 1_000;

pub fn now() -> Millis {
    chrono::Utc::now().timestamp_millis()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Gateway {
    Stripe,
    Midtrans,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Method {
    #[serde(rename = "pm_card_visa")]
    Visa,
    #[serde(rename = "pm_card_mastercard")]
    Mastercard,
    #[serde(rename = "pm_card_visa_chargeDeclined", alias = "pm_card_chargeDeclined")]
    Declined,
    #[serde(rename = "pm_card_visa_chargeDeclinedInsufficientFunds")]
    InsufficientFunds,
    #[serde(rename = "pm_card_threeDSecure2Required")]
    ThreeDSecure,
    #[serde(rename = "pm_card_pendingRefund")]
    PendingRefund,
    #[serde(rename = "pm_card_refundFail")]
    RefundFail,
    #[serde(rename = "pm_sandbox_lostReply")]
    LostReply,
    #[serde(rename = "qris")]
    Qris,
    #[serde(rename = "gopay")]
    Gopay,
}

impl Method {
    pub fn parse(name: &str, gateway: Gateway) -> Option<Self> {
        let method = Self::deserialize(serde::de::value::StrDeserializer::<serde::de::value::Error>::new(name)).ok()?;
        (matches!(method, Self::Qris | Self::Gopay) == (gateway == Gateway::Midtrans)).then_some(method)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Unconfirmed,
    /// 3-D Secure is open, or a code is waiting to be paid.
    AwaitingShopper,
    Declined,
    InsufficientFunds,
    /// The shopper failed 3-D Secure, or the code expired.
    Abandoned,
    Paid,
    Cancelled,
}

impl Status {
    pub fn is_failure(self) -> bool {
        matches!(self, Self::Declined | Self::InsufficientFunds | Self::Abandoned)
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RefundStatus {
    Pending,
    Succeeded,
    Failed,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Refund {
    pub amount: u64,
    pub status: RefundStatus,
    pub created: Millis,
    /// Stripe's metadata, form-encoded, or Midtrans's `refund_key`.
    pub label: Box<str>,
    pub reason: Option<Box<str>>,
}

/// The part of a payment that changes. Keeping a copy is enough to give an old answer again.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct State {
    pub status: Status,
    pub method: Option<Method>,
    pub changed: Millis,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Payment {
    /// Its place in the ledger. Ids spell it out, so finding a payment needs no table.
    pub index: u32,
    /// Keeps the ids of two ledgers apart.
    pub nonce: u64,
    pub gateway: Gateway,
    /// The shop's order id; empty for an intent that names none.
    pub order: Arc<str>,
    /// Stripe's other metadata, form-encoded, or what follows `order` in Midtrans's `order_id`.
    #[serde(default, skip_serializing_if = "str::is_empty")]
    pub label: Box<str>,
    pub amount: u64,
    #[serde(with = "currency_code")]
    pub currency: iso_currency::Currency,
    pub created: Millis,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expires: Option<Millis>,
    pub state: State,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub refunds: Vec<Refund>,
}

/// What a webhook is about.
#[derive(Clone, Copy)]
pub enum Topic {
    Payment,
    Refund(usize),
}

/// A payment's next version, and the webhooks that it calls for.
pub struct Change {
    pub payment: Payment,
    pub topics: Vec<Topic>,
}

impl Payment {
    /// What all of Stripe's ids for this payment share.
    pub fn token(&self) -> String {
        format!("{:08x}{:016x}", self.index, self.nonce)
    }

    /// Stripe's PaymentIntent id, or Midtrans's `transaction_id`.
    pub fn id(&self) -> String {
        match self.gateway {
            Gateway::Stripe => format!("pi_{}", self.token()),
            Gateway::Midtrans => Uuid::from_u64_pair(self.nonce, self.index.into()).to_string(),
        }
    }

    /// The order id under which the control routes know it.
    pub fn filed_under(&self) -> Arc<str> {
        if self.order.is_empty() { self.id().into() } else { self.order.clone() }
    }

    /// A failed intent can be confirmed again until it is cancelled; a failed Midtrans transaction is over.
    pub fn is_payable(&self) -> bool {
        match self.gateway {
            Gateway::Stripe => !matches!(self.state.status, Status::Paid | Status::Cancelled),
            Gateway::Midtrans => self.state.status == Status::AwaitingShopper,
        }
    }

    pub fn refunded(&self, status: RefundStatus) -> u64 {
        self.refunds.iter().filter(|refund| refund.status == status).map(|refund| refund.amount).sum()
    }

    pub fn refundable(&self) -> u64 {
        self.amount - self.refunded(RefundStatus::Succeeded) - self.refunded(RefundStatus::Pending)
    }

    pub fn first_refund_status(&self) -> RefundStatus {
        if self.state.method == Some(Method::PendingRefund) { RefundStatus::Pending } else { RefundStatus::Succeeded }
    }

    pub fn with_state(&self, state: State) -> Self {
        Self { state, ..self.clone() }
    }

    pub fn moved_to(&self, status: Status, now: Millis) -> Change {
        Change { payment: self.with_state(State { status, changed: now, ..self.state }), topics: vec![Topic::Payment] }
    }

    pub fn with_refund(&self, amount: u64, label: Box<str>, reason: Option<Box<str>>, now: Millis) -> Change {
        let mut payment = self.clone();
        payment.refunds.push(Refund { amount, status: self.first_refund_status(), created: now, label, reason });
        Change { payment, topics: vec![Topic::Refund(self.refunds.len())] }
    }

    pub fn with_refunds_ended(&self, numbers: impl IntoIterator<Item = usize>, status: RefundStatus) -> Change {
        let mut change = Change { payment: self.clone(), topics: Vec::new() };
        for number in numbers {
            change.payment.refunds[number].status = status;
            change.topics.push(Topic::Refund(number));
        }
        change
    }

    /// When the payment next changes with nobody asking, and what then changes.
    pub fn timer(&self) -> Option<(Millis, Topic)> {
        if self.state.method == Some(Method::RefundFail) {
            let number = self.refunds.iter().position(|refund| refund.status == RefundStatus::Succeeded)?;
            return Some((self.refunds[number].created + REFUND_FAILS_AFTER, Topic::Refund(number)));
        }
        self.expires.filter(|_| self.is_payable()).map(|at| (at, Topic::Payment))
    }

    pub fn after_timer(&self) -> Option<Change> {
        self.timer().map(|(at, topic)| match topic {
            Topic::Payment => self.moved_to(Status::Abandoned, at),
            Topic::Refund(number) => self.with_refunds_ended([number], RefundStatus::Failed),
        })
    }

    /// The payment as it might have been when it was made, for a webhook that comes late.
    pub fn rewound(&self, status: Status) -> Self {
        Self { refunds: Vec::new(), ..self.moved_to(status, self.created).payment }
    }
}

mod currency_code {
    use iso_currency::Currency;
    use serde::{Deserialize, Deserializer, Serializer, de::Error};

    pub fn serialize<S: Serializer>(currency: &Currency, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(currency.code())
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Currency, D::Error> {
        Currency::from_code(<&str>::deserialize(deserializer)?).ok_or_else(|| D::Error::custom("unknown currency"))
    }
}
