//! Products, stock per hub, and holds on that stock.

mod audit;
pub mod catalogue;
mod limits;
mod products;
pub mod report;
pub mod rules;
mod stock;
mod store;

use anyhow::Result;
use shared_events::HeldStock;
use shared_events::facts::{Fact, Violation};
use sqlx::PgPool;
use sqlx::migrate::Migrator;
use svc_runtime::hold::{Hold, Holds};
use svc_runtime::{Blueprint, Context, Description, Entry};
use utoipa_axum::router::OpenApiRouter;

pub const DESCRIPTION: Description = Description::of::<InventorySettings>();

type App = svc_runtime::App<Holds<rules::Stock>>;

#[derive(clap::Args)]
struct InventorySettings {}

impl Blueprint for InventorySettings {
    const NAME: &'static str = "inventory";

    type Service = Holds<rules::Stock>;

    fn migrations() -> Migrator {
        sqlx::migrate!("../migrations/inventory")
    }

    async fn build(self, _: &Context) -> Result<Self::Service> {
        Ok(Holds(rules::Stock))
    }

    fn routes() -> OpenApiRouter<App> {
        products::routes().merge(stock::routes())
    }

    fn fact(entry: Entry<Hold<HeldStock>>) -> Option<Fact> {
        Some(Fact::Stock(entry.state?.into_fact()))
    }

    async fn audit(pool: &PgPool) -> sqlx::Result<Vec<Violation>> {
        audit::counters(pool).await
    }
}
