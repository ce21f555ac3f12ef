//! Reads orders' states for HTTP callers, all that are waiting in one query.
//!
//! After an outage, thousands of callers ask at once. With a query each they would queue for the pool until their time
//! was nearly up, and one who gives up takes along the connection being opened for them, so the pool would never refill.

use std::collections::HashMap;
use std::io;

use shared_events::OrderId;
use sqlx::PgPool;
use tokio::sync::{mpsc, oneshot};

use super::BATCH;
use crate::db::{self, entries};
use crate::{Service, StateOf};

type Request<S> = (OrderId, oneshot::Sender<sqlx::Result<Option<StateOf<S>>>>);

pub struct Reader<S: Service>(mpsc::Sender<Request<S>>);

impl<S: Service> Reader<S> {
    /// Its task ends when it is dropped.
    pub fn start(pool: PgPool) -> Self {
        let (sender, requests) = mpsc::channel(BATCH);
        tokio::spawn(serve::<S>(pool, requests));
        Self(sender)
    }

    pub async fn read(&self, order_id: OrderId) -> sqlx::Result<Option<StateOf<S>>> {
        let (sender, reply) = oneshot::channel();
        db::in_time(async {
            _ = self.0.send((order_id, sender)).await;
            reply.await.unwrap_or(Err(sqlx::Error::PoolClosed))
        })
        .await
    }
}

async fn serve<S: Service>(pool: PgPool, mut queue: mpsc::Receiver<Request<S>>) {
    let mut requests = Vec::new();
    while queue.recv_many(&mut requests, BATCH).await > 0 {
        requests.retain(|(_, caller)| !caller.is_closed());
        let ids: Vec<_> = requests.iter().map(|(order_id, _)| order_id.0).collect();
        let found = db::in_time(entries::read_many::<S>(&pool, &ids)).await.map(HashMap::<_, _>::from_iter);
        for (order_id, caller) in requests.drain(..) {
            _ = caller.send(match found.as_ref().map(|found| found.get(&order_id)) {
                Ok(None) => Ok(None),
                Ok(Some(Ok(entry))) => Ok(entry.state.clone()),
                Ok(Some(Err(anomaly))) => Err(sqlx::Error::Decode(anomaly.clone().into())),
                Err(error) => Err(io::Error::other(error.to_string()).into()),
            });
        }
    }
}
