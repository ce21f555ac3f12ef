//! Coupons, and holds on their uses. order-svc turns a held coupon's terms into a discount.

mod audit;
mod coupons;
pub mod rules;
mod store;

use anyhow::Result;
use shared_events::facts::{Fact, HoldFact, Violation};
use sqlx::PgPool;
use sqlx::migrate::Migrator;
use svc_runtime::hold::{Hold, Holds};
use svc_runtime::{Blueprint, Context, Description, Entry};
use utoipa_axum::router::OpenApiRouter;

pub const DESCRIPTION: Description = Description::of::<CouponSettings>();

type App = svc_runtime::App<Holds<rules::Coupons>>;

#[derive(clap::Args)]
struct CouponSettings {}

impl Blueprint for CouponSettings {
    const NAME: &'static str = "coupon";

    type Service = Holds<rules::Coupons>;

    fn migrations() -> Migrator {
        sqlx::migrate!("../migrations/coupon")
    }

    async fn build(self, _: &Context) -> Result<Self::Service> {
        Ok(Holds(rules::Coupons))
    }

    fn routes() -> OpenApiRouter<App> {
        coupons::routes()
    }

    fn fact(entry: Entry<Hold<rules::HeldUse>>) -> Option<Fact> {
        let HoldFact { stage, terms } = entry.state?.into_fact();
        Some(Fact::Coupon(HoldFact { stage, terms: terms.map(|held| held.terms) }))
    }

    async fn audit(pool: &PgPool) -> sqlx::Result<Vec<Violation>> {
        audit::counters(pool).await
    }
}
