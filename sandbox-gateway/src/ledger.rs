//! The gateway's own books: every payment in memory, and every change in the journal first.

use std::{
    collections::{BTreeSet, HashMap},
    io,
    path::Path,
    sync::Arc,
};

use anyhow::{Context, ensure};
use iso_currency::Currency;
use serde::{Deserialize, Serialize};

use crate::{
    idempotency::{Kept, Keys},
    journal::Journal,
    payment::{Change, Gateway, Millis, Payment, State, Status},
};

/// A change and the answer given for it share a line, so that a crash keeps both or neither.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Line {
    #[serde(skip_serializing_if = "Option::is_none")]
    payment: Option<Payment>,
    #[serde(skip_serializing_if = "Option::is_none")]
    kept: Option<Kept>,
}

pub struct Ledger {
    journal: Journal,
    pub books: Books,
}

impl Ledger {
    pub fn open(path: &Path) -> anyhow::Result<Self> {
        let mut books = Books::new();
        let replay = |line: Line| {
            let follows = |payment: &Payment| payment.index as usize <= books.payments.len();
            ensure!(line.payment.as_ref().is_none_or(follows), "an earlier payment is missing");
            books.apply(line);
            Ok(())
        };
        let journal = Journal::open(path, replay)
            .with_context(|| format!("cannot open the sandbox ledger {}", path.display()))?;
        Ok(Self { journal, books })
    }

    /// On an error nothing has changed.
    pub fn commit(&mut self, payment: Option<Payment>, kept: Option<Kept>) -> io::Result<()> {
        if payment.is_none() && kept.is_none() {
            return Ok(());
        }
        let line = Line { payment, kept };
        self.journal.append(&line).inspect_err(|error| tracing::error!(%error, "cannot write the sandbox ledger"))?;
        self.books.apply(line);
        Ok(())
    }

    /// Commits the next change that is due by the clock alone.
    pub fn fire_timer(&mut self, now: Millis) -> Option<Change> {
        let &(_, index) = self.books.timers.first().filter(|(at, _)| *at <= now)?;
        let change = self.books.payments[index as usize].after_timer()?;
        self.commit(Some(change.payment.clone()), None).ok().map(|()| change)
    }
}

pub struct Books {
    /// Oldest first.
    pub payments: Vec<Payment>,
    /// The indexes of Stripe's payments, oldest first.
    pub intents: Vec<u32>,
    newest_of_order: HashMap<Arc<str>, u32>,
    /// For the few orders with several payments: the one before.
    previous: HashMap<u32, u32>,
    timers: BTreeSet<(Millis, u32)>,
    stripe_keys: Keys,
    midtrans_keys: Keys,
}

impl Books {
    fn new() -> Self {
        Self {
            payments: Vec::new(),
            intents: Vec::new(),
            newest_of_order: HashMap::new(),
            previous: HashMap::new(),
            timers: BTreeSet::new(),
            stripe_keys: Keys::lasting(24 * 60 * 60 * 1000),
            midtrans_keys: Keys::lasting(5 * 60 * 1000),
        }
    }

    pub fn keys(&mut self, gateway: Gateway) -> &mut Keys {
        match gateway {
            Gateway::Stripe => &mut self.stripe_keys,
            Gateway::Midtrans => &mut self.midtrans_keys,
        }
    }

    /// The next payment, not yet recorded.
    pub fn draft(&self, gateway: Gateway, order: &str, amount: u64, currency: Currency, now: Millis) -> Payment {
        // Lists search by time, so it must not go backwards with the clock.
        let created = self.payments.last().map_or(now, |last| last.created.max(now));
        Payment {
            index: self.payments.len() as u32,
            nonce: fastrand::u64(..),
            gateway,
            order: order.into(),
            label: Box::default(),
            amount,
            currency,
            created,
            expires: None,
            state: State { status: Status::Unconfirmed, method: None, changed: created },
            refunds: Vec::new(),
        }
    }

    pub fn find(&self, gateway: Gateway, index: u64, nonce: u64) -> Option<&Payment> {
        self.payments.get(usize::try_from(index).ok()?).filter(|found| found.nonce == nonce && found.gateway == gateway)
    }

    /// Newest first.
    pub fn of_order<'a>(&'a self, order: &str) -> impl Iterator<Item = &'a Payment> + use<'a> {
        std::iter::successors(self.newest_of_order.get(order), |index| self.previous.get(index))
            .map(|&index| &self.payments[index as usize])
    }

    pub fn is_first_of_its_order(&self, payment: &Payment) -> bool {
        !self.previous.contains_key(&payment.index)
    }

    fn apply(&mut self, line: Line) {
        if let Some(kept) = line.kept {
            self.keys(kept.key.gateway).keep(kept);
        }
        let Some(payment) = line.payment else { return };
        let (index, timer) = (payment.index, payment.timer());
        if let Some(stored) = self.payments.get_mut(index as usize) {
            if let Some((at, _)) = stored.timer() {
                self.timers.remove(&(at, index));
            }
            (stored.state, stored.refunds) = (payment.state, payment.refunds);
        } else {
            if let Some(previous) = self.newest_of_order.insert(payment.filed_under(), index) {
                self.previous.insert(index, previous);
            }
            if payment.gateway == Gateway::Stripe {
                self.intents.push(index);
            }
            self.payments.push(payment);
        }
        self.timers.extend(timer.map(|(at, _)| (at, index)));
    }
}
