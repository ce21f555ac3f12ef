//! Charges, voids and refunds through a payment gateway.

mod gateway;
pub mod ledger;
mod meter;
pub mod reconcile;
mod routes;
pub mod rules;
pub mod sandbox;
mod settings;
mod store;

use anyhow::Result;
use shared_events::facts::{Fact, PaymentFact};
use sqlx::migrate::Migrator;
use svc_runtime::settings::Settings;
use svc_runtime::telemetry::Reading;
use svc_runtime::{Blueprint, Context, Description, Entry};
use utoipa_axum::router::OpenApiRouter;

use crate::meter::Meter;
use crate::rules::{Payment, Policy};
pub use crate::settings::PaymentSettings;
use crate::store::PaymentService;

pub const DESCRIPTION: Description = Description::of::<PaymentSettings>();

type App = svc_runtime::App<PaymentService>;

impl Blueprint for PaymentSettings {
    const NAME: &'static str = "payment";

    type Service = PaymentService;

    fn migrations() -> Migrator {
        sqlx::migrate!("../migrations/payment")
    }

    fn validate(&self, settings: &Settings) -> Result<()> {
        self.check(settings)
    }

    async fn build(self, context: &Context) -> Result<PaymentService> {
        let shop = &context.shop;
        self.pin_modes(&context.pool).await?;
        let sandbox = match self.shared_sandbox() {
            None if shop.sandbox => Some(sandbox::embed(context).await?),
            shared => shared,
        };
        let gateways = self.gateways(sandbox.as_ref())?;
        let policy =
            Policy { gateways: gateways.names(), call_timeout: self.gateway_timeout, alert_after: shop.alert_after };
        let meter = Meter::new(&policy.gateways);
        Ok(PaymentService { policy, gateways, meter, sandbox, workers: self.gateway_calls as usize })
    }

    fn routes() -> OpenApiRouter<App> {
        routes::all()
    }

    async fn gauges(app: &App) -> sqlx::Result<Vec<Reading>> {
        meter::gauges(&app.context.pool).await
    }

    fn fact(entry: Entry<Payment>) -> Option<Fact> {
        Some(Fact::Payment(PaymentFact { pursued: entry.due_at.is_some(), ..entry.state?.fact() }))
    }
}
