//! Holds the evidence against the promises.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use sandbox_gateway::{Gateway, LedgerEntry};
use shared_events::{CancelReason, Order, Status};

use super::evidence::Evidence;
use super::inject::MOST_TURNED_DOWN;
use super::script::{Conduct, REFUND, Script, Sequel, Thing};
use super::shopper::Record;

impl Evidence {
    /// Everything that is wrong, speed aside.
    pub fn violations(&self) -> Vec<String> {
        [self.by_the_audit(), self.by_order(), self.unclaimed(), self.by_count()].concat()
    }

    pub fn slow_resumes(&self, limit: Duration) -> Vec<String> {
        let slow = self.rounds.iter().zip(1..).filter(|(played, _)| played.resume() > limit);
        slow.map(|(played, number)| format!("work resumed {:.1?} after round {number}", played.resume())).collect()
    }

    fn by_the_audit(&self) -> Vec<String> {
        let listed = self.audit["violations"].as_array().into_iter().flatten();
        let mut found: Vec<_> = listed.map(|violation| format!("audit: {violation}")).collect();
        found.extend((self.audit["ok"] != true).then(|| "the audit failed".into()));
        for field in ["unsettled", "waiting_for_a_person"].into_iter().filter(|field| self.audit[field] != 0) {
            found.push(format!("audit: {field} is {}", self.audit[field]));
        }
        found
    }

    fn by_order(&self) -> Vec<String> {
        let (mut found, mut turned_down) = (Vec::new(), 0);
        for record in &self.records {
            let mut report = |problem| found.push(format!("{} ({:?}): {problem}", record.key, record.order_id));
            record.complaint.clone().into_iter().for_each(&mut report);
            let Some(order) = record.order_id.and_then(|id| self.orders.get(&id)) else {
                report("kasir has no such order".into());
                continue;
            };
            disagreement(record, order).into_iter().for_each(&mut report);
            wrong_money(record, order, self).into_iter().for_each(&mut report);
            match order.cancel_reason {
                Some(reason) if explains(record, reason) => {}
                Some(CancelReason::PaymentFailed) if self.met_a_refusing_gateway(order) => turned_down += 1,
                Some(reason) => report(format!("a good order was cancelled: {reason:?}, {:?}", order.cancel_detail)),
                None => {}
            }
        }
        let faults = self.rounds.iter().flat_map(|played| &played.round.faults);
        // A second sandbox fault in the round sends the plan again, which starts its counts afresh.
        let allowed = 2 * MOST_TURNED_DOWN * faults.filter(|fault| fault.kind.turns_payments_down()).count() as u32;
        found.extend((turned_down > allowed).then(|| format!("{turned_down} good cards failed, not {allowed}")));
        found
    }

    fn met_a_refusing_gateway(&self, order: &Order) -> bool {
        self.rounds.iter().any(|played| {
            played.round.faults.iter().any(|fault| fault.kind.turns_payments_down())
                && order.created_at <= played.ended
                && order.cancelled_at >= Some(played.began)
        })
    }

    fn unclaimed(&self) -> Vec<String> {
        let claimed: HashSet<_> = self.records.iter().filter_map(|record| record.order_id).collect();
        let known = self.orders.keys().chain(self.ledger.keys());
        known.filter(|id| !claimed.contains(id)).map(|id| format!("no client knows of order {id}")).collect()
    }

    fn by_count(&self) -> Vec<String> {
        let mut sold = BTreeMap::<(Thing, &str), i64>::new();
        let is_paid = |record: &&Record| {
            record.order_id.and_then(|id| self.orders.get(&id)).is_some_and(|order| order.status == Status::Paid)
        };
        for (thing, id, units) in self.records.iter().filter(is_paid).flat_map(|record| record.script.takes()) {
            *sold.entry((thing, id)).or_default() += units;
        }
        let wrong = self.counts.iter().filter_map(|((thing, id), count)| {
            let (sold, supply, taken) = (sold.get(&(*thing, id)).copied().unwrap_or(0), count.supply, count.taken);
            (sold != taken || sold > supply)
                .then(|| format!("{thing:?} {id}: clients bought {sold} of {supply}, and kasir counts {taken}"))
        });
        wrong.collect()
    }
}

fn disagreement(record: &Record, order: &Order) -> Option<String> {
    let was_fulfilled = matches!(record.sequel, Sequel::Fulfil | Sequel::FulfilOneShort);
    let may_be_paid = match record.script.conduct {
        Conduct::Pays | Conduct::Cancels => true,
        Conduct::PaysLate => record.paid_by_hand,
        Conduct::IsDeclined | Conduct::Abandons | Conduct::WalksAway | Conduct::CancelsThenPays => false,
    };
    match record.status {
        _ if order.is_undecided() => Some(format!("the order is still {}", order.status)),
        Some(told @ (Status::Paid | Status::Cancelled)) if told != order.status => {
            Some(format!("the client was told {told}, and the order is {}", order.status))
        }
        _ if order.status == Status::Paid && !may_be_paid => {
            Some("the order is paid, and the shopper never did".into())
        }
        _ if was_fulfilled != order.fulfilled_at.is_some() => Some("they differ on whether it is fulfilled".into()),
        _ => None,
    }
}

/// Whether the client's own conduct, or its wish for something scarce, accounts for a cancellation.
fn explains(Record { script, sequel, .. }: &Record, reason: CancelReason) -> bool {
    let Script { conduct, .. } = *script;
    match reason {
        CancelReason::OutOfStock => script.wants_scarce(Thing::Product),
        CancelReason::CouponRejected => script.wants_scarce(Thing::Coupon),
        CancelReason::DeliveryUnavailable => script.wants_scarce(Thing::Slot),
        CancelReason::PaymentFailed => matches!(conduct, Conduct::IsDeclined | Conduct::Abandons),
        CancelReason::Timeout => matches!(conduct, Conduct::WalksAway | Conduct::PaysLate),
        CancelReason::Requested => {
            *sequel == Sequel::Cancel || matches!(conduct, Conduct::Cancels | Conduct::CancelsThenPays)
        }
        CancelReason::UnknownProduct | CancelReason::PriceChanged => false,
    }
}

fn wrong_money(record: &Record, order: &Order, evidence: &Evidence) -> Option<String> {
    let entry = evidence.ledger.get(&order.order_id);
    let found = entry.map_or((0, 0, 0), |entry| {
        let cents = |units: u64| units.cast_signed() * if entry.gateway == Gateway::Midtrans { 100 } else { 1 };
        (entry.charges, cents(entry.amount_charged), cents(entry.amount_refunded))
    });
    let total = record.script.total();
    let expected = match (order.status, record.sequel) {
        (Status::Paid, Sequel::RefundPart) => (1, total, REFUND),
        (Status::Paid, Sequel::FulfilOneShort) => (1, total, record.script.unit_cost()),
        (Status::Paid, _) => (1, total, 0),
        _ if found.0 > 0 || record.paid_by_hand || order.paid_at.is_some() => (1, total, total),
        _ => (0, 0, 0),
    };
    // A failed create can leave a spare intent, whose id and secret nobody was told. The audit checks the one in use.
    let in_use = usize::from(!evidence.unopened.contains(&order.order_id));
    let has_a_spare = |entry: &LedgerEntry| entry.gateway == Gateway::Stripe && entry.references.len() > in_use;
    match entry {
        Some(entry) if entry.payable && !has_a_spare(entry) => Some("the gateway can still take money for it".into()),
        _ if found == expected => None,
        _ => Some(format!("the gateway's (charges, charged, refunded) are {found:?}, not {expected:?}")),
    }
}
