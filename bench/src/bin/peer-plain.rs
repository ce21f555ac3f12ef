//! The baseline with no engine: the handler runs the steps itself. A crash strands the orders in flight.

use std::sync::Arc;

use anyhow::Result;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::{Json, Router, routing::post};
use clap::Parser;
use kasir_bench::net::listen;
use kasir_bench::steps::{Checkout, Options, Order, Receipt, Steps};

async fn saga(steps: &Steps, order: &Order) -> Result<Receipt> {
    steps.create(order).await?;
    let Some(total) = steps.reserve(order).await? else {
        return steps.finish(order, 0, false).await;
    };
    let paid = steps.charge(order, total).await;
    let receipt = steps.finish(order, total, matches!(paid, Ok(true))).await;
    paid.and(receipt)
}

async fn checkout(
    State(steps): State<Arc<Steps>>,
    headers: HeaderMap,
    Json(body): Json<Checkout>,
) -> Result<Json<Receipt>, (StatusCode, String)> {
    let id = headers
        .get("idempotency-key")
        .and_then(|key| key.to_str().ok()?.parse().ok())
        .ok_or_else(|| (StatusCode::BAD_REQUEST, "Idempotency-Key must be a UUID".to_owned()))?;
    let receipt = saga(&steps, &Order::new(id, body)).await;
    receipt.map(Json).map_err(|e| (StatusCode::INTERNAL_SERVER_ERROR, format!("{e:#}")))
}

#[tokio::main]
async fn main() -> Result<()> {
    let options = Options::parse();
    let app = Router::new().route("/checkout", post(checkout)).with_state(Arc::new(Steps::new(&options).await?));
    Ok(axum::serve(listen(options.port)?, app.into_make_service()).await?)
}
