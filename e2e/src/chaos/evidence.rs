//! What the clients, the gateway and kasir each say after a run.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Duration;

use anyhow::{Context, Result};
use sandbox_gateway::{LedgerEntry, RefundOutcome};
use serde::Deserialize;
use serde_json::Value;
use shared_events::{Order, OrderId, Time};

use super::schedule::Round;
use super::script::{Thing, supplies};
use super::shopper::Record;
use super::site::Site;

const POLL_EVERY: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub struct Evidence {
    pub broker: String,
    pub rounds: Vec<Played>,
    pub records: Vec<Record>,
    pub orders: HashMap<OrderId, Order>,
    pub ledger: HashMap<OrderId, LedgerEntry>,
    /// The orders that the gateway could still take money for, and whose payment's id kasir never learnt.
    pub unopened: HashSet<OrderId>,
    pub counts: BTreeMap<(Thing, String), Count>,
    /// The report of `kasir audit --gateway`.
    pub audit: Value,
    pub commit_replies_lost: u64,
}

#[derive(Clone)]
pub struct Played {
    pub round: Round,
    pub began: Time,
    pub ended: Time,
    /// From `ended` until the broker had its leaders.
    pub elected_after: Duration,
    /// From `ended` too.
    pub resumed_after: Duration,
}

impl Played {
    /// From when every server was serving again.
    pub fn resume(&self) -> Duration {
        self.resumed_after.saturating_sub(self.elected_after)
    }
}

/// How much of something there was at first, and how much of it kasir says that orders have taken.
#[derive(Clone, Copy)]
pub struct Count {
    pub supply: i64,
    pub taken: i64,
}

/// Lets pending refunds through. Then waits for every order to settle, and for the refunds that no order waits for.
pub async fn settle(site: &Site) -> Result<()> {
    let url = site.postgres.as_ref().and_then(|postgres| postgres.urls().database("kasir_payment"));
    let payments = sqlx::PgPool::connect(url.context("PostgreSQL is not running")?).await?;
    for entry in site.gateway.ledger().await?.iter().filter(|entry| entry.amount_refund_pending > 0) {
        site.gateway.settle_refunds(&entry.order_id, RefundOutcome::Succeeded).await?;
    }
    loop {
        let unsettled = site.api.get("/orders?settled=false&limit=1").await.body;
        let pursued = sqlx::query_scalar("SELECT EXISTS (SELECT FROM payments WHERE due_at IS NOT NULL)");
        if unsettled["data"].as_array().is_some_and(Vec::is_empty) && !pursued.fetch_one(&payments).await? {
            return Ok(());
        }
        tokio::time::sleep(POLL_EVERY).await;
    }
}

pub async fn gather(site: &Site, orders: u32, rounds: Vec<Played>, records: Vec<Record>) -> Result<Evidence> {
    let audit = site.kasir(&["audit", "--gateway", "--json"]).await;
    let ledger = site.gateway.ledger().await?.into_iter().map(|entry| anyhow::Ok((entry.order_id.parse()?, entry)));
    let ledger: HashMap<OrderId, LedgerEntry> = ledger.collect::<Result<_>>()?;
    let mut unopened = HashSet::new();
    for (id, _) in ledger.iter().filter(|(_, entry)| entry.payable) {
        let payment = site.api.get(&format!("/payments/{id}")).await.body;
        unopened.extend((payment.get("reference") == Some(&Value::Null)).then_some(*id));
    }
    Ok(Evidence {
        broker: site.cluster.version.clone(),
        rounds,
        records,
        orders: all_orders(site).await?,
        ledger,
        unopened,
        counts: counts(site, orders).await?,
        audit: serde_json::from_str(&audit.stdout).with_context(|| format!("kasir audit: {}", audit.stderr))?,
        commit_replies_lost: site.commit_replies_lost(),
    })
}

async fn all_orders(site: &Site) -> Result<HashMap<OrderId, Order>> {
    let (mut orders, mut after) = (HashMap::new(), OrderId::MAX.to_string());
    loop {
        let page = site.api.get(&format!("/orders?limit=1000&after={after}")).await.expect(200);
        orders.extend(Vec::<Order>::deserialize(&page["data"])?.into_iter().map(|order| (order.order_id, order)));
        match page["next"].as_str() {
            Some(next) => after = next.into(),
            None => return Ok(orders),
        }
    }
}

async fn counts(site: &Site, orders: u32) -> Result<BTreeMap<(Thing, String), Count>> {
    let mut counts = BTreeMap::new();
    for (thing, id, supply) in supplies(orders) {
        let read = async |route: &str, field: &str| {
            site.api.get(&format!("/{route}/{id}")).await.expect(200)[field].as_i64().context("not a count")
        };
        let taken = match thing {
            Thing::Product => supply - read("stock", "available").await?,
            Thing::Coupon => read("coupons", "used").await?,
            Thing::Slot => read("slots", "booked").await?,
        };
        counts.insert((thing, id), Count { supply, taken });
    }
    Ok(counts)
}
