//! Runs any number of services in one process, behind one HTTP port.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result};
use axum::Router;
use clap::{ArgMatches, FromArgMatches};
use futures::future::try_join_all;
use tokio::net::TcpListener;

use crate::broker::{Broker, ForeignStream};
use crate::context::Life;
use crate::description::Starter;
use crate::settings::{Settings, Shop};
use crate::telemetry::scrape;
use crate::{Context, Description, db, http};

/// How long a starting service waits for a broker that is not up yet.
const STARTUP_PATIENCE: Duration = Duration::from_secs(75);
/// At a stop: how long checkouts that are waiting get to finish, and then how long the services get.
const CALLERS_GRACE: Duration = Duration::from_secs(2);
const SERVICES_GRACE: Duration = Duration::from_secs(8);

/// Services whose settings are valid and whose port is bound. Nothing has been stored yet.
pub struct Plan {
    pub settings: Settings,
    matches: ArgMatches,
    shop: Arc<Shop>,
    listener: TcpListener,
    starters: Vec<(Description, Starter)>,
    /// Services that share a process share its secrets too, so a private broker is spared their permission checks.
    is_shared: bool,
}

/// Services that are running, and ready to be served.
pub struct Host {
    pub shop: Arc<Shop>,
    pub contexts: Vec<Context>,
    /// Every service's routes. More may be merged in before [`Host::serve`].
    pub router: Router,
    listener: TcpListener,
    life: Life,
}

impl Plan {
    pub async fn new(services: &[Description], matches: &ArgMatches) -> Result<Self> {
        let settings = Settings::from_arg_matches(matches)?;
        let configure = |service: &Description| Ok((*service, (service.configure)(&settings, matches)?));
        let starters = services.iter().map(configure).collect::<Result<_>>()?;
        let currency = settings.currency()?;
        let listener = http::listen(&settings.listen).await.with_context(|| {
            format!("cannot listen on {}; KASIR_LISTEN or --listen sets another address", settings.listen)
        })?;
        let shop = Arc::new(Shop {
            currency,
            sandbox: settings.sandbox,
            keys: settings.keys()?,
            data_dir: settings.data_dir.clone(),
            address: listener.local_addr()?,
            alert_after: settings.alert_after,
            journal_retention: settings.journal_retention,
            stream_window: settings.stream_window,
            collector: settings.collector()?,
        });
        Ok(Self { settings, matches: matches.clone(), shop, listener, starters, is_shared: services.len() > 1 })
    }

    pub async fn start(mut self) -> Result<Host> {
        let life = Life::default();
        let (services, starters): (Vec<_>, Vec<_>) = std::mem::take(&mut self.starters).into_iter().unzip();
        let contexts = try_join_all(services.iter().map(|service| self.connect(service, &life))).await?;
        let started = try_join_all(starters.into_iter().zip(&contexts).map(|(start, context)| start(context.clone())));
        let (routers, probes): (Vec<_>, _) = started.await?.into_iter().unzip();
        let common = http::health_routes(contexts.clone())
            .merge(http::openapi_routes(&services)?)
            .merge(scrape::routes(self.shop.clone(), probes));
        let router = routers.into_iter().fold(common, Router::merge);
        Ok(Host { shop: self.shop, contexts, router, listener: self.listener, life })
    }

    async fn connect(&self, service: &Description, life: &Life) -> Result<Context> {
        let database = self.settings.database(&self.matches, service.name)?;
        let pool = database.prepare((service.migrations)()).await?;
        db::pin(&pool, "mode", self.shop.mode()).await?;
        db::pin(&pool, "currency", self.shop.currency.code()).await?;
        let broker = self.reach_broker(service.name).await?;
        Ok(Context { name: service.name, shop: self.shop.clone(), pool, broker, database, life: life.clone() })
    }

    async fn reach_broker(&self, service: &str) -> Result<Broker> {
        use async_nats::ConnectErrorKind::{Dns, Io, TimedOut};
        let (urls, started) =
            (self.settings.broker_urls(if self.is_shared { "admin" } else { service })?, Instant::now());
        loop {
            let (error, may_pass) = match Broker::connect(&urls, service, self.shop.clone()).await {
                Ok(broker) => match broker.ensure_stream().await {
                    Ok(_) => return Ok(broker),
                    Err(error) => {
                        let may_pass = !error.is::<ForeignStream>();
                        (error, may_pass)
                    }
                },
                Err(error) => {
                    let kind = error.downcast_ref::<async_nats::ConnectError>().map(|error| error.kind());
                    let is_untrusted = error.chain().any(|cause| cause.to_string().contains("certificate"));
                    (error, matches!(kind, Some(Dns | Io | TimedOut)) && !is_untrusted)
                }
            };
            if !may_pass || started.elapsed() > STARTUP_PATIENCE {
                return Err(error);
            }
            tracing::warn!(service, error = format!("{error:#}"), "waiting for the broker");
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
    }
}

impl Host {
    /// Serves until `stop`, and then lets the callers and the services finish.
    pub async fn serve(self, stop: impl Future<Output = ()>) {
        let Life { closing, stopping, tasks } = self.life;
        let connections = http::serve(self.listener, self.router, stop).await;
        let mut closed = std::pin::pin!(connections.shutdown());
        if tokio::time::timeout(CALLERS_GRACE, &mut closed).await.is_err() {
            closing.cancel();
            _ = tokio::time::timeout(CALLERS_GRACE, closed).await;
        }
        closing.cancel();
        stopping.cancel();
        tasks.close();
        if tokio::time::timeout(SERVICES_GRACE, tasks.wait()).await.is_err() {
            tracing::warn!("stopping with work in hand; it resumes at the next start");
        }
        let closes = self.contexts.iter().map(|context| context.pool.close());
        _ = tokio::time::timeout(Duration::from_secs(1), futures::future::join_all(closes)).await;
    }
}
