//! Takes checkouts and decides each order's fate. It repeats its own facts, and tells nobody what to do.

mod desk;
pub mod listing;
mod meter;
pub mod progress;
pub mod report;
mod routes;
pub mod rules;
pub mod saga_log;
mod store;

use std::time::Duration;

use anyhow::Result;
use shared_events::facts::{Fact, OrderFact, Violation};
use sqlx::PgPool;
use sqlx::migrate::Migrator;
use svc_runtime::broker::window;
use svc_runtime::settings::duration;
use svc_runtime::telemetry::Reading;
use svc_runtime::{Blueprint, Context, Description, Entry};
use tokio::sync::watch;
use utoipa_axum::router::OpenApiRouter;

use crate::desk::Desk;
use crate::meter::Meter;
use crate::rules::{Policy, Saga};
use crate::store::{OrderService, OrderTable};

pub const DESCRIPTION: Description = Description::of::<OrderSettings>();

type App = svc_runtime::App<OrderService>;

#[derive(clap::Args)]
struct OrderSettings {
    /// An unpaid order's life
    #[arg(long, env = "KASIR_ORDER_TIMEOUT", default_value = "30m", value_parser = duration, value_name = "DURATION")]
    order_timeout: Duration,
    /// How many new orders one replica lets wait for a decision before it answers 503
    #[arg(long, env = "KASIR_MAX_IN_FLIGHT", default_value_t = 5000, value_name = "ORDERS")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    max_in_flight: u32,
}

impl Blueprint for OrderSettings {
    const NAME: &'static str = "order";

    type Service = OrderService;

    fn migrations() -> Migrator {
        sqlx::migrate!("../migrations/order")
    }

    async fn build(self, context: &Context) -> Result<OrderService> {
        let (reporter, backlog) = watch::channel(window::Backlog::default());
        context.spawn(window::keep(context.broker.clone(), OrderTable(context.pool.clone()), reporter));
        let shop = &context.shop;
        Ok(OrderService {
            policy: Policy { currency: shop.currency, timeout: self.order_timeout, alert_after: shop.alert_after },
            desk: Desk::open(context, self.max_in_flight as usize).await?,
            broker: context.broker.clone(),
            backlog,
            meter: Meter::new(),
        })
    }

    fn routes() -> OpenApiRouter<App> {
        routes::all()
    }

    async fn gauges(app: &App) -> sqlx::Result<Vec<Reading>> {
        meter::gauges(app).await
    }

    fn fact(entry: Entry<Saga>) -> Option<Fact> {
        let saga = entry.state?;
        let (settled, watched, quiet_since) = (saga.is_settled(), entry.due_at.is_some(), saga.quiet_since);
        Some(Fact::Order(Box::new(OrderFact { order: saga.order, settled, watched, quiet_since })))
    }

    async fn audit(pool: &PgPool) -> sqlx::Result<Vec<Violation>> {
        store::audit_keys(pool).await
    }
}
