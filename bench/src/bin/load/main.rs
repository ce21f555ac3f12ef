//! Seeds a fresh shop, warms it up, measures checkouts and audits the books.
//!
//! Prints `start` and `stop` around the measured window, then one line of JSON.

mod store;
mod workload;

use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::{Parser, value_parser};
use hyper::Request;
use kasir_bench::db;
use kasir_bench::net::{Http, loopback_url};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::json;
use tokio::task::JoinSet;
use uuid::Uuid;

use store::{Api, Store};
use workload::{Basket, Kind, ON_HAND, Workload, price_cents};

const TIMEOUT: Duration = Duration::from_mins(1);
const DECLINED_PERCENT: u8 = 5;

#[derive(Parser)]
struct Options {
    /// The checkout URL.
    #[arg(value_parser = loopback_url)]
    url: String,
    #[arg(long, default_value = "unused")]
    key: String,
    #[arg(long, value_parser = loopback_url)]
    gateway: String,
    /// Reach the stock through the peers' PostgreSQL cluster on this port of 127.0.0.1.
    #[arg(long, required_unless_present = "admin_url", conflicts_with = "admin_url")]
    pg_port: Option<u16>,
    /// Reach the stock through kasir's admin API.
    #[arg(long, value_parser = loopback_url)]
    admin_url: Option<String>,
    #[arg(long, default_value = "unused")]
    admin_key: String,
    #[arg(long, default_value = "groceries")]
    workload: Kind,
    /// Baskets for `groceries`, one a line, with commas between products. Without it they are generated.
    #[arg(long)]
    groceries: Option<PathBuf>,
    #[arg(long, default_value_t = 10, value_parser = value_parser!(u64).range(1..=600))]
    seconds: u64,
    /// Seconds of closed-loop load before the measured window.
    #[arg(long, default_value_t = 4, value_parser = value_parser!(u64).range(..=60))]
    warmup: u64,
    /// Closed loop: this many shoppers, each ordering again when answered.
    #[arg(long, default_value_t = 8, value_parser = value_parser!(u64).range(1..=8192))]
    connections: u64,
    /// Open loop: this many orders a second, timed from when each was due.
    #[arg(long, conflicts_with = "connections", value_parser = value_parser!(u64).range(1..=50_000))]
    rate: Option<u64>,
}

#[derive(Deserialize)]
struct Answer {
    #[serde(rename = "order_id")]
    _order_id: IgnoredAny,
    status: Status,
    total_cents: Option<i64>,
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "UPPERCASE")]
enum Status {
    Paid,
    Cancelled,
}

/// What the shoppers were told. All but `latencies` include the warm-up.
#[derive(Default)]
struct Tally {
    latencies: Vec<Duration>,
    errors: u64,
    first_error: Option<String>,
    wrong_answers: u64,
    paid: u64,
    paid_cents: i64,
    sold: Vec<i64>,
}

struct Driver {
    http: Http,
    url: String,
    authorization: String,
    workload: Workload,
    rng: Mutex<fastrand::Rng>,
    tally: Mutex<Tally>,
}

impl Driver {
    async fn post(&self, user: u32, basket: &Basket, declined: bool) -> Result<Answer> {
        let items: Vec<_> = basket.iter().map(|(p, n)| format!(r#"{{"product_id":"p{p}","quantity":{n}}}"#)).collect();
        let card = if declined { "pm_card_chargeDeclined" } else { "pm_card_visa" };
        let body = format!(r#"{{"user_id":"u{user}","items":[{}],"payment_method":"{card}"}}"#, items.join(","));
        let request = Request::post(&self.url)
            .header("authorization", &self.authorization)
            .header("idempotency-key", Uuid::new_v4().to_string())
            .header("prefer", "wait=30")
            .header("content-type", "application/json");
        let (status, body) = tokio::time::timeout(TIMEOUT, self.http.send(request, body)).await??;
        let describe = || format!("HTTP {status}: {}", String::from_utf8_lossy(&body));
        ensure!(matches!(status, 200 | 409), describe());
        serde_json::from_slice(&body).with_context(describe)
    }

    async fn order(&self, due: Instant) {
        let (user, basket, declined) = {
            let (mut rng, baskets) = (self.rng.lock().unwrap(), &self.workload.baskets);
            (rng.u32(..100_000), &baskets[rng.usize(..baskets.len())], rng.u8(..100) < DECLINED_PERCENT)
        };
        let answer = self.post(user, basket, declined).await;
        let mut tally = self.tally.lock().unwrap();
        match answer {
            Err(error) => {
                tally.errors += 1;
                tally.first_error.get_or_insert_with(|| format!("{error:#}"));
            }
            Ok(answer) => {
                tally.latencies.push(due.elapsed());
                let paid = answer.status == Status::Paid;
                let price = basket.iter().map(|&(p, n)| price_cents(p) * n).sum();
                tally.wrong_answers += u64::from(paid == declined || (paid && answer.total_cents != Some(price)));
                if paid {
                    tally.paid += 1;
                    tally.paid_cents += answer.total_cents.unwrap_or(0);
                    basket.iter().for_each(|&(p, n)| tally.sold[p] += n);
                }
            }
        }
    }

    async fn closed_loop(self: &Arc<Self>, connections: u64, seconds: u64) {
        let end = Instant::now() + Duration::from_secs(seconds);
        let shopper = |driver: Arc<Self>| async move {
            while Instant::now() < end {
                driver.order(Instant::now()).await;
            }
        };
        JoinSet::from_iter((0..connections).map(|_| shopper(self.clone()))).join_all().await;
    }

    async fn open_loop(self: &Arc<Self>, rate: u64, seconds: u64) -> Result<()> {
        let driver = self.clone();
        // Paced from a thread, because the async timer would add up to 1 ms to every latency.
        let pacer = tokio::task::spawn_blocking(move || {
            let (start, mut orders) = (Instant::now(), JoinSet::new());
            for n in 1..=rate * seconds {
                let (driver, due) = (driver.clone(), start + Duration::from_secs_f64(n as f64 / rate as f64));
                std::thread::sleep(due.saturating_duration_since(Instant::now()));
                orders.spawn(async move { driver.order(due).await });
            }
            orders
        });
        pacer.await?.join_all().await;
        Ok(())
    }
}

/// The names of the checks that fail.
async fn audit(tally: &Tally, store: &Store, gateway: &Api) -> Result<Vec<&'static str>> {
    let ledger = gateway.call("GET", "/ledger", None).await?;
    let stock = store.stock(tally.sold.len()).await?;
    let consumed_what_sold = stock.iter().all(|s| tally.sold.get(s.product) == Some(&(ON_HAND - s.on_hand)));
    let checks = [
        (tally.errors == 0, "request errors"),
        (tally.wrong_answers == 0, "wrong status or total"),
        (ledger["charges"] == tally.paid && ledger["charged_cents"] == tally.paid_cents, "ledger != paid orders"),
        (ledger["refunds"] == 0, "unexpected refunds"),
        (ledger["orders_charged_twice"] == 0, "charged twice"),
        (stock.len() == tally.sold.len() && consumed_what_sold, "stock consumed != paid quantities"),
        (stock.iter().all(|s| s.reserved == 0), "stock left reserved"),
    ];
    Ok(checks.into_iter().filter(|check| !check.0).map(|check| check.1).collect())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let options = Options::parse();
    let workload = Workload::new(options.workload, options.groceries.as_deref())?;
    let api = |url, key| Api { http: Http::default(), url, key };
    let store = match options.admin_url {
        Some(url) => Store::Admin(api(url, options.admin_key)),
        None => Store::Postgres(db::connect(options.pg_port.context("no --pg-port")?, "inventory").await?),
    };
    store.seed(workload.products).await?;
    let driver = Arc::new(Driver {
        http: Http::default(),
        url: options.url,
        authorization: format!("Bearer {}", options.key),
        rng: Mutex::new(fastrand::Rng::with_seed(2)),
        tally: Mutex::new(Tally { sold: vec![0; workload.products], ..Tally::default() }),
        workload,
    });

    driver.closed_loop(options.connections, options.warmup).await;
    store.drain().await?;
    driver.tally.lock().unwrap().latencies.clear();
    tokio::time::sleep(Duration::from_millis(500)).await;

    println!("start");
    let start = Instant::now();
    match options.rate {
        Some(rate) => driver.open_loop(rate, options.seconds).await?,
        None => driver.closed_loop(options.connections, options.seconds).await,
    }
    let answered = start.elapsed();
    store.drain().await?;
    let elapsed = start.elapsed();
    println!("stop");

    let mut tally = std::mem::take(&mut *driver.tally.lock().unwrap());
    tally.latencies.sort();
    let orders = tally.latencies.len();
    let ms = |percent: usize| {
        let rank = (orders * percent).div_ceil(100).saturating_sub(1);
        tally.latencies.get(rank).map_or(0.0, |latency| latency.as_secs_f64() * 1e3)
    };
    let report = json!({
        "orders": orders,
        "orders_per_s": orders as f64 / elapsed.as_secs_f64(),
        "elapsed_s": elapsed.as_secs_f64(),
        "drain_s": (elapsed - answered).as_secs_f64(),
        "p50_ms": ms(50), "p99_ms": ms(99), "max_ms": ms(100),
        "errors": tally.errors,
        "first_error": tally.first_error,
        "failed_checks": audit(&tally, &store, &api(options.gateway, "unused".into())).await?,
    });
    println!("{report}");
    Ok(())
}
