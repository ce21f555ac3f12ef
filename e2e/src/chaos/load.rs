//! Sends shoppers for as long as the faults go on, at the pace that spreads the orders over them.

use std::time::{Duration, Instant};

use anyhow::Result;
use fastrand::Rng;
use sandbox_gateway::Control;
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::script::Script;
use super::shopper::{Record, Shopper};
use crate::Api;

const MOST_AT_ONCE: usize = 2_000;
const TICK: Duration = Duration::from_millis(20);
/// Orders a second, if the faults outlast the orders that were asked for.
const SLOWEST: f64 = 2.0;

/// `time_left` is how long the remaining rounds are expected to take. It closes after the last.
pub async fn run(
    (api, gateway): (Api, Control),
    (mut rng, orders): (Rng, u32),
    time_left: watch::Receiver<Duration>,
    sent: watch::Sender<u32>,
) -> Result<Vec<Record>> {
    let (mut shoppers, mut records) = (JoinSet::new(), Vec::new());
    let (mut number, mut owed, mut last) = (0, 0.0, Instant::now());
    loop {
        let (are_faults_over, left) = (time_left.has_changed().is_err(), orders.saturating_sub(number));
        if are_faults_over && left == 0 {
            records.extend(shoppers.join_all().await);
            return Ok(records);
        }
        let seconds_left = time_left.borrow().as_secs_f64().max(1.0);
        owed += (f64::from(left) / seconds_left).max(SLOWEST) * last.elapsed().as_secs_f64();
        last = Instant::now();
        while (owed >= 1.0 || (are_faults_over && number < orders)) && shoppers.len() < MOST_AT_ONCE {
            let script = Script::draw(&mut rng, number, orders);
            shoppers.spawn(Shopper::new(&api, &gateway, format!("shopper-{number}"), script).shop());
            (number, owed) = (number + 1, owed - 1.0);
        }
        owed = owed.clamp(0.0, 1.0);
        sent.send_replace(number);
        tokio::time::sleep(TICK).await;
        while let Some(record) = shoppers.try_join_next() {
            records.push(record?);
        }
    }
}
