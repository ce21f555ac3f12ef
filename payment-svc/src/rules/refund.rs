//! Giving money back: never more than was charged, and never forgetting what is owed.

use serde::{Deserialize, Serialize};
use shared_events::{Cents, Event, FailedRefund, GatewayName, RefundCause, Refunded, Time};
use svc_runtime::http::{Problem, check};

use super::call::{Call, RefundKey, RefundStanding, SeenRefund};
use super::payment::is_default;
use super::{Charge, Payment, Turn, amount};

/// After this many failures in a row, a refund goes to a person.
const MOST_FAILURES: u32 = 3;
const MOST_REQUESTS: usize = 100;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Refund {
    /// Its place in the payment's list, from 1.
    pub id: u32,
    pub cause: RefundCause,
    pub amount: Cents,
    pub stage: RefundStage,
    /// An operator's idempotency key and reason.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub request: Option<(String, String)>,
    pub attempt: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub round: u32,
    /// Since a person last retried it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub failures: u32,
    /// Why it last failed, or how it was paid by hand.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reference: Option<String>,
    /// The version of its `payment.refunded`, and whether that said "in full".
    #[serde(skip_serializing_if = "Option::is_none")]
    pub said: Option<(u32, bool)>,
    pub created_at: Time,
    pub updated_at: Time,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RefundStage {
    Unsent,
    /// The gateway may have it. It must be looked for before it is sent again.
    Sent,
    /// The gateway has it, and has not finished.
    Pending,
    Succeeded,
    /// It waits for a person.
    Failed,
    PaidByHand,
}

impl Refund {
    pub fn is_returned(&self) -> bool {
        matches!(self.stage, RefundStage::Succeeded | RefundStage::PaidByHand)
    }

    /// What the shopper is owed stays owed when its refund fails. An operator's failed refund frees its amount.
    pub fn holds_its_amount(&self) -> bool {
        self.stage != RefundStage::Failed || self.cause != RefundCause::Operator
    }

    pub(super) fn is_unresolved(&self) -> bool {
        matches!(self.stage, RefundStage::Unsent | RefundStage::Sent)
    }

    pub fn key(&self) -> RefundKey {
        RefundKey { id: self.id, attempt: self.attempt }
    }
}

impl Payment {
    pub fn returned(&self) -> Cents {
        self.total_of(Refund::is_returned)
    }

    /// The refunds that hold their amounts never sum to more than the payment, so this cannot overflow.
    pub fn total_of(&self, counts: impl Fn(&Refund) -> bool) -> Cents {
        Cents(self.refunds.iter().filter(|refund| counts(refund)).map(|refund| refund.amount.0).sum())
    }

    pub(super) fn is_returned_in_full(&self) -> bool {
        !self.refunds.is_empty() && self.returned() == self.amount
    }

    pub(super) fn failed_attempts(&self) -> u32 {
        self.refunds.iter().map(|refund| refund.failures).sum()
    }

    fn refundable(&self) -> Cents {
        Cents(self.amount.0 - self.total_of(Refund::holds_its_amount).0)
    }

    /// Failed, and not since covered by another refund.
    fn is_stuck(&self, refund: &Refund) -> bool {
        refund.stage == RefundStage::Failed && (refund.holds_its_amount() || refund.amount <= self.refundable())
    }

    /// It names all that is owed, because paying by hand settles every one of them.
    pub(super) fn stuck_refund_reason(&self) -> Option<String> {
        let (mut left, mut owed, mut stuck) = (self.refundable().0, 0, Vec::new());
        for refund in self.refunds.iter().filter(|refund| refund.stage == RefundStage::Failed) {
            let takes = if refund.holds_its_amount() { 0 } else { refund.amount.0 };
            if takes <= left {
                (left, owed) = (left - takes, owed + refund.amount.0);
                let (amount, why) = (self.currency.show(refund.amount), refund.note.as_deref().unwrap_or_default());
                stuck.push(format!("refund {} of {amount}: {why}", refund.id));
            }
        }
        (!stuck.is_empty())
            .then(|| format!("{} is owed to the shopper; {}", self.currency.show(Cents(owed)), stuck.join("; ")))
    }

    /// Why the gateway could not refund this amount, if that is known without asking.
    fn obstacle(&self, amount: Cents) -> Option<String> {
        if self.method == "qris" && amount != self.amount {
            return Some("a QRIS payment can only be refunded in full".into());
        }
        amount::at_gateway(self.gateway?, amount, self.currency).err()
    }

    /// Runs after every input, because money can arrive, and a refund can fail, long after the order has ended.
    pub(super) fn claim_refunds_owed(&mut self, now: Time) {
        let claimed = self.total_of(|refund| refund.cause == RefundCause::MissingItems);
        let (cause, owed) = match self.cancelled {
            true => (RefundCause::Cancelled, self.refundable()),
            false => (RefundCause::MissingItems, self.refundable().min(Cents(self.missing.0 - claimed.0))),
        };
        if self.charge == Charge::Succeeded && owed > Cents::ZERO {
            self.add_refund(cause, owed, None, now);
        }
    }

    pub(super) fn refund_on_request(
        &mut self,
        key: &str,
        amount: Cents,
        reason: &str,
        now: Time,
    ) -> Result<u32, Problem> {
        let request = (key.to_owned(), reason.to_owned());
        if let Some(earlier) = self.refunds.iter().find(|refund| refund.request.as_ref().is_some_and(|r| r.0 == key)) {
            let is_same = earlier.amount == amount && earlier.request == Some(request);
            return if is_same { Ok(earlier.id) } else { Err(Problem::key_reused()) };
        }
        if self.charge != Charge::Succeeded {
            return Err(Problem::conflict("nothing has been charged for this order"));
        }
        if self.refunds.len() >= MOST_REQUESTS {
            return Err(Problem::conflict(format!("a payment takes at most {MOST_REQUESTS} refunds")));
        }
        let left = self.refundable();
        check::require("amount_cents", amount <= left, format_args!("is more than the {} left to refund", left.0))?;
        if let Some(why) = self.obstacle(amount) {
            return Err(Problem::invalid("amount_cents", why));
        }
        Ok(self.add_refund(RefundCause::Operator, amount, Some(request), now))
    }

    fn add_refund(&mut self, cause: RefundCause, amount: Cents, request: Option<(String, String)>, now: Time) -> u32 {
        let (id, note) = (self.refunds.len() as u32 + 1, self.obstacle(amount));
        self.refunds.push(Refund {
            id,
            cause,
            amount,
            stage: if note.is_some() { RefundStage::Failed } else { RefundStage::Unsent },
            request,
            attempt: 1,
            round: 0,
            failures: 0,
            note,
            reference: None,
            said: None,
            created_at: now,
            updated_at: now,
        });
        self.not_before = None;
        id
    }

    pub(super) fn retry_refunds(&mut self, id: Option<u32>, now: Time) -> Result<Option<u32>, Problem> {
        self.for_stuck_refunds(id, |payment, index| {
            let refund = &mut payment.refunds[index];
            (refund.stage, refund.failures, refund.updated_at) = (RefundStage::Unsent, 0, now);
            refund.attempt += 1;
            payment.not_before = None;
        })
    }

    pub(super) fn refunded_by_hand(
        &mut self,
        id: Option<u32>,
        note: &str,
        turn: &mut Turn,
    ) -> Result<Option<u32>, Problem> {
        let mut record = |payment: &mut Self, index: usize| {
            payment.refunds[index].note = Some(note.into());
            payment.complete_refund(index, RefundStage::PaidByHand, turn);
        };
        match self.refunds.iter().find(|refund| Some(refund.id) == id).map(|refund| (refund.stage, refund.key())) {
            Some((RefundStage::PaidByHand, _)) => {}
            // Midtrans has no way to say that a refund it approved has failed, so only a person can end the wait.
            Some((RefundStage::Pending, key)) if self.gateway == Some(GatewayName::Midtrans) => {
                record(self, key.index())
            }
            _ => return self.for_stuck_refunds(id, record),
        }
        Ok(id)
    }

    fn for_stuck_refunds(
        &mut self,
        id: Option<u32>,
        mut act: impl FnMut(&mut Self, usize),
    ) -> Result<Option<u32>, Problem> {
        let mut acted = false;
        for index in 0..self.refunds.len() {
            if id.is_none_or(|id| id == self.refunds[index].id) && self.is_stuck(&self.refunds[index]) {
                act(self, index);
                acted = true;
            }
        }
        match id {
            Some(id) if !self.refunds.iter().any(|refund| refund.id == id) => Err(Problem::not_found("refund")),
            _ if !acted => Err(Problem::conflict("only a failed refund that is still owed waits for a person")),
            _ => Ok(id),
        }
    }

    pub(super) fn next_refund_call(&self) -> Option<Call> {
        let first = |stage| self.refunds.iter().find(|refund| refund.stage == stage);
        match first(RefundStage::Unsent) {
            _ if first(RefundStage::Sent).is_some() => Some(Call::ListRefunds),
            Some(refund) => Some(Call::Refund(refund.key())),
            None => (self.recheck || first(RefundStage::Pending).is_some()).then_some(Call::ListRefunds),
        }
    }

    pub(super) fn set_stage(&mut self, key: RefundKey, stage: RefundStage) {
        self.refunds.iter_mut().filter(|refund| refund.key() == key).for_each(|refund| refund.stage = stage);
    }

    pub(super) fn see_refunds(&mut self, call: Call, seen: &[SeenRefund], turn: &mut Turn) {
        use RefundStage::*;
        for index in 0..self.refunds.len() {
            let refund = &mut self.refunds[index];
            // An earlier sending may have landed late. If it stands it is the refund, whatever became of the others.
            let standing = || seen.iter().filter(|found| found.stands_for(refund.id));
            let own = |found: &&SeenRefund| found.key == Some(refund.key());
            let Some(found) = standing().find(own).or(standing().next()).or(seen.iter().find(own)) else {
                if refund.stage == Sent && call == Call::ListRefunds {
                    refund.stage = Unsent;
                }
                continue;
            };
            let key = found.key.filter(|_| refund.is_unresolved()).unwrap_or(refund.key());
            (refund.attempt, refund.reference) = (key.attempt, found.reference.clone());
            match (refund.stage, &found.standing) {
                (Unsent | Sent, RefundStanding::Pending) => (refund.stage, refund.updated_at) = (Pending, turn.now),
                (Unsent | Sent | Pending, RefundStanding::Succeeded) => self.complete_refund(index, Succeeded, turn),
                (Unsent | Sent | Pending | Succeeded, RefundStanding::Failed(why)) => self.fail_refund(key, why, turn),
                _ => {}
            }
        }
    }

    pub(super) fn fail_refund(&mut self, key: RefundKey, why: &str, turn: &mut Turn) {
        let Some(refund) = self.refunds.iter_mut().find(|refund| refund.key() == key) else { return };
        refund.failures += 1;
        (refund.note, refund.said, refund.updated_at) = (Some(why.into()), None, turn.now);
        if refund.failures < MOST_FAILURES {
            (refund.stage, refund.attempt, refund.reference) = (RefundStage::Unsent, refund.attempt + 1, None);
        } else {
            refund.stage = RefundStage::Failed;
        }
        let (refund_id, amount_cents, currency) = (refund.id, refund.amount, self.currency);
        turn.say(Event::RefundFailed(FailedRefund { refund_id, amount_cents, currency, reason: why.into() }));
    }

    fn complete_refund(&mut self, index: usize, stage: RefundStage, turn: &mut Turn) {
        (self.refunds[index].stage, self.refunds[index].updated_at) = (stage, turn.now);
        let in_full = self.is_returned_in_full();
        self.refunds[index].said = Some((turn.say(self.refunded(&self.refunds[index], in_full)), in_full));
    }

    /// Repeats the refunds that answer a cancellation or a fulfilment.
    pub(super) fn repeat_refunds(&self, turn: &mut Turn) {
        for refund in &self.refunds {
            let Some((version, in_full)) = refund.said else { continue };
            if (in_full && self.is_returned_in_full()) || refund.cause == RefundCause::MissingItems {
                turn.repeat(version, self.refunded(refund, in_full));
            }
        }
    }

    fn refunded(&self, refund: &Refund, in_full: bool) -> Event {
        Event::PaymentRefunded(Refunded {
            refund_id: refund.id,
            cause: refund.cause,
            amount_cents: refund.amount,
            currency: self.currency,
            in_full,
            by_hand: refund.stage == RefundStage::PaidByHand,
        })
    }
}

#[cfg(test)]
mod tests {
    use svc_runtime::{Entry, Input};

    use super::*;
    use crate::rules::Command;
    use crate::rules::call::{Outcome, Seen, Standing};
    use crate::rules::charge::tests::{commit, heard};

    fn answer(entry: &mut Entry<Payment>, outcome: Outcome) {
        let flight = payment(entry).flight.unwrap();
        commit(entry, &[Input::Command(Command::Result { ticket: flight.ticket, call: flight.call, outcome })]);
    }

    fn payment(entry: &mut Entry<Payment>) -> &mut Payment {
        entry.state.as_mut().unwrap()
    }

    fn ask_for_refund(entry: &mut Entry<Payment>, key: &str) {
        commit(entry, &[Input::Command(Command::Refund { key: key.into(), amount: Cents(10), reason: "why".into() })]);
    }

    /// A card payment whose first refund is on its way to the gateway.
    fn refunding() -> Entry<Payment> {
        let mut entry = Entry::default();
        commit(&mut entry, &[heard(Event::OrderConfirmed, "CONFIRMED", "pm_card_visa")]);
        for standing in [Standing::Unconfirmed, Standing::Paid { amount: 100, currency: "idr".into() }] {
            answer(&mut entry, Outcome::Seen(Seen { reference: Some("pi_1".into()), standing }));
        }
        ask_for_refund(&mut entry, "first");
        entry
    }

    #[test]
    fn a_sending_that_landed_late_is_the_refund_though_another_failed() {
        let seen = |attempt, standing| SeenRefund {
            key: Some(RefundKey { id: 1, attempt }),
            reference: None,
            amount: 10,
            standing,
        };
        for attempt in [1, 2] {
            let mut entry = refunding();
            let refund = &mut payment(&mut entry).refunds[0];
            refund.attempt = attempt;
            let both = vec![seen(attempt, RefundStanding::Failed("no".into())), seen(1, RefundStanding::Succeeded)];
            answer(&mut entry, Outcome::Refunds(both));
            let refund = &payment(&mut entry).refunds[0];
            assert_eq!((refund.stage, refund.attempt), (RefundStage::Succeeded, 1));
        }
    }

    #[test]
    fn a_person_is_told_of_every_refund_that_paying_by_hand_settles() {
        let mut entry = refunding();
        ask_for_refund(&mut entry, "second");
        let payment = payment(&mut entry);
        payment.refunds.iter_mut().for_each(|refund| refund.stage = RefundStage::Failed);
        let (reason, both) = (payment.stuck_refund_reason().unwrap(), payment.currency.show(Cents(20)));
        assert!(reason.starts_with(&format!("{both} is owed")) && reason.contains("refund 2"), "{reason}");
    }

    #[test]
    fn retrying_a_failed_refund_keeps_the_key_of_another_that_may_have_landed() {
        let mut entry = refunding();
        ask_for_refund(&mut entry, "second");
        payment(&mut entry).refunds[1].stage = RefundStage::Failed;
        let retry = [Input::Retry(shared_events::Step::RefundPayment)];
        commit(&mut entry, &retry);
        let refunds = &payment(&mut entry).refunds;
        assert_eq!((refunds[0].round, refunds[1].stage), (0, RefundStage::Unsent));

        commit(&mut entry, &retry);
        assert_eq!(payment(&mut entry).refunds[0].round, 1, "with nothing failed, the retry is about this one");
    }
}
