//! All that is known about one order's money, and what follows from it.

use serde::{Deserialize, Serialize};
use shared_events::facts::PaymentFact;
use shared_events::{
    AwaitedPayment, CancelReason, Cents, Currency, Empty, Event, EventType, GatewayName, Order, OrderId, Receipt,
    Refusal, Step, Time,
};
use svc_runtime::Anomaly;
use utoipa::ToSchema;

use super::call::{Call, Job, Reach, Seen, Standing};
use super::{Charge, Refund, RefundStage, Turn, amount};

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Payment {
    pub order_id: OrderId,
    pub method: String,
    /// None when there is nothing to charge, or nothing that can charge it.
    pub gateway: Option<GatewayName>,
    pub amount: Cents,
    pub currency: Currency,
    /// When the order was placed.
    pub created_at: Time,
    pub expires_at: Time,
    pub charge: Charge,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reference: Option<String>,
    /// The transaction that kasir closed because its code was lost.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replaced: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub charged_at: Option<Time>,
    /// Why kasir gave up charging.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure: Option<Refusal>,
    /// The gateway took something other than the total. Nothing more is done: a person must give it back.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mismatch: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub cancelled: bool,
    /// What the order's missing items are worth.
    #[serde(default, skip_serializing_if = "is_default")]
    pub missing: Cents,
    #[serde(default, skip_serializing_if = "is_default")]
    pub refunds: Vec<Refund>,
    /// How many calls were ever started.
    pub tickets: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub round: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub flight: Option<Flight>,
    /// Something may have changed at the gateway since the last call started.
    #[serde(default, skip_serializing_if = "is_default")]
    pub recheck: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub not_before: Option<Time>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trouble: Option<Trouble>,
}

pub(super) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// The call in flight. If no result has come by `until`, its worker is gone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Flight {
    pub ticket: u32,
    pub call: Call,
    pub until: Time,
}

/// A stretch without a definite answer.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Trouble {
    pub since: Time,
    pub waits: u32,
    /// The calls that failed.
    pub attempts: u32,
    pub reason: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum PaymentStatus {
    Pending,
    /// The gateway may have charged. kasir is finding out.
    PendingReconciliation,
    Succeeded,
    Failed,
    Voided,
    /// In full.
    Refunded,
}

impl Payment {
    pub(super) fn new(order: &Order, gateways: &[GatewayName]) -> Self {
        let (method, amount) = (&order.payment_method, order.total_cents.unwrap_or_default());
        let gateway = if matches!(&**method, "qris" | "gopay") { GatewayName::Midtrans } else { GatewayName::Stripe };
        let refuse = |code, message| Some(Refusal::new(CancelReason::PaymentFailed, code, message));
        let (charge, failure) = match amount::at_gateway(gateway, amount, order.currency) {
            _ if !order.is_undecided() => (Charge::Closed, None), // A tombstone.
            _ if amount.is_zero() => (Charge::Succeeded, None),
            _ if !gateways.contains(&gateway) => {
                (Charge::Closed, refuse("method_unavailable", format!("this shop has not set up {gateway}")))
            }
            Err(why) => (Charge::Closed, refuse("amount_not_chargeable", why)),
            Ok(_) if gateway == GatewayName::Stripe => (Charge::Unopened, None),
            Ok(_) => (Charge::Ready, None),
        };
        Self {
            order_id: order.order_id,
            method: method.clone(),
            gateway: matches!(charge, Charge::Unopened | Charge::Ready).then_some(gateway),
            amount,
            currency: order.currency,
            created_at: order.created_at,
            expires_at: order.expires_at,
            charge,
            reference: None,
            replaced: None,
            charged_at: None,
            failure,
            mismatch: None,
            cancelled: false,
            missing: Cents::ZERO,
            refunds: Vec::new(),
            tickets: 0,
            round: 0,
            flight: None,
            recheck: false,
            not_before: None,
            trouble: None,
        }
    }

    pub fn status(&self) -> PaymentStatus {
        match self.charge {
            Charge::Succeeded if self.is_returned_in_full() => PaymentStatus::Refunded,
            Charge::Succeeded => PaymentStatus::Succeeded,
            _ if self.open_mismatch().is_some() => PaymentStatus::PendingReconciliation,
            _ if self.failure.is_some() => PaymentStatus::Failed,
            Charge::Closed => PaymentStatus::Voided,
            Charge::Unknown => PaymentStatus::PendingReconciliation,
            _ => PaymentStatus::Pending,
        }
    }

    pub fn fact(&self) -> PaymentFact {
        PaymentFact {
            charged: (self.charge == Charge::Succeeded).then_some(self.amount),
            refunded: self.returned(),
            refunding: self.total_of(|refund| refund.holds_its_amount() && !refund.is_returned()),
            open: !matches!(self.charge, Charge::Succeeded | Charge::Closed),
            pursued: false,
        }
    }

    pub(super) fn step(&self) -> Step {
        if self.charge == Charge::Succeeded { Step::RefundPayment } else { Step::CreatePayment }
    }

    pub(super) fn hear(&mut self, event: &Event, turn: &mut Turn) -> Result<(), Anomaly> {
        match event {
            Event::OrderCancelled(_) if !self.cancelled => {
                (self.cancelled, self.not_before) = (true, None);
                self.call_off_unstarted_charge(turn);
                // Stripe lets only one of a confirm and a cancel win, so the cancel need not wait for a slow confirm.
                if self.gateway == Some(GatewayName::Stripe)
                    && self.flight.take_if(|f| f.call == Call::Charge).is_some()
                {
                    self.after_outage(Call::Charge, Reach::Unknown);
                }
            }
            Event::OrderFulfilled(_) if self.charge != Charge::Succeeded => {
                return Err(Anomaly::new("fulfilled_without_payment", "the order is fulfilled, but was never charged"));
            }
            Event::OrderFulfilled(order) => self.missing = order.missing_cents,
            _ => {}
        }
        Ok(())
    }

    pub(super) fn take_hint(
        &mut self,
        gateway: GatewayName,
        reference: &Option<String>,
        seen: &Option<Seen>,
        now: Time,
    ) {
        // Another intent with this order's id is one that kasir never confirmed.
        if self.gateway != Some(gateway) || (gateway == GatewayName::Stripe && self.reference != *reference) {
            return;
        }
        let is_final = match self.charge {
            Charge::Succeeded => self.refunds.is_empty(),
            Charge::Closed => gateway == GatewayName::Stripe, // Midtrans can settle what it has expired.
            _ => false,
        };
        match seen {
            Some(seen @ Seen { standing: Standing::Paid { amount, currency }, .. })
                if self.is_total(*amount, currency) =>
            {
                self.see(Call::Look, seen, now)
            }
            _ if is_final => {}
            _ => (self.recheck, self.not_before) = (true, None),
        }
    }

    /// A person's retry of whatever is stuck. They vouch that a refund which the gateway cannot find was not made.
    pub(super) fn retry(&mut self, now: Time) {
        self.mismatch.take_if(|_| self.charge != Charge::Closed);
        self.not_before = None;
        // While a failed refund is what they are shown, they have vouched for nothing about the others.
        if self.stuck_refund_reason().is_none() {
            self.refunds.iter_mut().filter(|refund| refund.is_unresolved()).for_each(|refund| refund.round += 1);
        }
        _ = self.retry_refunds(None, now);
    }

    pub(super) fn next_call(&self, now: Time) -> Option<Call> {
        match self.charge {
            _ if self.mismatch.is_some() => None,
            Charge::Succeeded => self.next_refund_call(),
            _ => self.next_charge_call(now),
        }
    }

    /// Notes that a call is about to start, before it can have any effect.
    pub(super) fn take_off(&mut self, call: Call, until: Time) -> Flight {
        match call {
            Call::Charge => self.charge = Charge::Sent,
            Call::Refund(key) => self.set_stage(key, RefundStage::Sent),
            Call::Open | Call::Look | Call::Close | Call::ListRefunds => {}
        }
        // Any answer about the payment is as good as a look. One about a single refund is not.
        self.recheck &= matches!(call, Call::Refund(_));
        (self.tickets, self.not_before) = (self.tickets + 1, None);
        *self.flight.insert(Flight { ticket: self.tickets, call, until })
    }

    pub(super) fn after_outage(&mut self, call: Call, reach: Reach) {
        let had_no_effect = matches!(reach, Reach::NotTried | Reach::NoEffect);
        match call {
            Call::Charge if self.charge == Charge::Sent => {
                self.charge = if had_no_effect { Charge::Ready } else { Charge::Unknown };
            }
            Call::Refund(key) if had_no_effect => self.set_stage(key, RefundStage::Unsent),
            Call::Look | Call::ListRefunds => self.recheck = true,
            _ => {}
        }
        // A new key is safe only where the gateway itself allows no second effect: an intent is paid at most once, a
        // spare intent is never confirmed, and a whole charge cannot be refunded twice.
        match call {
            _ if reach != Reach::KeySpent => {}
            Call::Open | Call::Charge => self.round += 1,
            Call::Refund(key) if self.refunds[key.index()].amount == self.amount => {
                self.refunds[key.index()].round += 1
            }
            _ => {}
        }
    }

    pub fn job(&self, gateway: GatewayName, call: Call) -> Job {
        let (amount, round) = match call {
            Call::Refund(key) => (self.refunds[key.index()].amount, self.refunds[key.index()].round),
            _ => (self.amount, self.round),
        };
        let Self { tickets: ticket, currency, expires_at, .. } = *self;
        // The order's id names its newest Midtrans transaction, which a late close of a lost code must not reach.
        let is_by_reference = gateway == GatewayName::Stripe || self.charge == Charge::CodeLost;
        let (method, reference) = (self.method.clone(), self.reference.clone().filter(|_| is_by_reference));
        Job { ticket, call, gateway, method, reference, amount, currency, expires_at, round, start_by: expires_at }
    }

    /// Says what is new, and repeats the answer to what was `heard`.
    pub(super) fn announce(&self, heard: Option<EventType>, turn: &mut Turn) {
        let mut answer = |question, event: Event| {
            if heard == Some(question) || !turn.has_said(event.kind()) {
                turn.answer(event);
            }
        };
        match (&self.charge, &self.failure, self.gateway) {
            (Charge::Succeeded, _, gateway) => {
                let (reference, amount_cents, currency) = (self.reference.clone(), self.amount, self.currency);
                let receipt = Receipt { gateway, reference, amount_cents, currency };
                answer(EventType::OrderConfirmed, Event::PaymentSucceeded(receipt));
            }
            (_, Some(refusal), _) => answer(EventType::OrderConfirmed, Event::PaymentFailed(refusal.clone())),
            (Charge::AwaitingShopper(action), None, Some(gateway)) if !self.cancelled => {
                let awaited = AwaitedPayment { gateway, next_action: action.clone() };
                answer(EventType::OrderConfirmed, Event::PaymentPending(awaited));
            }
            _ => {}
        }
        if self.cancelled && (self.charge == Charge::Closed || self.amount.is_zero()) {
            answer(EventType::OrderCancelled, Event::PaymentVoided(Empty {}));
        }
        if matches!(heard, Some(EventType::OrderCancelled | EventType::OrderFulfilled)) {
            self.repeat_refunds(turn);
        }
    }
}
