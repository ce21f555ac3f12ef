//! The demo's story. Each scene checks that the order ended as it says.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use order_svc::progress;
use order_svc::rules::{CheckoutRequest, DeliveryRequest, Item};
use serde_json::{Value, json};
use shared_events::{CancelReason, Currency, Order, OrderId, Status};

use crate::client::Client;
use crate::instance::Instance;
use crate::output::line;
use crate::timeline;

const RUSH_SHOPPERS: usize = 200;
const RUSH_UNITS: usize = 10;

/// Each with its price in rupiah, and how many units are put on sale.
const SHELVES: [(&str, &str, i64, i64); 5] = [
    ("milk-1l", "Fresh milk 1 L", 18_500, 1000),
    ("eggs-10", "Eggs, tray of 10", 27_000, 1000),
    ("rice-5kg", "Rice 5 kg", 74_000, 1000),
    ("durian", "Durian", 120_000, 0),
    ("mango-box", "Box of mangoes", 55_000, RUSH_UNITS as i64),
];

pub struct Stage {
    pub client: Client,
    pub instance: Instance,
    pub currency: Currency,
}

impl Stage {
    /// Returns the first order's id.
    pub async fn play(&self) -> Result<OrderId> {
        self.client.wait_for("/readyz", |_| true).await?;
        self.stock_the_shop().await?;
        let groceries = |method| basket("ani", &[("milk-1l", 2), ("eggs-10", 1)], method);

        let first = self.client.checkout(&groceries("pm_card_visa")).await?;
        self.show("A paid order", &first, None).await?;

        let declined = self.client.checkout(&groceries("pm_card_visa_chargeDeclined")).await?;
        self.show("A declined card: the stock goes back", &declined, Some(CancelReason::PaymentFailed)).await?;

        let empty = self.client.checkout(&basket("budi", &[("rice-5kg", 1), ("durian", 1)], "pm_card_visa")).await?;
        self.show("An empty shelf: nothing is held or charged", &empty, Some(CancelReason::OutOfStock)).await?;

        let abandoned = CheckoutRequest { expires_in: Some(2), ..groceries("pm_card_threeDSecure2Required") };
        let abandoned = self.client.checkout(&abandoned).await?;
        self.show("A timeout: the shopper never finishes 3-D Secure", &abandoned, Some(CancelReason::Timeout)).await?;

        let lost = self.client.checkout(&groceries("pm_sandbox_lostReply")).await?;
        self.show("The gateway charges and its reply is lost: kasir asks, and charges once", &lost, None).await?;

        let whole = self.whole_order().await?;
        self.show("A coupon, a delivery slot, and one tray of eggs missing at picking", &whole, None).await?;

        self.rush().await?;
        Ok(first.order_id)
    }

    pub async fn stock_the_shop(&self) -> Result<()> {
        let client = &self.client;
        for (id, name, rupiah, units) in SHELVES {
            client.put(&format!("/products/{id}"), json!({"name": name, "price_cents": self.price(rupiah)})).await?;
            // An earlier demo's orders may still hold some.
            let stock = client.get(&format!("/stock/{id}")).await?;
            let held: i64 = ["reserved", "committed"].iter().filter_map(|field| stock[field].as_i64()).sum();
            client.put(&format!("/stock/{id}"), json!({"on_hand": held + units, "reason": "demo"})).await?;
        }
        client.put("/coupons/HEMAT10", json!({"percent_off": 10})).await?;
        client.put("/hubs/main", json!({"delivery_fee_cents": self.price(10_000)})).await?;
        let at = |hours: u64| svc_runtime::now() + Duration::from_secs(hours * 3600);
        let slot = json!({
            "hub_id": "main", "cutoff_at": at(23), "starts_at": at(24), "ends_at": at(26),
            "capacity": 1000, "fee_cents": self.price(5_000),
        });
        client.put("/slots/tomorrow", slot).await.map(drop)
    }

    /// In another currency, a price of about the same order.
    fn price(&self, rupiah: i64) -> i64 {
        if self.currency == Currency::IDR { rupiah * 100 } else { rupiah / 100 * self.currency.chargeable_step().0 }
    }

    async fn whole_order(&self) -> Result<Order> {
        let method = if self.currency == Currency::IDR { "gopay" } else { "pm_card_threeDSecure2Required" };
        let delivery = DeliveryRequest {
            address: "Jl. Contoh 1, Jakarta".into(),
            slot_id: Some("tomorrow".into()),
            ..Default::default()
        };
        let request = CheckoutRequest {
            coupon_code: Some("hemat10".into()),
            delivery: Some(delivery),
            ..basket("citra", &[("rice-5kg", 1), ("eggs-10", 2)], method)
        };
        let order = self.client.checkout(&request).await?;
        let id = order.order_id;
        self.client.post(&format!("/sandbox/payments/{id}/pay"), json!({})).await?;
        self.settled(id).await?;
        let picked =
            json!({"items": [{"product_id": "rice-5kg", "quantity": 1}, {"product_id": "eggs-10", "quantity": 1}]});
        self.client.post(&format!("/orders/{id}/fulfil"), picked).await?;
        Ok(order)
    }

    async fn rush(&self) -> Result<()> {
        line(format!("\n== A rush: {RUSH_SHOPPERS} shoppers want the last {RUSH_UNITS} boxes of mangoes"));
        let baskets: Vec<_> =
            (0..RUSH_SHOPPERS).map(|n| basket(&format!("shopper-{n}"), &[("mango-box", 1)], "pm_card_visa")).collect();
        let started = Instant::now();
        let orders = try_join_all(baskets.iter().map(|basket| self.client.checkout(basket))).await?;
        let took = started.elapsed().as_secs_f64();
        for order in &orders {
            self.settled(order.order_id).await?;
        }
        let paid = orders.iter().filter(|order| order.status == Status::Paid).count();
        let refused = orders.iter().filter(|order| order.cancel_reason == Some(CancelReason::OutOfStock)).count();
        let left = &self.client.get("/stock/mango-box").await?["available"];
        line(format!("{paid} paid and {refused} were told that it is sold out, in {took:.2} s. Boxes left: {left}."));
        ensure!(
            (paid, refused) == (RUSH_UNITS, RUSH_SHOPPERS - RUSH_UNITS),
            "the rush did not sell exactly what there was"
        );
        Ok(())
    }

    /// `cancelled` is the reason for which the order should have been, if any.
    async fn show(&self, title: &str, order: &Order, cancelled: Option<CancelReason>) -> Result<()> {
        let id = order.order_id;
        self.settled(id).await?;
        let (order, progress) =
            progress::read(self.instance.pool(&order_svc::DESCRIPTION), id).await?.context("no such order")?;
        line(format!("\n== {title}\n{}", timeline::render(&order, &progress)));
        let told = self.client.get(&format!("/notifications?order_id={id}")).await?;
        if let Some(text) = told["data"].as_array().and_then(|all| all.last()).and_then(|last| last["text"].as_str()) {
            line(format!("The shopper is told: {text}"));
        }
        ensure!(order.cancel_reason == cancelled, "the order did not end as it should");
        Ok(())
    }

    async fn settled(&self, id: OrderId) -> Result<()> {
        self.client.wait_for(&format!("/orders/{id}/saga"), |saga: &Value| saga["settled"] == true).await
    }
}

fn basket(user: &str, lines: &[(&str, u32)], payment_method: &str) -> CheckoutRequest {
    CheckoutRequest {
        user_id: user.into(),
        items: lines
            .iter()
            .map(|&(id, quantity)| Item { product_id: id.into(), quantity, price_cents: None })
            .collect(),
        payment_method: payment_method.into(),
        locale: Some(shared_events::Locale::En),
        ..CheckoutRequest::default()
    }
}
