//! What the shoppers buy, and how.

use std::time::Duration;

use anyhow::{Result, ensure};
use fastrand::Rng;
use order_svc::rules::{CheckoutRequest, DeliveryRequest, Item};
use serde_json::json;
use shared_events::{Currency, Status};

use super::each;
use super::tally::Outcome;
use crate::client::Client;

const PLENTY: i64 = 1_000_000_000;
const DECLINED_PERCENT: u8 = 5;

#[derive(Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Workload {
    /// About four lines from 169 products, a few of which are in most baskets
    #[default]
    Groceries,
    /// One unit of one product
    Flash,
    /// One to eight lines from 15,000 products
    Wide,
    /// 200 lines from 15,000 products
    Large,
    /// One unit of a product that has none left
    SoldOut,
    /// Groceries with a coupon and a slot, paid by QRIS, then picked
    Full,
    /// Groceries, without waiting for the outcome; with --rate, this shows what is shed
    Async,
}

pub struct Shop {
    client: Client,
    workload: Workload,
    products: usize,
}

impl Shop {
    pub async fn stock(client: Client, currency: Currency, workload: Workload) -> Result<Self> {
        ensure!(workload != Workload::Full || currency == Currency::IDR, "QRIS needs a shop that sells in IDR");
        let products = match workload {
            Workload::Flash | Workload::SoldOut => 1,
            Workload::Groceries | Workload::Full | Workload::Async => 169,
            Workload::Wide | Workload::Large => 15_000,
        };
        let (shop, step) = (Self { client, workload, products }, currency.chargeable_step().0);
        let client = &shop.client;
        client.wait_for("/readyz", |_| true).await?;
        each((0..products).map(async |number| {
            let (id, price) = (shop.product_id(number), (1000 + number as i64 * 37 % 900) * step);
            client
                .put(&format!("/products/{id}"), json!({"name": format!("Product {number}"), "price_cents": price}))
                .await?;
            let on_hand = if workload == Workload::SoldOut { 0 } else { PLENTY };
            client.put(&format!("/stock/{id}"), json!({"on_hand": on_hand})).await.map(drop)
        }))
        .await?;
        if workload == Workload::Full {
            let at = |hours: u64| svc_runtime::now() + Duration::from_secs(hours * 3600);
            let slot = json!({"cutoff_at": at(2), "starts_at": at(3), "ends_at": at(4), "capacity": 100_000_000, "fee_cents": 5000 * step, "hub_id": "main"});
            client.put("/slots/bench", slot).await?;
            client.put("/coupons/BENCH", json!({"percent_off": 10})).await?;
        }
        Ok(shop)
    }

    /// The same number always makes the same basket.
    pub async fn order(&self, number: u32) -> Result<Outcome> {
        let (client, basket) = (&self.client, self.basket(&mut Rng::with_seed(number.into())));
        let Some(order) = client.try_checkout(&basket, self.workload != Workload::Async).await? else {
            return Ok(Outcome::Shed);
        };
        if self.workload == Workload::Full {
            let id = order.order_id;
            client.post(&format!("/sandbox/payments/{id}/pay"), json!({})).await?;
            client.wait_for(&format!("/orders/{id}"), |order| order["status"] != "CONFIRMED").await?;
            client.post(&format!("/orders/{id}/fulfil"), json!({})).await?;
            return Ok(Outcome::Paid);
        }
        Ok(match order.status {
            Status::Paid => Outcome::Paid,
            Status::Cancelled => Outcome::Cancelled,
            Status::Created | Status::Confirmed => Outcome::Accepted,
        })
    }

    /// Waits for the work that goes on after the answers. Orders that wait for somebody else's shopper do not count.
    pub async fn settle(&self) -> Result<()> {
        let is_ours =
            |order: &serde_json::Value| order["user_id"].as_str().is_some_and(|user| user.starts_with("bench-"));
        let is_done =
            |page: &serde_json::Value| page["data"].as_array().is_some_and(|orders| !orders.iter().any(is_ours));
        self.client.wait_for("/orders?settled=false&limit=20", is_done).await
    }

    fn product_id(&self, number: usize) -> String {
        if self.workload == Workload::SoldOut { "bench-sold-out".into() } else { format!("bench-{number}") }
    }

    fn basket(&self, random: &mut Rng) -> CheckoutRequest {
        let (lines, skew) = match self.workload {
            Workload::Flash | Workload::SoldOut => (1, 1),
            Workload::Wide => (random.usize(1..=8), 1),
            Workload::Large => (200, 1),
            Workload::Groceries | Workload::Full | Workload::Async => {
                (1 + (0..31).take_while(|_| random.f64() < 0.78).count(), 3)
            }
        };
        let mut products = std::collections::BTreeSet::new();
        while products.len() < lines {
            products.insert((random.f64().powi(skew) * self.products as f64) as usize);
        }
        let is_full = self.workload == Workload::Full;
        let card = if random.u8(..100) < DECLINED_PERCENT { "pm_card_chargeDeclined" } else { "pm_card_visa" };
        let delivery =
            || DeliveryRequest { address: "Jl. Contoh 1".into(), slot_id: Some("bench".into()), ..Default::default() };
        CheckoutRequest {
            user_id: format!("bench-{}", random.u32(..100_000)),
            items: products
                .into_iter()
                .map(|n| Item { product_id: self.product_id(n), quantity: 1, price_cents: None })
                .collect(),
            payment_method: if is_full { "qris" } else { card }.into(),
            coupon_code: is_full.then(|| "BENCH".into()),
            delivery: is_full.then(delivery),
            ..CheckoutRequest::default()
        }
    }
}
