//! One order's money at an abstract Stripe or Midtrans, as payment-svc's adapters report it.
//!
//! It keeps its own books, so that the promises about money do not rest on what payment-svc believes.

use payment_svc::rules::amount::at_gateway;
use payment_svc::rules::call::{
    Call, Job, Outage, Outcome, Reach, RefundKey, RefundStanding, Seen, SeenRefund, Standing,
};
use shared_events::{CancelDetail, Cents, GatewayName, NextAction};

pub const GOOD_CARD: &str = "pm_good";
pub const DECLINED_CARD: &str = "pm_declined";
pub const THREE_D_SECURE_CARD: &str = "pm_3ds";
pub const SLOW_CARD: &str = "pm_slow";
pub const GOPAY: &str = "gopay";
/// It can be refunded only in full.
pub const QRIS: &str = "qris";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Gateway {
    /// Stripe's intents, or Midtrans's transactions.
    pub(crate) payments: Vec<Payment>,
    pub(crate) refunds: Vec<Refund>,
    /// What each idempotency key repeats.
    pub(crate) keys: Vec<((Call, u32), Outcome)>,
    pub(crate) refuses_refunds: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Payment {
    pub stage: Stage,
    pub amount: Cents,
    /// How it is reported once it is paid.
    receipt: Standing,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Stage {
    Unconfirmed,
    AwaitingShopper,
    Processing,
    Declined,
    Paid,
    Ended,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Refund {
    pub key: RefundKey,
    round: u32,
    amount: Cents,
    pub standing: RefundStanding,
}

impl Gateway {
    /// Each amount that was taken from the shopper.
    pub fn takings(&self) -> impl Iterator<Item = Cents> {
        self.payments.iter().filter(|payment| payment.stage == Stage::Paid).map(|payment| payment.amount)
    }

    /// What has gone back, or is on its way.
    pub fn refunded(&self) -> i64 {
        let live = self.refunds.iter().filter(|refund| !matches!(refund.standing, RefundStanding::Failed(_)));
        live.map(|refund| refund.amount.0).sum()
    }

    pub fn perform(&mut self, job: &Job) -> Outcome {
        let is_stripe = job.gateway == GatewayName::Stripe;
        self.perform_as(job, if is_stripe { RefundStanding::Succeeded } else { RefundStanding::Pending })
    }

    /// A refund starts in this `standing`.
    pub(crate) fn perform_as(&mut self, job: &Job, standing: RefundStanding) -> Outcome {
        let outcome = self.remembered(job).cloned().unwrap_or_else(|| {
            let outcome = self.act(job, standing);
            let is_kept = match (job.gateway, job.call) {
                (GatewayName::Stripe, Call::Open | Call::Charge | Call::Refund(_)) => true,
                (GatewayName::Midtrans, Call::Charge) => {
                    matches!(outcome, Outcome::Seen(Seen { standing: Standing::AwaitingShopper(Some(_)), .. }))
                }
                _ => false,
            };
            self.keys.extend(is_kept.then(|| (key_of(job), outcome.clone())));
            outcome
        });
        match (job.call, outcome) {
            (Call::Refund(key), Outcome::Refused(_)) if self.has_refund(key) || self.stands(job, key.id) => {
                self.list_refunds(job)
            }
            (_, outcome) => outcome,
        }
    }

    pub(crate) fn remembered(&self, job: &Job) -> Option<&Outcome> {
        self.keys.iter().find(|(key, _)| *key == key_of(job)).map(|(_, outcome)| outcome)
    }

    pub(crate) fn has_refund(&self, key: RefundKey) -> bool {
        self.refunds.iter().any(|refund| refund.key == key)
    }

    /// The call's effect, whatever its idempotency key has stored.
    pub(crate) fn act(&mut self, job: &Job, standing: RefundStanding) -> Outcome {
        use {GatewayName::*, Stage::*};
        let index = match (job.gateway, &job.reference) {
            (Midtrans, None) => self.payments.len().checked_sub(1),
            _ => (0..self.payments.len()).find(|index| job.reference == Some(reference(*index))),
        };
        let stage = index.map(|index| self.payments[index].stage);
        let (index, stage) = match (job.call, job.gateway, index.zip(stage)) {
            (Call::Refund(key), ..) => return self.refund(job, key, standing),
            (Call::ListRefunds, ..) => return self.list_refunds(job),
            (Call::Open, ..) => (self.open(job), Unconfirmed),
            (Call::Charge, Midtrans, None | Some((_, Ended))) => (self.open(job), AwaitingShopper),
            (Call::Charge, Stripe, Some((index, Unconfirmed))) => match &*job.method {
                DECLINED_CARD => (index, Declined),
                THREE_D_SECURE_CARD => (index, AwaitingShopper),
                SLOW_CARD => (index, Processing),
                _ => (index, Paid),
            },
            (Call::Close, _, Some((index, Unconfirmed | AwaitingShopper | Declined))) => (index, Ended),
            (.., Some((index, _))) => return Outcome::Seen(self.seen(index, job.gateway == Stripe)),
            (_, Midtrans, None) => return Outcome::Seen(Seen { reference: None, standing: Standing::Absent }),
            (_, Stripe, None) => return refusal(),
        };
        self.payments[index].stage = stage;
        if (job.call, stage) == (Call::Charge, Declined) { refusal() } else { Outcome::Seen(self.seen(index, true)) }
    }

    pub(crate) fn seen(&self, index: usize, with_code: bool) -> Seen {
        let standing = match self.payments[index].stage {
            Stage::Unconfirmed => Standing::Unconfirmed,
            Stage::AwaitingShopper => Standing::AwaitingShopper(with_code.then(|| code(index))),
            Stage::Processing => Standing::Processing,
            Stage::Declined => Standing::Declined(no()),
            Stage::Paid => self.payments[index].receipt.clone(),
            Stage::Ended => Standing::Ended(no()),
        };
        Seen { reference: Some(reference(index)), standing }
    }

    fn stands(&self, job: &Job, id: u32) -> bool {
        self.refunds.iter().any(|refund| refund.seen(job).stands_for(id))
    }

    fn open(&mut self, job: &Job) -> usize {
        let receipt = Standing::Paid { amount: in_own_unit(job, job.amount), currency: job.currency.code().into() };
        self.payments.push(Payment { stage: Stage::Unconfirmed, amount: job.amount, receipt });
        self.payments.len() - 1
    }

    fn refund(&mut self, job: &Job, key: RefundKey, standing: RefundStanding) -> Outcome {
        if self.refunds.iter().any(|refund| (refund.key, refund.round) == (key, job.round)) {
            return outage(Reach::Unknown);
        }
        let taken: i64 = self.takings().map(|amount| amount.0).sum();
        let is_possible = job.amount.0 <= taken - self.refunded() && (job.method != QRIS || job.amount.0 == taken);
        if self.refuses_refunds || !is_possible {
            return refusal();
        }
        let refund = Refund { key, round: job.round, amount: job.amount, standing };
        let outcome = Outcome::Refunds(vec![refund.seen(job)]);
        self.refunds.push(refund);
        outcome
    }

    fn list_refunds(&self, job: &Job) -> Outcome {
        Outcome::Refunds(self.refunds.iter().map(|refund| refund.seen(job)).collect())
    }
}

impl Refund {
    fn seen(&self, job: &Job) -> SeenRefund {
        let amount = in_own_unit(job, self.amount);
        SeenRefund { key: Some(self.key), reference: None, amount, standing: self.standing.clone() }
    }
}

fn in_own_unit(job: &Job, amount: Cents) -> i64 {
    at_gateway(job.gateway, amount, job.currency).expect("the rules send only what the gateway can take")
}

pub(crate) fn key_of(job: &Job) -> (Call, u32) {
    (job.call, job.round)
}

fn reference(index: usize) -> String {
    format!("payment-{index}")
}

/// What a shopper needs in order to pay this payment.
pub(crate) fn code(index: usize) -> NextAction {
    NextAction::Scan { qr_string: Some(reference(index)), qr_url: None, deep_link: None }
}

fn no() -> CancelDetail {
    CancelDetail::new("no", "no")
}

pub(crate) fn refusal() -> Outcome {
    Outcome::Refused(no())
}

pub fn outage(reach: Reach) -> Outcome {
    Outcome::Outage(Outage { reason: "outage".into(), reach, retry_after: Default::default() })
}
