//! Taking the money, or making sure that it can no longer be taken.

use serde::{Deserialize, Serialize};
use shared_events::{CancelDetail, CancelReason, GatewayName, NextAction, Refusal, Time};

use super::call::{Call, Reach, Seen, Standing};
use super::{Payment, Turn, amount};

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

    /// A cancellation in the same commit as the decision to charge is in time to stop it.
    pub(super) fn call_off_unstarted_charge(&mut self, turn: &mut Turn) {
        if let Some(job) = turn.take_back(|job| matches!(job.call, Call::Open | Call::Charge)) {
            (self.flight, self.tickets) = (None, self.tickets - 1);
            self.after_outage(job.call, Reach::NotTried);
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
        // Until a new charge lands, the order's id still names the one that kasir closed to make way for it.
        let is_old =
            matches!(seen.standing, Standing::Ended(_)) && self.replaced.is_some() && seen.reference == self.replaced;
        let seen = if is_old { &Seen { reference: None, standing: Standing::Absent } } else { seen };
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
                (self.round, self.replaced) = (self.round + 1, self.reference.clone());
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

    /// Whether this amount, in the gateway's own unit and spelling, is the order's total.
    pub fn is_total(&self, paid: i64, currency: &str) -> bool {
        let expected = self.gateway.and_then(|gateway| amount::at_gateway(gateway, self.amount, self.currency).ok());
        expected == Some(paid) && currency.eq_ignore_ascii_case(self.currency.code())
    }

    /// What the gateway took in place of the total, until a person has given it back.
    pub(super) fn open_mismatch(&self) -> Option<&str> {
        self.mismatch.as_deref().filter(|_| self.charge != Charge::Closed)
    }

    /// kasir cannot refund money that is not the order's, so a person does, and the payment ends there.
    pub(super) fn mismatch_returned_by_hand(&mut self) {
        self.give_up(CancelReason::PaymentFailed, &CancelDetail::new("wrong_amount", "the wrong amount was paid"));
        self.charge = Charge::Closed;
    }

    fn check_paid(&mut self, paid: i64, currency: &str, now: Time) -> Charge {
        if self.is_total(paid, currency) {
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

#[cfg(test)]
pub(super) mod tests {
    use std::time::Duration;

    use serde_json::json;
    use shared_events::{Envelope, Event, Order, OrderId, TraceParent};
    use svc_runtime::{Effects, Entry, Input, apply};

    use super::*;
    use crate::rules::call::{Outage, Outcome};
    use crate::rules::{Command, Policy};

    const ID: OrderId = OrderId::MAX;

    pub fn heard(event: fn(Order) -> Event, status: &str, method: &str) -> Input<Command> {
        let order = json!({"order_id": ID, "user_id": "ani", "status": status, "currency": "IDR", "hub_id": "main",
            "items": [], "total_cents": 100, "payment_method": method,
            "created_at": "1970-01-01T00:00:00Z", "expires_at": "1970-01-01T00:30:00Z"});
        let (event, traceparent) = (event(serde_json::from_value(order).unwrap()), TraceParent::of(ID));
        let (source, time) = ("order-svc".into(), Time::UNIX_EPOCH);
        Input::Event(Envelope {
            id: ID.0,
            source,
            order_id: ID,
            time,
            version: 1,
            causation_id: None,
            traceparent,
            event,
        })
    }

    /// The calls that start once these inputs are committed together.
    pub fn commit(entry: &mut Entry<Payment>, inputs: &[Input<Command>]) -> Vec<Call> {
        let (gateways, minute) = (vec![GatewayName::Stripe, GatewayName::Midtrans], Duration::from_mins(1));
        let (policy, mut effects) =
            (Policy { gateways, call_timeout: minute, alert_after: minute }, Effects::with_room(1));
        for input in inputs {
            apply(&policy, (ID, entry), &mut (), (input, None), Time::UNIX_EPOCH, &mut effects).unwrap();
        }
        effects.jobs.into_iter().map(|(_, job, _)| job.call).collect()
    }

    #[test]
    fn a_code_that_kasir_closed_is_not_taken_for_the_end_of_its_replacement() {
        let seen = |id: &str, standing| Outcome::Seen(Seen { reference: Some(id.into()), standing });
        let expired = |id| seen(id, Standing::Ended(CancelDetail::new("expired", "the payment code expired")));
        let unanswered = Outage { reason: "503".into(), reach: Reach::Unknown, retry_after: Duration::ZERO };
        let code = NextAction::Scan { qr_string: Some("qr".into()), qr_url: None, deep_link: None };
        let mut entry = Entry::default();
        let mut calls = commit(&mut entry, &[heard(Event::OrderConfirmed, "CONFIRMED", "qris")]);
        let exchanges = [
            (Call::Charge, seen("first", Standing::AwaitingShopper(None))),
            (Call::Close, expired("first")),
            (Call::Charge, Outcome::Outage(unanswered)),
            (Call::Look, expired("first")),
            (Call::Charge, seen("second", Standing::AwaitingShopper(Some(code)))),
            (Call::Look, expired("first")),
            (Call::Look, expired("second")),
        ];
        for ((call, outcome), ticket) in exchanges.into_iter().zip(1..) {
            assert_eq!((calls, &entry.state.as_ref().unwrap().failure), (vec![call], &None), "call {ticket}");
            let result = Input::Command(Command::Result { ticket, call, outcome });
            // The retry cuts short any wait.
            calls = commit(&mut entry, &[result, Input::Retry(shared_events::Step::CreatePayment)]);
        }
        assert_eq!(entry.state.unwrap().failure.unwrap().detail.code, "expired");
    }

    #[test]
    fn a_cancellation_in_the_same_commit_stops_the_charge() {
        let confirmed = |method| heard(Event::OrderConfirmed, "CONFIRMED", method);
        let cancelled = |method| heard(Event::OrderCancelled, "CANCELLED", method);
        for method in ["qris", "pm_card_visa"] {
            let mut entry = Entry::default();
            assert_eq!(commit(&mut entry, &[confirmed(method), cancelled(method)]), []);
            assert_eq!(entry.state.unwrap().charge, Charge::Closed);
        }

        let mut entry = Entry::default();
        assert_eq!(commit(&mut entry, &[confirmed("pm_card_visa")]), [Call::Open]);
        let outcome = Outcome::Seen(Seen { reference: Some("pi_1".into()), standing: Standing::Unconfirmed });
        let opened = Input::Command(Command::Result { ticket: 1, call: Call::Open, outcome });
        assert_eq!(commit(&mut entry, &[opened, cancelled("pm_card_visa")]), [Call::Close]);
    }
}
