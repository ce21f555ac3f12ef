//! How far behind each consumer is. A slow or absent broker must not hold up the page that would show it.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use svc_runtime::broker::window;
use tokio::sync::watch;

/// After this the page takes the last reading, and the new one is kept for the next page.
const PATIENCE: Duration = Duration::from_millis(100);
const STALE_AFTER: Duration = Duration::from_secs(10);

/// The events that each durable consumer has yet to acknowledge.
pub type Reading = BTreeMap<String, u64>;

pub struct Lag {
    broker: async_nats::Client,
    latest: watch::Sender<Option<(Instant, Reading)>>,
}

impl Lag {
    pub fn new(broker: async_nats::Client) -> Self {
        Self { broker, latest: watch::Sender::new(None) }
    }

    /// None if the broker has not answered lately.
    pub async fn read(&self) -> Option<Reading> {
        let (broker, latest) = (self.broker.clone(), self.latest.clone());
        let reading = tokio::spawn(async move {
            match window::read_lag(broker).await {
                Ok(reading) => _ = latest.send_replace(Some((Instant::now(), reading))),
                Err(error) => tracing::warn!(%error, "cannot read the consumers' lag"),
            }
        });
        _ = tokio::time::timeout(PATIENCE, reading).await;
        self.latest.borrow().clone().filter(|(at, _)| at.elapsed() < STALE_AFTER).map(|(_, reading)| reading)
    }
}
