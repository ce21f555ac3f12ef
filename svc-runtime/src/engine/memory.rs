//! The entries that this replica wrote a moment ago and expects to need again.
//!
//! A batch that trusts them takes no locks and writes with one statement, which fails as a whole if any row is no
//! longer as remembered. So a stale entry costs a second attempt, under locks, and never a wrong decision. With other
//! replicas at work that would happen all the time, so each failure suspends the trust for longer.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use shared_events::OrderId;

use crate::db::Stamp;
use crate::{Entry, backoff};

/// Orders that wait long for their shopper pile up here. Forgetting them all costs only a read each.
const MOST_ENTRIES: usize = 10_000;
const FIRST_DISTRUST: Duration = Duration::from_secs(1);
const LONGEST_DISTRUST: Duration = Duration::from_mins(10);
/// After this many batches in a row have passed, the next failure counts as the first.
const STREAK: u32 = 100;

pub struct Memory<State> {
    entries: HashMap<OrderId, (Box<Entry<State>>, Stamp)>,
    distrusted_until: Instant,
    failures: u32,
    streak: u32,
}

impl<State> Memory<State> {
    pub fn new() -> Self {
        Self { entries: HashMap::new(), distrusted_until: Instant::now(), failures: 0, streak: 0 }
    }

    pub fn is_trusted(&self) -> bool {
        Instant::now() >= self.distrusted_until
    }

    pub fn has(&self, order_id: OrderId) -> bool {
        self.entries.contains_key(&order_id)
    }

    pub fn take(&mut self, order_id: OrderId) -> Option<(Entry<State>, Stamp)> {
        self.entries.remove(&order_id).map(|(entry, stamp)| (*entry, stamp))
    }

    pub fn keep(&mut self, entries: impl Iterator<Item = (OrderId, Entry<State>, Stamp)>) {
        if self.entries.len() > MOST_ENTRIES {
            self.entries.clear();
        }
        self.entries.extend(entries.map(|(order_id, entry, stamp)| (order_id, (Box::new(entry), stamp))));
        self.streak += 1;
        if self.streak == STREAK {
            (self.failures, self.streak) = (0, 0);
        }
    }

    pub fn distrust(&mut self) {
        self.entries.clear();
        (self.failures, self.streak) = (self.failures.saturating_add(1), 0);
        self.distrusted_until = Instant::now() + backoff(self.failures, FIRST_DISTRUST, LONGEST_DISTRUST);
    }
}
