//! Delivery slots and fees, holds on places in those slots, and the call for a courier.

mod audit;
mod hubs;
pub mod rules;
mod slots;
mod store;

use anyhow::Result;
use shared_events::DeliveryTerms;
use shared_events::facts::{Fact, Violation};
use sqlx::PgPool;
use sqlx::migrate::Migrator;
use svc_runtime::hold::{Hold, Holds};
use svc_runtime::{Blueprint, Context, Description, Entry};
use utoipa_axum::router::OpenApiRouter;

pub const DESCRIPTION: Description = Description::of::<ShippingSettings>();

type App = svc_runtime::App<Holds<rules::Deliveries>>;

#[derive(clap::Args)]
struct ShippingSettings {}

impl Blueprint for ShippingSettings {
    const NAME: &'static str = "shipping";

    type Service = Holds<rules::Deliveries>;

    fn migrations() -> Migrator {
        sqlx::migrate!("../migrations/shipping")
    }

    async fn build(self, _: &Context) -> Result<Self::Service> {
        Ok(Holds(rules::Deliveries))
    }

    fn routes() -> OpenApiRouter<App> {
        slots::routes().merge(hubs::routes())
    }

    fn fact(entry: Entry<Hold<DeliveryTerms>>) -> Option<Fact> {
        Some(Fact::Delivery(entry.state?.into_fact()))
    }

    async fn audit(pool: &PgPool) -> sqlx::Result<Vec<Violation>> {
        audit::counters(pool).await
    }
}
