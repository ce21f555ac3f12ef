//! Seeding and reading the stock of the system under test.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use hyper::Request;
use kasir_bench::net::Http;
use serde_json::{Value, json};
use tokio::task::JoinSet;
use tokio_postgres::Client;

use crate::workload::{ON_HAND, price_cents};

const DRAIN_LIMIT: Duration = Duration::from_mins(2);
const ADMIN_CONNECTIONS: usize = 16;

pub enum Store {
    /// The peers' inventory database.
    Postgres(Client),
    /// kasir's admin API.
    Admin(Api),
}

pub struct Stock {
    pub product: usize,
    pub on_hand: i64,
    pub reserved: i64,
}

#[derive(Clone)]
pub struct Api {
    pub http: Http,
    pub url: String,
    pub key: String,
}

impl Api {
    pub async fn call(&self, method: &str, path: &str, body: Option<Value>) -> Result<Value> {
        let request = Request::builder()
            .method(method)
            .uri(format!("{}{path}", self.url))
            .header("authorization", format!("Bearer {}", self.key))
            .header("content-type", "application/json");
        let send = self.http.send(request, body.map(|body| body.to_string()).unwrap_or_default());
        let (status, body) = tokio::time::timeout(crate::TIMEOUT, send).await.with_context(|| path.to_owned())??;
        ensure!(status / 100 == 2, "{method} {path}: {status} {}", String::from_utf8_lossy(&body));
        Ok(serde_json::from_slice(&body).unwrap_or_default())
    }

    async fn for_each_product<T, F>(&self, products: usize, job: fn(Api, usize) -> F) -> Result<Vec<T>>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let (mut running, mut results) = (JoinSet::new(), Vec::new());
        for product in 0..products {
            if running.len() == ADMIN_CONNECTIONS {
                results.push(running.join_next().await.expect("the set is not empty")?);
            }
            running.spawn(job(self.clone(), product));
        }
        results.into_iter().chain(running.join_all().await).collect()
    }
}

impl Store {
    pub async fn seed(&self, products: usize) -> Result<()> {
        match self {
            Self::Postgres(client) => {
                let prices: Vec<i64> = (0..products).map(price_cents).collect();
                let sql = "INSERT INTO stock SELECT 'p' || n - 1, price, $2
                           FROM unnest($1::bigint[]) WITH ORDINALITY AS prices (price, n)";
                client.execute(sql, &[&prices, &ON_HAND]).await?;
                client.batch_execute("ANALYZE stock").await?;
            }
            Self::Admin(api) => {
                let seed = |api: Api, n| async move {
                    let product = json!({"name": format!("Product {n}"), "price_cents": price_cents(n)});
                    api.call("PUT", &format!("/products/p{n}"), Some(product)).await?;
                    api.call("PUT", &format!("/stock/p{n}"), Some(json!({"on_hand": ON_HAND}))).await
                };
                api.for_each_product(products, seed).await?;
            }
        }
        Ok(())
    }

    /// Waits for the work that continues after the answers. The peers leave none.
    pub async fn drain(&self) -> Result<()> {
        let Self::Admin(api) = self else { return Ok(()) };
        let start = Instant::now();
        loop {
            let page = api.call("GET", "/orders?settled=false&limit=1", None).await?;
            if page["data"].as_array().context("GET /orders: no data array")?.is_empty() {
                return Ok(());
            }
            ensure!(start.elapsed() < DRAIN_LIMIT, "orders still unsettled after {DRAIN_LIMIT:?}");
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }

    pub async fn stock(&self, products: usize) -> Result<Vec<Stock>> {
        match self {
            Self::Postgres(client) => {
                let rows = client.query("SELECT substr(product_id, 2)::int, on_hand, reserved FROM stock", &[]).await?;
                let stock = rows.iter().map(|row| Stock {
                    product: row.get::<_, i32>(0) as usize,
                    on_hand: row.get(1),
                    reserved: row.get(2),
                });
                Ok(stock.collect())
            }
            Self::Admin(api) => {
                let read = |api: Api, product| async move {
                    let stock = api.call("GET", &format!("/stock/p{product}"), None).await?;
                    let field = |name: &str| stock[name].as_i64().with_context(|| format!("no {name} in {stock}"));
                    // kasir keeps sold units on hand, as committed, until they are picked.
                    let unsold = field("on_hand")? - field("committed")?;
                    Ok(Stock { product, on_hand: unsold, reserved: field("reserved")? })
                };
                api.for_each_product(products, read).await
            }
        }
    }
}
