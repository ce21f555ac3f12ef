//! Shoppers who keep ordering through whatever a test does, as a well-behaved backend would.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::{Duration, Instant};

use e2e::{Api, PATIENCE, Shop, basket, eventually, id_of, seeded};
use tokio::task::JoinSet;

const SHOPPERS: usize = 24;
const MOST_ORDERS_EACH: usize = 400;
const RETRY_AFTER: Duration = Duration::from_millis(100);
const ON_HAND: i64 = 100_000;

pub struct Load {
    answered: Arc<AtomicUsize>,
    stop: Arc<AtomicBool>,
    /// Each order's id, and whether its card was good.
    shoppers: JoinSet<Vec<(String, bool)>>,
}

impl Load {
    pub async fn start(shop: &Shop) -> Self {
        shop.stock("rice", 100_000, ON_HAND).await;
        let (mut random, mut load) =
            (seeded(), Self { answered: Arc::default(), stop: Arc::default(), shoppers: JoinSet::new() });
        for shopper in 0..SHOPPERS {
            let (api, answered, stop, mut random) =
                (shop.api.clone(), load.answered.clone(), load.stop.clone(), random.fork());
            load.shoppers.spawn(async move {
                let mut orders = Vec::new();
                while !stop.load(Relaxed) && orders.len() < MOST_ORDERS_EACH {
                    let is_good = random.u8(..10) > 0;
                    orders.push((order(&api, &format!("{shopper}-{}", orders.len()), is_good).await, is_good));
                    answered.fetch_add(1, Relaxed);
                }
                orders
            });
        }
        load
    }

    /// Waits until this many more orders have been answered.
    pub async fn more(&self, orders: usize) {
        let goal = self.answered.load(Relaxed) + orders;
        eventually("more orders are answered", async || self.answered.load(Relaxed) >= goal).await;
    }

    /// Stops, and asserts that the shoppers' records, kasir's and the gateway's all agree. Returns the orders' ids.
    pub async fn check(self, shop: &Shop) -> Vec<String> {
        self.stop.store(true, Relaxed);
        let placed: BTreeMap<String, bool> = self.shoppers.join_all().await.into_iter().flatten().collect();
        shop.all_settled().await;
        let stored = shop.list("/orders?limit=1000&user_id=load").await;
        let stored: BTreeMap<_, _> = stored.iter().map(|order| (id_of(order), order["status"] == "PAID")).collect();
        assert_eq!(stored, placed);

        let ledger = shop.gateway.ledger().await.unwrap();
        let charges: BTreeMap<_, _> = ledger.into_iter().map(|entry| (entry.order_id, entry.charges)).collect();
        assert!(placed.iter().all(|(id, is_good)| charges[id] == u32::from(*is_good)));
        let sold = placed.values().filter(|is_good| **is_good).count() as i64;
        assert_eq!(shop.levels("rice").await, [ON_HAND, 0, sold, ON_HAND - sold]);
        placed.into_keys().collect()
    }
}

async fn order(api: &Api, key: &str, is_good: bool) -> String {
    let body = basket("load", &[("rice", 1)], if is_good { "pm_card_visa" } else { "pm_card_chargeDeclined" });
    // Every order must end as its card says, so a shopper who is not told asks again with the same key.
    let started = Instant::now();
    let (status, order) = loop {
        match api.try_send(api.checkout_request(key, &body, 5).timeout(Duration::from_secs(10))).await {
            Ok(answer) if matches!(answer.status, 200 | 409) => break (answer.status, answer.body),
            other => assert!(started.elapsed() < PATIENCE, "never answered: {other:?}"),
        }
        tokio::time::sleep(RETRY_AFTER).await;
    };
    assert_eq!(status == 200, is_good, "{order}");
    id_of(&order)
}
