//! The front desk: how many new orders this replica lets in, and who is waiting to hear about which.
//!
//! Any replica may commit an order's next step, so each tells the others over plain NATS. That is only a hint: a
//! waiter who misses it reads the order again a little later.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::Result;
use futures::StreamExt;
use shared_events::{Order, OrderId};
use svc_runtime::{Commit, Context};
use tokio::sync::{Notify, oneshot};
use uuid::Uuid;

use crate::rules::Policy;

const SUBJECT: &str = "kasir.changed.order";
/// An order's id, then whether it has an outcome.
const HINT_LENGTH: usize = 17;
const MOST_HINTS_A_MESSAGE: usize = 10_000;
const HINT_EVERY: Duration = Duration::from_millis(10);
/// An order stops counting as in flight after this long, in case the hint of its outcome was lost.
const LONGEST_IN_FLIGHT: Duration = Duration::from_secs(30);
const PURGE_EVERY: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Interest {
    /// Paid, cancelled, or waiting for the shopper.
    Outcome,
    EveryStep,
}

pub struct Desk {
    most_in_flight: usize,
    ledger: Mutex<Ledger>,
    has_hints: Notify,
}

struct Ledger {
    in_flight: HashMap<OrderId, Instant>,
    purged: Instant,
    watchers: HashMap<OrderId, Vec<Watcher>>,
    hints: Vec<u8>,
}

type Watcher = (Interest, oneshot::Sender<Option<Box<Order>>>);

/// A place among the orders in flight. It is given up unless the checkout makes an order.
pub struct Place<'a> {
    desk: &'a Desk,
    order_id: Option<OrderId>,
}

/// One wait for news of an order.
pub struct Watch<'a> {
    desk: &'a Desk,
    order_id: OrderId,
    news: oneshot::Receiver<Option<Box<Order>>>,
}

impl Desk {
    pub async fn open(context: &Context, most_in_flight: usize) -> Result<Arc<Self>> {
        let ledger =
            Ledger { in_flight: HashMap::new(), purged: Instant::now(), watchers: HashMap::new(), hints: Vec::new() };
        let desk = Arc::new(Self { most_in_flight, ledger: Mutex::new(ledger), has_hints: Notify::new() });
        let (client, listener, speaker) = (context.broker.client.clone(), desk.clone(), desk.clone());
        let mut messages = client.subscribe(SUBJECT).await?;
        context.spawn(async move {
            while let Some(message) = messages.next().await {
                let mut ledger = listener.ledger();
                for [id @ .., has_outcome] in message.payload.as_chunks::<HINT_LENGTH>().0 {
                    ledger.tell(OrderId(Uuid::from_bytes(*id)), *has_outcome == 1, None);
                }
            }
        });
        context.spawn(async move {
            loop {
                speaker.has_hints.notified().await;
                let hints = std::mem::take(&mut speaker.ledger().hints);
                _ = client.publish(SUBJECT, hints.into()).await;
                tokio::time::sleep(HINT_EVERY).await;
            }
        });
        Ok(desk)
    }

    /// Counts a new order as in flight until it has an outcome, unless too many already are. Whichever part of kasir
    /// is the slowest, this bounds the queue in front of it.
    pub fn admit(&self, order_id: OrderId) -> Option<Place<'_>> {
        let (mut ledger, now) = (self.ledger(), Instant::now());
        if ledger.in_flight.len() >= self.most_in_flight && now - ledger.purged > PURGE_EVERY {
            ledger.purged = now;
            ledger.in_flight.retain(|_, admitted| now - *admitted < LONGEST_IN_FLIGHT);
        }
        (ledger.in_flight.len() < self.most_in_flight).then(|| {
            ledger.in_flight.insert(order_id, now);
            Place { desk: self, order_id: Some(order_id) }
        })
    }

    /// Watch first and read the order after, or a change between the two is missed.
    pub fn watch(&self, order_id: OrderId, interest: Interest) -> Watch<'_> {
        let (sender, news) = oneshot::channel();
        self.ledger().watchers.entry(order_id).or_default().push((interest, sender));
        Watch { desk: self, order_id, news }
    }

    pub fn committed(&self, commit: &Commit<Policy>) {
        let mut ledger = self.ledger();
        let with_outcome = (commit.changes.iter())
            .filter(|change| {
                change.after.order.has_outcome()
                    && change.before.is_none_or(|before| before.order != change.after.order)
            })
            .map(|change| (change.order_id, Some(&change.after.order)));
        let logged = commit.heard.iter().copied().chain(commit.said).map(|event| (event.order_id, None));
        for (order_id, outcome) in with_outcome.chain(logged) {
            ledger.tell(order_id, outcome.is_some(), outcome);
            if ledger.hints.len() < MOST_HINTS_A_MESSAGE * HINT_LENGTH {
                ledger.hints.extend(order_id.0.as_bytes());
                ledger.hints.push(outcome.is_some().into());
            }
        }
        self.has_hints.notify_one();
    }

    fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.ledger.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Ledger {
    fn tell(&mut self, order_id: OrderId, has_outcome: bool, order: Option<&Order>) {
        if has_outcome {
            self.in_flight.remove(&order_id);
        }
        let Some(watchers) = self.watchers.get_mut(&order_id) else { return };
        for (_, watcher) in watchers.extract_if(.., |(interest, _)| has_outcome || *interest == Interest::EveryStep) {
            _ = watcher.send(order.cloned().map(Box::new));
        }
    }
}

impl Place<'_> {
    pub fn keep(mut self) {
        self.order_id = None;
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        if let Some(order_id) = self.order_id {
            self.desk.ledger().in_flight.remove(&order_id);
        }
    }
}

impl Watch<'_> {
    /// Waits for a change. It comes with the order if this replica committed an outcome. Call it once.
    pub async fn news(&mut self) -> Option<Order> {
        (&mut self.news).await.ok().flatten().map(|order| *order)
    }
}

impl Drop for Watch<'_> {
    fn drop(&mut self) {
        self.news.close();
        let mut ledger = self.desk.ledger();
        if let Some(watchers) = ledger.watchers.get_mut(&self.order_id) {
            watchers.retain(|(_, watcher)| !watcher.is_closed());
            if watchers.is_empty() {
                ledger.watchers.remove(&self.order_id);
            }
        }
    }
}
