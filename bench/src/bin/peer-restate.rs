//! The checkout as a Restate service handler, deduplicated by the ingress on the idempotency key.

use clap::Parser;
use kasir_bench::net::listen;
use kasir_bench::steps::{Checkout, Options, Order, Receipt, Steps};
use restate_sdk::prelude::*;

struct Shop(Steps);

#[service]
impl Shop {
    #[handler]
    async fn checkout(&self, mut ctx: Context<'_>, body: Json<Checkout>) -> HandlerResult<Json<Receipt>> {
        let (steps, order) = (&self.0, &Order::new(ctx.rand_uuid(), body.0));
        ctx.run(|| async move { Ok(steps.create(order).await?) }).await?;
        let reserved = ctx.run(|| async move { Ok(Json(steps.reserve(order).await?)) }).await?.0;
        let total = reserved.unwrap_or(0);
        let paid = reserved.is_some() && ctx.run(|| async move { Ok(steps.charge(order, total).await?) }).await?;
        Ok(ctx.run(|| async move { Ok(Json(steps.finish(order, total, paid).await?)) }).await?)
    }
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let options = Options::parse();
    let endpoint = Endpoint::builder().bind(Shop(Steps::new(&options).await?)).build();
    HttpServer::new(endpoint).serve(listen(options.port)?).await;
    Ok(())
}
