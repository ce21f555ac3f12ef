//! What the rules ask of a gateway, and what they can hear back. This is all that an adapter must speak.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use shared_events::{CancelDetail, Cents, Currency, GatewayName, NextAction, Time};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Job {
    /// Comes back with the result, so that one that has been given up on can be told apart.
    pub ticket: u32,
    pub call: Call,
    pub gateway: GatewayName,
    pub method: String,
    pub reference: Option<String>,
    /// The refund's, for a refund.
    pub amount: Cents,
    pub currency: Currency,
    pub expires_at: Time,
    /// Part of the idempotency key. It changes only where a second effect is impossible.
    pub round: u32,
    /// A worker that gets to the job later than this must not make the call.
    pub start_by: Time,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Call {
    /// Get an id under which no money moves yet. Midtrans needs none: it takes the order's.
    Open,
    Charge,
    Look,
    /// Make it unpayable, and say how it ended.
    Close,
    Refund(RefundKey),
    ListRefunds,
}

impl Call {
    pub const NAMES: [&str; 6] = ["open", "charge", "look", "close", "refund", "list_refunds"];

    /// Its place in [`Call::NAMES`].
    pub fn index(self) -> usize {
        match self {
            Self::Open => 0,
            Self::Charge => 1,
            Self::Look => 2,
            Self::Close => 3,
            Self::Refund(_) => 4,
            Self::ListRefunds => 5,
        }
    }

    pub fn name(self) -> &'static str {
        Self::NAMES[self.index()]
    }
}

/// One attempt at one of an order's refunds. The gateway stores it, so that the attempt can be found again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct RefundKey {
    pub id: u32,
    pub attempt: u32,
}

impl RefundKey {
    pub(super) fn index(self) -> usize {
        self.id as usize - 1
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Outcome {
    Seen(Seen),
    Refunds(Vec<SeenRefund>),
    /// A definite no, with no effect.
    Refused(CancelDetail),
    Outage(Outage),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Outage {
    pub reason: String,
    pub reach: Reach,
    pub retry_after: Duration,
}

/// How far a failed call got.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Reach {
    /// kasir held it back.
    NotTried,
    /// It certainly had no effect.
    NoEffect,
    Unknown,
    /// Unknown, and its idempotency key will only ever repeat the error.
    KeySpent,
}

/// A payment as the gateway has it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Seen {
    pub reference: Option<String>,
    pub standing: Standing,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Standing {
    Absent,
    Unconfirmed,
    /// Midtrans tells what the shopper must do only in its answer to the charge.
    AwaitingShopper(Option<NextAction>),
    Processing,
    /// Not paid, but still payable.
    Declined(CancelDetail),
    /// In the gateway's own unit and spelling.
    Paid {
        amount: i64,
        currency: String,
    },
    /// Not paid, and no longer payable.
    Ended(CancelDetail),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SeenRefund {
    /// None for one that kasir did not make.
    pub key: Option<RefundKey>,
    pub reference: Option<String>,
    /// In the gateway's own unit.
    pub amount: i64,
    pub standing: RefundStanding,
}

impl SeenRefund {
    /// Whether it is some attempt at this refund, and has not failed.
    pub fn stands_for(&self, id: u32) -> bool {
        self.key.is_some_and(|key| key.id == id) && !matches!(self.standing, RefundStanding::Failed(_))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum RefundStanding {
    Pending,
    Succeeded,
    Failed(String),
}
