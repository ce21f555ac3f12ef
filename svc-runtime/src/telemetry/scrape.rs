//! `GET /metrics`. It answers through any outage, since that is when it is wanted.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::http::header;
use axum::response::IntoResponse;
use axum::routing::get;
use futures::future::{BoxFuture, join_all};
use prometheus::TextEncoder;

use super::gauges::{self, Gauge, Reading};
use crate::http::{Admin, HasKeys, Keys, Problem, dependencies};
use crate::settings::Shop;
use crate::{App, Blueprint, Rules, Service};

/// Well within the ten seconds that Prometheus waits.
const READ_TIMEOUT: Duration = Duration::from_secs(4);

const BUILD: Gauge = Gauge::new("kasir_build_info", "Always 1; the labels tell what is running");
const READY: Gauge = Gauge::new("kasir_ready", "Whether a service can reach a dependency, as /readyz tells");
const GAUGES_READ: Gauge = Gauge::new("kasir_gauges_read", "Whether a service's other gauges could be read");

/// Reads one running service's gauges.
pub type Probe = Box<dyn Fn() -> BoxFuture<'static, Vec<Reading>> + Send + Sync>;

pub struct Scraper {
    shop: Arc<Shop>,
    probes: Vec<Probe>,
}

impl HasKeys for Arc<Scraper> {
    fn keys(&self) -> &Keys {
        &self.shop.keys
    }
}

pub fn routes(shop: Arc<Shop>, probes: Vec<Probe>) -> Router {
    Router::new().route("/metrics", get(metrics)).with_state(Arc::new(Scraper { shop, probes }))
}

pub fn probe<B: Blueprint>(app: App<B::Service>) -> Probe {
    Box::new(move || Box::pin(read::<B>(app.clone())))
}

async fn read<B: Blueprint>(app: App<B::Service>) -> Vec<Reading> {
    let service = <B::Service as Service>::Rules::SOURCE;
    let stored = async {
        let mut readings = gauges::common::<B::Service>(&app.context.pool).await?;
        readings.extend(B::gauges(&app).await?);
        Ok(readings)
    };
    let (stored, dependencies) = tokio::join!(tokio::time::timeout(READ_TIMEOUT, stored), dependencies(&app.context));
    let stored = stored.unwrap_or_else(|elapsed| Err(sqlx::Error::Io(elapsed.into())));
    let stored = stored.inspect_err(|error| tracing::warn!(service, %error, "cannot read the gauges"));

    let mut readings = vec![GAUGES_READ.is(stored.is_ok().into())];
    readings.extend(dependencies.map(|(name, is_there)| READY.is(is_there.into()).with("dependency", name)));
    readings.into_iter().chain(stored.unwrap_or_default()).map(|reading| reading.with("service", service)).collect()
}

/// Read this process's Prometheus metrics
#[utoipa::path(get, path = "/metrics", security(("admin" = [])),
    responses((status = 200, description = "Prometheus's text format", content_type = "text/plain", body = String)))]
pub async fn metrics(_: Admin, State(scraper): State<Arc<Scraper>>) -> Result<impl IntoResponse, Problem> {
    let Scraper { shop, probes } = &*scraper;
    let build = BUILD.is(1.0).with("version", env!("CARGO_PKG_VERSION"));
    let mut readings = vec![build.with("mode", shop.mode()).with("currency", shop.currency.code())];
    readings.extend(join_all(probes.iter().map(|probe| probe())).await.into_iter().flatten());

    let families = [prometheus::gather(), gauges::registry(&readings).map_err(Problem::internal)?.gather()].concat();
    let text = TextEncoder::new().encode_to_string(&families).map_err(Problem::internal)?;
    Ok(([(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)], text))
}
