//! Publishes a transaction's events straight after its commit, from memory.
//!
//! The outbox is read only for what that missed: a crash, a broker that was away, a commit whose reply was lost.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result};
use async_nats::header;
use async_nats::jetstream::context::PublishErrorKind;
use async_nats::jetstream::message::PublishMessage;
use serde::Deserialize;
use shared_events::{Envelope, EventType, OrderId};
use sqlx::PgPool;
use tokio::sync::{Notify, mpsc};
use uuid::Uuid;

use super::{Acks, Broker, window};
use crate::journal::{self, Page};
use crate::{Context, now};

/// A page still unpublished after this long is no longer in anybody's memory, and the sweeper takes it.
pub const ABANDONED_AFTER: Duration = Duration::from_secs(2);
const MARK_EVERY: Duration = Duration::from_millis(250);
const QUEUED_PAGES: usize = 256;
/// With 256 events a page, two publishers stay under the 5,000 acknowledgements at which async-nats blocks.
const PAGES_IN_FLIGHT: usize = 8;
const EVENTS_A_SWEEP: usize = 2048;
const SWEEP_TIMEOUT: Duration = Duration::from_secs(8);
/// A page this young that was never published goes ahead of a replay, because a shopper is waiting for it.
const URGENT_FOR: Duration = Duration::from_secs(30);
/// While a service has this many events waiting, a replay slows to a page and a rest at a time. At full speed, new
/// orders would queue behind minutes of history.
const BACKLOG: u64 = 1000;
const REPLAY_REST: Duration = Duration::from_secs(1);

struct Outgoing {
    page: Page,
    subjects: Vec<String>,
}

pub struct Relay {
    pages: mpsc::Sender<Outgoing>,
    pub acks: Acks,
    sweeper: Arc<Notify>,
}

impl Relay {
    /// Its tasks finish what they hold after it is dropped.
    pub fn start(context: &Context) -> Self {
        let (pages, fresh) = mpsc::channel(QUEUED_PAGES);
        let (published, to_mark) = mpsc::unbounded_channel();
        let sweeper = Arc::new(Notify::new());
        context.spawn_to_completion(publish_fresh(context.clone(), fresh, published));
        context.spawn_to_completion(mark(context.pool.clone(), to_mark));
        context.spawn(sweep(context.clone(), sweeper.clone()));
        Self { pages, acks: Acks::start(context), sweeper }
    }

    /// Never waits: a page that does not fit is left to the sweeper. `events` are the pages' events, in order.
    pub fn publish(&self, pages: Vec<Page>, events: &[Envelope]) {
        let mut subjects = events.iter().map(Envelope::subject);
        for page in pages {
            _ = self.pages.try_send(Outgoing { subjects: subjects.by_ref().take(page.events.len()).collect(), page });
        }
    }

    /// Notify this when the outbox has abandoned pages.
    pub fn sweeper(&self) -> Arc<Notify> {
        self.sweeper.clone()
    }
}

async fn publish_fresh(
    context: Context,
    mut fresh: mpsc::Receiver<Outgoing>,
    done: mpsc::UnboundedSender<(Uuid, i32)>,
) {
    let mut pages = Vec::new();
    while fresh.recv_many(&mut pages, PAGES_IN_FLIGHT).await > 0 {
        tokio::select! {
            biased;
            _ = context.broker.wait_for(|link| link.checked) => {}
            () = context.stopping() => return,
        }
        match send(&context.broker, std::mem::take(&mut pages)).await {
            Ok(published) => published.into_iter().for_each(|page| _ = done.send(page)),
            Err(error) => tracing::warn!(service = context.name, %error, "cannot publish; the outbox keeps the events"),
        }
    }
}

/// Marks many pages with one commit. If that fails they are only published twice.
async fn mark(pool: PgPool, mut published: mpsc::UnboundedReceiver<(Uuid, i32)>) {
    let mut pages = Vec::new();
    while published.recv_many(&mut pages, usize::MAX).await > 0 {
        _ = tokio::time::timeout(SWEEP_TIMEOUT, journal::mark_published(&pool, &pages)).await;
        pages.clear();
        if !published.is_closed() {
            tokio::time::sleep(MARK_EVERY).await;
        }
    }
}

async fn sweep(context: Context, wanted: Arc<Notify>) {
    loop {
        wanted.notified().await;
        let (mut limit, mut is_yielding) = (PAGES_IN_FLIGHT, false);
        while context.broker.is_ready() {
            let swept = tokio::time::timeout(SWEEP_TIMEOUT, sweep_once(&context, &mut limit, is_yielding)).await;
            match swept.context("timed out").flatten() {
                Ok(pages) if pages.is_empty() => break,
                Ok(pages) => {
                    tracing::debug!(service = context.name, pages = pages.len(), "published from the outbox");
                    if pages.iter().all(|(_, round)| *round > 0) {
                        is_yielding = has_backlog(&context.broker).await;
                        if is_yielding {
                            tokio::time::sleep(REPLAY_REST).await;
                        }
                    }
                }
                Err(error) => {
                    tracing::warn!(service = context.name, %error, "cannot publish from the outbox");
                    break;
                }
            }
        }
    }
}

/// Outside subscribers do not count, since no shopper waits for them.
async fn has_backlog(broker: &Broker) -> bool {
    let is_service = |name: &str| EventType::ALL.iter().any(|kind| kind.source() == name);
    match tokio::time::timeout(REPLAY_REST, window::read_lag(broker.client.clone())).await {
        Ok(Ok(lags)) => lags.iter().any(|(name, lag)| *lag > BACKLOG && is_service(name)),
        _ => true,
    }
}

/// `limit` follows the size of the pages, so that many small ones go as quickly as a few large ones.
async fn sweep_once(context: &Context, limit: &mut usize, is_yielding: bool) -> Result<Vec<(Uuid, i32)>> {
    // Not an `Envelope`: a page may come from a newer replica, with types that this one does not know.
    #[derive(Deserialize)]
    struct Address {
        r#type: String,
        subject: OrderId,
    }
    let subject = |event: &String| match serde_json::from_str(event) {
        Ok(Address { r#type, subject }) => format!("checkout.{type}.{subject}"),
        Err(_) => format!("checkout.step.unreadable.{}", OrderId::MIN), // Where order-svc parks it for a person.
    };
    let mut tx = context.pool.begin().await?;
    let abandoned = now() - ABANDONED_AFTER;
    let mut pages = journal::claim_missed(&mut tx, abandoned - URGENT_FOR..abandoned, *limit as i64).await?;
    if pages.is_empty() {
        pages = journal::claim_unpublished(&mut tx, abandoned, if is_yielding { 1 } else { *limit as i64 }).await?;
    }
    let mut events = 0;
    pages.retain(|page| {
        events += page.events.len();
        events <= EVENTS_A_SWEEP
    });
    *limit = (pages.len() * if events <= EVENTS_A_SWEEP { 2 } else { 1 }).clamp(PAGES_IN_FLIGHT, QUEUED_PAGES);
    let pages = pages.into_iter().map(|page| Outgoing { subjects: page.events.iter().map(subject).collect(), page });
    let published = send(&context.broker, pages.collect()).await?;
    journal::mark_published(&mut *tx, &published).await?;
    tx.commit().await?;
    Ok(published)
}

/// Returns each page's id and round once the broker has acknowledged all their events.
async fn send(broker: &Broker, pages: Vec<Outgoing>) -> Result<Vec<(Uuid, i32)>> {
    let (mut acks, mut published) = (Vec::new(), Vec::new());
    for Outgoing { page, subjects } in pages {
        published.push((page.id, page.round));
        let prefix = format!("{}.{}", page.id.simple(), page.round);
        for (index, (subject, event)) in subjects.into_iter().zip(page.events).enumerate() {
            let message = PublishMessage::build()
                .header(header::NATS_MESSAGE_ID, format!("{prefix}.{index}"))
                .header("Content-Type", "application/cloudevents+json")
                .payload(event.into());
            acks.push(broker.jetstream.send_publish(subject, message).await?);
        }
    }
    for ack in acks {
        ack.await.inspect_err(|error| {
            if error.kind() == PublishErrorKind::StreamNotFound {
                broker.suspect();
            }
        })?;
    }
    Ok(published)
}
