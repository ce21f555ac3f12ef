//! Keeps the stream a bounded window, and watches how far behind its consumers are.
//!
//! Every retained event costs the broker memory, but none may go before each durable consumer has acknowledged it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use anyhow::Result;
use async_nats::jetstream::consumer::Info;
use futures::TryStreamExt;
use shared_events::STREAM;
use tokio::sync::watch;

use super::Broker;

const LOOK_EVERY: Duration = Duration::from_secs(1);
const LOOK_WHEN_IDLE: Duration = Duration::from_secs(3);
const REPORT_STALL_EVERY: Duration = Duration::from_secs(60);
/// Room above the window for consumers that are behind.
const LEAST_HEADROOM: u64 = 100_000;

/// How many events the stream takes before it refuses more.
pub(super) fn capacity(window: u64) -> u64 {
    window + 2 * window.max(LEAST_HEADROOM)
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Backlog {
    /// The events that each durable consumer has yet to acknowledge.
    pub lag: BTreeMap<String, u64>,
    /// The consumers with more waiting than they handled since the last look.
    pub behind: BTreeSet<String>,
    /// Take no new orders: the room that is left is for finishing those in hand.
    pub nearly_full: bool,
}

/// Runs for ever. Every replica may, since trimming to a sequence number twice does nothing.
pub async fn keep(broker: Broker, backlog: watch::Sender<Backlog>) {
    let mut keeper = Keeper { broker, delivered: BTreeMap::new(), reported: Instant::now() };
    loop {
        keeper.broker.wait_for(|link| link.checked).await;
        let delivered = keeper.delivered.clone();
        match keeper.look().await {
            Ok(found) => _ = backlog.send_replace(found),
            Err(error) => tracing::warn!(%error, "cannot look after the stream"),
        }
        let is_idle = delivered == keeper.delivered && backlog.borrow().behind.is_empty();
        tokio::time::sleep(if is_idle { LOOK_WHEN_IDLE } else { LOOK_EVERY }).await;
    }
}

/// The events that each durable consumer has yet to acknowledge, for a reader that does not keep the stream.
pub async fn read_lag(client: async_nats::Client) -> Result<BTreeMap<String, u64>> {
    let stream = async_nats::jetstream::new(client).get_stream(STREAM).await?;
    let consumers: Vec<Info> = stream.consumers().try_collect().await?;
    let durable = consumers.iter().filter(|consumer| consumer.config.durable_name.is_some());
    Ok(durable.map(|consumer| (consumer.name.clone(), lag(consumer))).collect())
}

fn lag(consumer: &Info) -> u64 {
    consumer.num_pending + consumer.num_ack_pending as u64
}

struct Keeper {
    broker: Broker,
    /// Each consumer's count of deliveries at the last look.
    delivered: BTreeMap<String, u64>,
    reported: Instant,
}

impl Keeper {
    async fn look(&mut self) -> Result<Backlog> {
        let window = self.broker.shop.stream_window;
        let stream = self.broker.jetstream.get_stream(STREAM).await?;
        let (state, mut config) = (&stream.cached_info().state, stream.cached_info().config.clone());
        if config.max_messages < capacity(window) as i64 && config.max_messages > 0 {
            config.max_messages = capacity(window) as i64;
            self.broker.jetstream.update_stream(config).await?;
        }
        let mut consumers: Vec<Info> = stream.consumers().try_collect().await?;
        // A cluster leaves out a consumer that has no leader, and its events must stay.
        let knows_all = consumers.len() >= state.consumer_count;
        consumers.retain(|consumer| consumer.config.durable_name.is_some());

        let needed = consumers.iter().filter(|consumer| lag(consumer) > 0).map(|c| c.ack_floor.stream_sequence + 1);
        let keep_from = needed.fold((state.last_sequence + 1).saturating_sub(window), u64::min);
        // In steps, because each purge holds up the stream while the server rewrites its index of all subjects.
        if knows_all && keep_from > state.first_sequence + window / 10 {
            stream.purge().sequence(keep_from).await?;
        }

        let kept = (state.last_sequence + 1).saturating_sub(keep_from.max(state.first_sequence));
        let mut backlog = Backlog { nearly_full: kept > (window + capacity(window)) / 2, ..Backlog::default() };
        let mut stalled = Vec::new();
        for consumer in &consumers {
            let delivered = consumer.delivered.consumer_sequence;
            let handled =
                delivered.saturating_sub(self.delivered.insert(consumer.name.clone(), delivered).unwrap_or(0));
            backlog.lag.insert(consumer.name.clone(), lag(consumer));
            if lag(consumer) > handled {
                backlog.behind.insert(consumer.name.clone());
                stalled.extend((handled == 0).then_some(consumer.name.as_str()));
            }
        }
        if !stalled.is_empty() && self.reported.elapsed() > REPORT_STALL_EVERY {
            self.reported = Instant::now();
            tracing::warn!(
                ?stalled,
                backlog.nearly_full,
                "consumers are not taking their events, which cannot be trimmed"
            );
        }
        Ok(backlog)
    }
}
