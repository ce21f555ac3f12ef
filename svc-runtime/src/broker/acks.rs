//! Acknowledges events in bunches: nobody waits for that, and each write wakes the broker.

use std::time::Duration;

use async_nats::{Client, Subject};
use bytes::Bytes;
use tokio::sync::mpsc;

use crate::Context;

const EVERY: Duration = Duration::from_millis(40);
const MOST_WAITING: usize = 20_000;
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Acks(mpsc::Sender<Subject>);

impl Acks {
    /// Its task sends what it holds after the last clone is dropped.
    pub fn start(context: &Context) -> Self {
        let (sender, waiting) = mpsc::channel(MOST_WAITING);
        context.spawn_to_completion(run(context.broker.client.clone(), waiting));
        Self(sender)
    }

    /// Never waits: a lost acknowledgement only means another delivery.
    pub fn send(&self, ack: Subject) {
        _ = self.0.try_send(ack);
    }
}

async fn run(client: Client, mut waiting: mpsc::Receiver<Subject>) {
    let mut acks = Vec::new();
    while waiting.recv_many(&mut acks, MOST_WAITING).await > 0 {
        for ack in acks.drain(..) {
            _ = client.publish(ack, Bytes::new()).await;
        }
        tokio::time::sleep(EVERY).await;
    }
    _ = tokio::time::timeout(FLUSH_TIMEOUT, client.flush()).await;
}
