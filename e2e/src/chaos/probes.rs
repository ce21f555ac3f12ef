//! Finds out when work has resumed: an order that was placed after a fault has been through every service.

use std::time::{Duration, Instant};

use anyhow::Result;
use sandbox_gateway::Control;
use shared_events::Status;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::script::Script;
use super::shopper::{Record, Shopper};
use crate::Api;

const PLACE_EVERY: Duration = Duration::from_millis(250);
const LOOK_EVERY: Duration = Duration::from_millis(200);

/// Their orders are checked at the end like any others.
#[derive(Default)]
pub struct Probes(JoinSet<Record>);

impl Probes {
    /// Places orders until one of them is paid and settled.
    pub async fn until_one_settles(&mut self, api: &Api, gateway: &Control) -> Result<()> {
        let (settled, mut first_settled) = mpsc::channel(1);
        let started = Instant::now();
        loop {
            let shopper = Shopper::new(api, gateway, format!("probe-{}", self.0.len()), Script::probe());
            self.0.spawn(probe(shopper, api.clone(), settled.clone()));
            // Ever more rarely, or the probes themselves would hold back a shop that is short of CPU.
            if tokio::time::timeout(PLACE_EVERY.max(started.elapsed() / 10), first_settled.recv()).await.is_ok() {
                return Ok(());
            }
        }
    }

    pub async fn records(self) -> Vec<Record> {
        self.0.join_all().await
    }
}

async fn probe(shopper: Shopper, api: Api, settled: mpsc::Sender<()>) -> Record {
    let record = shopper.shop().await;
    while let (Some(id), Some(Status::Paid), false) = (record.order_id, record.status, settled.is_closed()) {
        let saga = api.try_send(api.as_shop("GET", &format!("/orders/{id}/saga"))).await;
        if saga.is_ok_and(|saga| saga.body["settled"] == true) {
            _ = settled.try_send(());
        }
        sleep(LOOK_EVERY).await;
    }
    record
}
