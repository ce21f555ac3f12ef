//! The routes under `/sandbox`, which play the shopper and the bank, and open the books.

mod client;
mod routes;

use std::collections::BTreeMap;

pub use client::{Control, ControlError};
pub use routes::routes;
use serde::{Deserialize, Serialize};

use crate::{faults::Operation, payment::Gateway};

/// All that happened to one order's money. Amounts are in the gateway's own units, as they were sent.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LedgerEntry {
    pub order_id: String,
    pub gateway: Gateway,
    /// PaymentIntent ids or Midtrans transaction ids, oldest first.
    pub references: Vec<String>,
    /// How many payments succeeded.
    pub charges: u32,
    pub amount_charged: u64,
    /// ISO 4217, in capitals.
    pub currency: String,
    /// The sum of the refunds that have succeeded.
    pub amount_refunded: u64,
    pub amount_refund_pending: u64,
    /// How many refunds are pending or have succeeded.
    pub refunds: u32,
    pub failed_refunds: u32,
    /// Whether any of its payments could still take money. A declined intent can, until it is cancelled.
    pub payable: bool,
}

/// Counts since the sandbox started.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stats {
    /// Gateway calls that passed authentication and validation, counted as they arrive.
    pub calls: BTreeMap<Operation, u64>,
    /// The calls that met a fault.
    pub faults: u64,
    pub in_flight: u64,
    pub peak_in_flight: u64,
    pub webhooks_delivered: u64,
    pub webhooks_given_up: u64,
}

impl Stats {
    pub fn calls_to(&self, operation: Operation) -> u64 {
        let matches = |counted: &Operation| operation == Operation::Any || *counted == operation;
        self.calls.iter().filter(|(counted, _)| matches(counted)).map(|(_, calls)| calls).sum()
    }
}

/// What a stale webhook claims.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StaleStatus {
    /// `payment_intent.payment_failed`, or Midtrans's `deny`.
    Failed,
    /// `payment_intent.requires_action`, or Midtrans's `pending`.
    Pending,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RefundOutcome {
    Succeeded,
    Failed,
}

/// How the receiver answered a webhook that was sent on request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Delivery {
    pub http_status: u16,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct WebhookRequest {
    status: Option<StaleStatus>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct SettleRequest {
    outcome: RefundOutcome,
}
