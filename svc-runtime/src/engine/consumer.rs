//! Feeds a service from its durable consumer, and mends its link to the broker whenever that breaks.

use std::time::Duration;

use anyhow::{Context, Result};
use async_nats::jetstream::consumer::pull::MessagesErrorKind::MissingHeartbeat;
use futures::StreamExt;
use shared_events::EventType;
use tokio::sync::mpsc;

use super::work::{Origin, Work};
use super::{App, BATCH};
use crate::broker::{Acks, durable_consumer, republish_lost_tail};
use crate::{Rules, Service};

/// How long events that no shopper waits for gather.
const LINGER: Duration = Duration::from_millis(25);
/// A pull can die with its leader and leave the connection up. Missed beats are the only sign.
const HEARTBEAT: Duration = Duration::from_secs(1);
const PULL_EXPIRY: Duration = Duration::from_secs(30);
const RETRY_PAUSE: Duration = Duration::from_millis(250);

pub async fn run<S: Service>(app: App<S>, acks: Acks) {
    let (later, waiting) = mpsc::channel(2 * BATCH);
    app.context.spawn(forward_in_bunches(app.clone(), waiting));
    let broker = &app.context.broker;
    loop {
        let link = broker.connected().await;
        tokio::select! {
            result = consume(&app, link, &later, &acks) => if let Err(error) = result {
                tracing::warn!(service = S::Rules::SOURCE, error = format!("{error:#}"), "mending the link to the broker");
                tokio::time::sleep(RETRY_PAUSE).await;
            },
            () = broker.broken(link) => {}
        }
    }
}

async fn forward_in_bunches<S: Service>(app: App<S>, mut waiting: mpsc::Receiver<Box<Work<S::Rules>>>) {
    let mut bunch = Vec::new();
    while let Some(first) = waiting.recv().await {
        if waiting.len() < BATCH / 2 {
            tokio::time::sleep(LINGER).await;
        }
        bunch.push(first);
        bunch.extend(std::iter::from_fn(|| waiting.try_recv().ok()));
        for work in bunch.drain(..) {
            _ = app.queue.send(work).await;
        }
    }
}

async fn consume<S: Service>(
    app: &App<S>,
    link: u64,
    later: &mpsc::Sender<Box<Work<S::Rules>>>,
    acks: &Acks,
) -> Result<()> {
    let broker = &app.context.broker;
    let stream = broker.ensure_stream().await?;
    let heard: Vec<_> = EventType::ALL.iter().copied().filter(|kind| S::Rules::hears(*kind)).collect();
    let consumer = durable_consumer(&stream, S::Rules::SOURCE, &heard).await?;
    // Before anything new is published, since that would hide a loss.
    republish_lost_tail(&stream, &app.context.pool).await?;
    broker.open_for_publishing(link);

    let pulls = consumer.stream().max_messages_per_batch(BATCH).heartbeat(HEARTBEAT).expires(PULL_EXPIRY);
    let mut messages = pulls.messages().await?;
    // Tokio's cooperative budget would otherwise end every batch after a few dozen messages.
    tokio::task::unconstrained(async {
        loop {
            let next = match messages.next().await {
                // After this process was busy or paused, the timer fires before the socket is read.
                Some(Err(error)) if error.kind() == MissingHeartbeat => messages.next().await,
                next => next,
            };
            let message = next.context("the consumer is gone")??.message;
            let Some(ack) = message.reply else { continue };
            match Work::from_message(&message.subject, message.payload, Origin::Broker { ack }) {
                Ok(work) => _ = if work.is_urgent() { &app.queue } else { later }.send(Box::new(work)).await,
                Err(Origin::Broker { ack }) => acks.send(ack),
                Err(_) => {}
            }
        }
    })
    .await
}
