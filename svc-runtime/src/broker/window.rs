//! Keeps the stream a bounded window, and watches how far behind its consumers are.
//!
//! Every retained event costs the broker memory, but none may go before each durable consumer has acknowledged it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use anyhow::Result;
use async_nats::jetstream::consumer::Info;
use async_nats::jetstream::stream::Stream;
use futures::TryStreamExt;
use shared_events::{EventType, OrderId, STREAM};
use tokio::sync::watch;

use super::Broker;
use crate::db::in_time;
use crate::journal;

const LOOK_EVERY: Duration = Duration::from_secs(1);
const LOOK_WHEN_IDLE: Duration = Duration::from_secs(3);
const REPORT_STALL_EVERY: Duration = Duration::from_mins(1);
const PUBLISHED_WITHIN: Duration = Duration::from_secs(10);
/// Room above the window for consumers that are behind.
const LEAST_HEADROOM: u64 = 100_000;
/// An order with a coupon and delivery has this many once it is picked. It bounds what retries and replays can add.
const MOST_EVENTS_AN_ORDER: u64 = 14;

/// How many events the stream takes before it refuses more, with a window of this many orders.
pub(super) fn capacity(orders: u64) -> u64 {
    let events = orders * MOST_EVENTS_AN_ORDER;
    events + 2 * events.max(LEAST_HEADROOM)
}

pub trait Orders: Send + Sync {
    /// The oldest of the newest `count` orders, if there are that many.
    fn oldest_of(&self, count: u64) -> impl Future<Output = sqlx::Result<Option<OrderId>>> + Send;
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
pub async fn keep(broker: Broker, orders: impl Orders, backlog: watch::Sender<Backlog>) {
    let mut keeper = Keeper { broker, orders, counted_at: None, delivered: BTreeMap::new(), reported: Instant::now() };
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

struct Keeper<O> {
    broker: Broker,
    orders: O,
    /// The stream's last sequence number when the orders were last counted. None if they must be again.
    counted_at: Option<u64>,
    /// Each consumer's count of deliveries at the last look.
    delivered: BTreeMap<String, u64>,
    reported: Instant,
}

impl<O: Orders> Keeper<O> {
    async fn look(&mut self) -> Result<Backlog> {
        let orders = self.broker.shop.stream_window;
        let (window, capacity) = (orders * MOST_EVENTS_AN_ORDER, capacity(orders));
        let stream = self.broker.jetstream.get_stream(STREAM).await?;
        let (state, mut config) = (&stream.cached_info().state, stream.cached_info().config.clone());
        if config.max_messages < capacity as i64 && config.max_messages > 0 {
            config.max_messages = capacity as i64;
            self.broker.jetstream.update_stream(config).await?;
        }
        // In steps, because each purge holds up the stream while the server rewrites its index of all subjects.
        let step = window / 10;
        let mut start = (state.last_sequence + 1).saturating_sub(window);
        if self.counted_at.is_none_or(|counted_at| state.last_sequence.abs_diff(counted_at) > step / 2) {
            self.counted_at = Some(state.last_sequence);
            start = start.max(self.first_event(&stream, orders).await.unwrap_or(0));
        }
        let mut consumers: Vec<Info> = stream.consumers().try_collect().await?;
        // A cluster leaves out a consumer that has no leader, and its events must stay.
        let knows_all = consumers.len() >= state.consumer_count;
        consumers.retain(|consumer| consumer.config.durable_name.is_some());

        let needed = consumers.iter().filter(|consumer| lag(consumer) > 0).map(|c| c.ack_floor.stream_sequence + 1);
        let mut keep_from = if knows_all { needed.fold(start, u64::min) } else { state.first_sequence };
        if keep_from > state.first_sequence + step
            && let Err(error) = trim(&stream, keep_from).await
        {
            tracing::warn!(%error, "cannot trim the stream");
            keep_from = state.first_sequence;
        }
        if keep_from < start {
            self.counted_at = None;
        }

        let kept = (state.last_sequence + 1).saturating_sub(keep_from.max(state.first_sequence));
        let mut backlog = Backlog { nearly_full: kept > (window + capacity) / 2, ..Backlog::default() };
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

    /// Where the newest `orders` begin. When that cannot be told, the bound on events is enough.
    async fn first_event(&self, stream: &Stream, orders: u64) -> Option<u64> {
        let oldest = in_time(self.orders.oldest_of(orders)).await.ok()??;
        let created = stream.get_first_raw_message_by_subject(EventType::OrderCreated.subject(oldest), 1).await;
        // A copy from a replay says nothing about where newer orders are.
        let latest = journal::time_of(oldest.0) + PUBLISHED_WITHIN;
        created.ok().filter(|event| event.time.unix_timestamp() <= latest.timestamp()).map(|event| event.sequence)
    }
}

/// A broker that has lost events since `stream` was read gives their numbers to new ones, which must stay.
async fn trim(stream: &Stream, keep_from: u64) -> Result<()> {
    let (then, now) = (stream.cached_info(), stream.get_info().await?);
    if now.created == then.created && now.state.last_sequence >= then.state.last_sequence {
        stream.purge().sequence(keep_from).await?;
    }
    Ok(())
}
