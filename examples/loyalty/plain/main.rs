//! Loyalty points as a plain NATS consumer. It uses none of kasir's crates, so the same steps work in any language.

mod points;

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use async_nats::ConnectOptions;
use async_nats::jetstream::consumer::{AckPolicy, PullConsumer, pull};
use async_nats::jetstream::{self, AckKind};
use futures::StreamExt;
use sqlx::PgPool;

const CONSUMER: &str = "loyalty-plain";
/// Few enough to handle one by one within `ACK_WAIT`.
const PREFETCH: usize = 64;
const ACK_WAIT: Duration = Duration::from_secs(10);
/// Missed heartbeats are how we learn that the broker has lost our consumer.
const HEARTBEAT: Duration = Duration::from_secs(2);
const RETRY_PAUSE: Duration = Duration::from_secs(1);

#[tokio::main]
async fn main() -> Result<()> {
    let setting = |name: &str| std::env::var(name).with_context(|| format!("set {name}"));
    let db = PgPool::connect(&setting("DATABASE_URL")?).await.context("cannot connect to DATABASE_URL")?;
    sqlx::migrate!("plain/migrations").run(&db).await?;
    let client = ConnectOptions::with_user_and_password(setting("NATS_USER")?, setting("NATS_PASSWORD")?)
        .custom_inbox_prefix("_INBOX_loyalty")
        .connect(setting("NATS_URL")?);
    let broker = jetstream::new(client.await.context("cannot connect to NATS_URL")?);
    loop {
        let Err(error) = consume(&broker, &db).await;
        eprintln!("starting again: {error:#}");
        tokio::time::sleep(RETRY_PAUSE).await;
    }
}

async fn consume(broker: &jetstream::Context, db: &PgPool) -> Result<!> {
    let config = pull::Config {
        durable_name: Some(CONSUMER.into()),
        filter_subjects: vec!["checkout.order.paid.*".into(), "checkout.order.cancelled.*".into()],
        ack_policy: AckPolicy::Explicit,
        ack_wait: ACK_WAIT,
        ..Default::default()
    };
    let consumer: PullConsumer = broker.get_stream("CHECKOUT").await?.get_or_create_consumer(CONSUMER, config).await?;
    let mut messages = consumer.stream().max_messages_per_batch(PREFETCH).heartbeat(HEARTBEAT).messages().await?;
    loop {
        let message = messages.next().await.context("the consumer is gone")??;
        let outcome = match serde_json::from_slice(&message.payload) {
            // After the commit. If that fails there is no acknowledgement, and the event comes again.
            Ok(event) => points::apply(db, event).await.map(|()| AckKind::Ack)?,
            // It will never be readable, and would keep the stream from being trimmed.
            Err(error) => {
                eprintln!("skipping an unreadable event on {}: {error}", message.subject);
                AckKind::Term
            }
        };
        message.ack_with(outcome).await.map_err(|error| anyhow!(error))?;
    }
}
