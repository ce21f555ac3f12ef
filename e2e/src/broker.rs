//! The stream, as an outside subscriber or a mischievous publisher sees it.

use async_nats::jetstream::consumer::pull;
use async_nats::jetstream::{self, stream};
use futures::{StreamExt, TryStreamExt};
use serde_json::Value;
use shared_events::STREAM;

pub struct Tap {
    pub jetstream: jetstream::Context,
}

impl Tap {
    pub async fn connect(urls: &str) -> Self {
        let (servers, options) = svc_runtime::broker::connect_options(urls).unwrap();
        Self { jetstream: jetstream::new(options.connect(servers).await.unwrap()) }
    }

    pub async fn stream(&self) -> stream::Stream {
        self.jetstream.get_stream(STREAM).await.unwrap()
    }

    /// The stored messages on a subject pattern, oldest first.
    pub async fn messages(&self, pattern: &str) -> Vec<async_nats::Message> {
        let name = Some(uuid::Uuid::new_v4().simple().to_string());
        let config = pull::Config { name, filter_subject: pattern.into(), max_ack_pending: -1, ..Default::default() };
        let consumer = self.stream().await.create_consumer(config).await.unwrap();
        let stored = consumer.cached_info().num_pending as usize;
        consumer.messages().await.unwrap().take(stored).map_ok(|message| message.message).try_collect().await.unwrap()
    }

    /// One order's envelopes, repeats included.
    pub async fn events(&self, order_id: &str) -> Vec<Value> {
        let messages = self.messages(&format!("checkout.*.*.{order_id}")).await;
        messages.iter().map(|message| serde_json::from_slice(&message.payload).unwrap()).collect()
    }

    /// Publishes an envelope on its own subject.
    pub async fn publish(&self, event: &Value) {
        let subject = format!("checkout.{}.{}", event["type"].as_str().unwrap(), event["subject"].as_str().unwrap());
        self.publish_raw(&subject, event.to_string().into_bytes()).await;
    }

    pub async fn publish_raw(&self, subject: &str, payload: Vec<u8>) {
        self.jetstream.publish(subject.to_owned(), payload.into()).await.unwrap().await.unwrap();
    }

    /// Waits until every durable consumer has acknowledged all that the stream holds.
    pub async fn drained(&self) {
        crate::eventually("the consumers have caught up", async || {
            let consumers: Vec<_> = self.stream().await.consumers().try_collect().await.unwrap();
            let mut durable = consumers.iter().filter(|consumer| consumer.config.durable_name.is_some());
            durable.all(|consumer| consumer.num_pending == 0 && consumer.num_ack_pending == 0)
        })
        .await;
    }
}
