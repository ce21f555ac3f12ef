//! A service's durable consumer, which its replicas share.

use std::time::Duration;

use anyhow::{Context, Result};
use async_nats::jetstream::consumer::{AckPolicy, DeliverPolicy, PullConsumer, pull};
use async_nats::jetstream::stream::Stream;
use shared_events::EventType;

use super::election;

/// How long the events that a dead replica had taken wait for another.
const ACK_WAIT: Duration = Duration::from_secs(5);
const MOST_UNACKNOWLEDGED: i64 = 20_000;
/// How far back a consumer starts again after the stream has lost its tail.
const REWIND: u64 = 10_000;

pub async fn durable_consumer(stream: &Stream, name: &str, heard: &[EventType]) -> Result<PullConsumer> {
    let config = pull::Config {
        durable_name: Some(name.into()),
        filter_subjects: filters(heard),
        ack_policy: AckPolicy::Explicit,
        ack_wait: ACK_WAIT,
        max_ack_pending: MOST_UNACKNOWLEDGED,
        ..Default::default()
    };
    let consumer = election::outlast(|| async {
        let consumer = stream.get_or_create_consumer(name, config.clone()).await?;
        election::check_led(consumer.cached_info().cluster.as_ref())?;
        Ok(consumer)
    });
    let consumer = consumer.await.context("cannot open the consumer")?;
    let found = consumer.cached_info();
    let info = election::outlast(|| async { Ok(stream.get_info().await?) }).await?;
    election::check_led(info.cluster.as_ref()).context("cannot read the stream")?;
    let last = info.state.last_sequence;
    let deliver_policy = if found.delivered.stream_sequence > last {
        // It would silently skip the new events that reuse the lost sequence numbers.
        tracing::warn!(consumer = name, "the consumer is ahead of its stream; creating it again");
        stream.delete_consumer(name).await?;
        DeliverPolicy::ByStartSequence { start_sequence: last.saturating_sub(REWIND) + 1 }
    } else if found.config.filter_subjects != config.filter_subjects {
        found.config.deliver_policy
    } else {
        return Ok(consumer);
    };
    Ok(stream.create_consumer(pull::Config { deliver_policy, ..config }).await?)
}

/// The broker tries each filter on each event, so a noun whose every verb is heard gets one filter.
fn filters(heard: &[EventType]) -> Vec<String> {
    let noun = |kind: &EventType| kind.name().split('.').next().unwrap_or_default();
    let filter = |kind: &EventType| {
        let hears_all = EventType::ALL.iter().all(|other| noun(other) != noun(kind) || heard.contains(other));
        if hears_all { format!("checkout.{}.*.*", noun(kind)) } else { format!("checkout.{kind}.*") }
    };
    let mut filters: Vec<_> = heard.iter().map(filter).collect();
    filters.sort();
    filters.dedup();
    filters
}
