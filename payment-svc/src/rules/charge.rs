//! Taking the money, or making sure that it can no longer be taken.

use serde::{Deserialize, Serialize};
use shared_events::{CancelDetail, CancelReason, GatewayName, NextAction, Refusal, Time};

use super::call::{Call, Seen, Standing};
use super::{Payment, amount};

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Charge {
    /// There is no id to charge under yet.
    Unopened,
    /// The id is committed, and as far as is known nothing was charged under it.
    Ready,
    /// The charge is in flight.
    Sent,
    /// It was sent, and no answer came.
    Unknown,
    AwaitingShopper(NextAction),
    /// It awaits the shopper, but the answer with the code was lost. It is closed, and a new one made.
    CodeLost,
    Processing,
    /// Not paid, but payable until it is closed.
    Declined,
    Succeeded,
    Closed,
}

impl Payment {
    pub(super) fn is_awaiting_shopper(&self) -> bool {
        matches!(self.charge, Charge::AwaitingShopper(_))
    }

    #[rustfmt::skip] // The columns are the documentation.
    pub(super) fn next_charge_call(&self, now: Time) -> Option<Call> {
        use Charge::*;
        let (is_over, is_overdue) = (self.cancelled || self.failure.is_some(), now >= self.expires_at);
        match self.charge {
            Succeeded | Closed                               => self.recheck.then_some(Call::Look),
            Declined | CodeLost                              => Some(Call::Close),
            _ if is_over                                     => Some(Call::Close),
            Unopened | Ready if is_overdue                   => None, // order.cancelled is on its way.
            Unopened                                         => Some(Call::Open),
            Ready                                            => Some(Call::Charge),
            Sent | Unknown | AwaitingShopper(_) | Processing => Some(Call::Look),
        }
    }

    /// A cancelled payment that never reached the gateway has nothing to close there.
    pub(super) fn end_if_nothing_is_open(&mut self) {
        let never_reached = self.charge == Charge::Unopened || (self.charge == Charge::Ready && self.tickets == 0);
        if self.cancelled && self.flight.is_none() && never_reached {
            self.charge = Charge::Closed;
        }
    }

    pub(super) fn refuse_charge(&mut self, detail: &CancelDetail) {
        if self.charge != Charge::Succeeded {
            self.charge = if self.charge == Charge::Unopened { Charge::Closed } else { Charge::Declined };
            self.give_up(CancelReason::PaymentFailed, detail);
        }
    }

    pub(super) fn see(&mut self, call: Call, seen: &Seen, now: Time) {
        if self.charge == Charge::Succeeded {
            return;
        }
        if self.reference.is_none() || self.gateway == Some(GatewayName::Midtrans) {
            self.reference = seen.reference.clone().or(self.reference.take());
        }
        let is_over = self.cancelled || self.failure.is_some();
        self.charge = match (&seen.standing, &self.charge) {
            (Standing::Paid { amount, currency }, _) => self.check_paid(*amount, currency, now),
            (Standing::Absent, _) if is_over => Charge::Closed,
            (Standing::Absent, Charge::AwaitingShopper(_)) => return,
            (Standing::Absent | Standing::Unconfirmed, _) => Charge::Ready,
            // The shopper may already have been shown the first one.
            (Standing::AwaitingShopper(_), Charge::AwaitingShopper(_) | Charge::CodeLost) => return,
            (Standing::AwaitingShopper(Some(action)), _) => Charge::AwaitingShopper(action.clone()),
            (Standing::AwaitingShopper(None), _) if call == Call::Charge || is_over => Charge::CodeLost,
            // Sending the charge again under its idempotency key repeats the lost answer.
            (Standing::AwaitingShopper(None), _) => Charge::Ready,
            (Standing::Processing, _) => Charge::Processing,
            (Standing::Declined(detail), _) => {
                self.give_up(CancelReason::PaymentFailed, detail);
                Charge::Declined
            }
            (Standing::Ended(_), Charge::CodeLost) if !is_over => {
                self.round += 1;
                Charge::Ready
            }
            (Standing::Ended(detail), _) => {
                self.give_up(
                    if now >= self.expires_at { CancelReason::Timeout } else { CancelReason::PaymentFailed },
                    detail,
                );
                Charge::Closed
            }
        };
        self.recheck &= self.charge != Charge::Succeeded;
    }

    fn check_paid(&mut self, paid: i64, currency: &str, now: Time) -> Charge {
        let expected = self.gateway.and_then(|gateway| amount::at_gateway(gateway, self.amount, self.currency).ok());
        if expected == Some(paid) && currency.eq_ignore_ascii_case(self.currency.code()) {
            (self.charged_at, self.mismatch, self.trouble, self.not_before) = (Some(now), None, None, None);
            return Charge::Succeeded;
        }
        let total = self.currency.show(self.amount);
        self.mismatch =
            Some(format!("the gateway says that {paid} {currency} was paid (in its own unit), not {total}"));
        Charge::Unknown
    }

    fn give_up(&mut self, reason: CancelReason, detail: &CancelDetail) {
        if !self.cancelled {
            self.failure.get_or_insert_with(|| Refusal { reason, detail: detail.clone() });
        }
    }
}
