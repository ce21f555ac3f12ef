//! How a service describes itself, once, to its own binary and to the `kasir` command.

use std::ops::RangeInclusive;

use anyhow::Result;
use axum::Router;
use clap::{ArgMatches, Args, Command, FromArgMatches};
use futures::future::BoxFuture;
use shared_events::OrderId;
use shared_events::facts::{Fact, Violation};
use sqlx::PgPool;
use sqlx::migrate::Migrator;
use utoipa::openapi::OpenApi;
use utoipa_axum::router::OpenApiRouter;

use crate::db::entries;
use crate::settings::{Settings, database_arg};
use crate::telemetry::Reading;
use crate::telemetry::scrape::{self, Probe};
use crate::{Anomaly, App, Context, Entry, Rules, Service, StateOf};

/// A service's own settings, and through them all else that it takes to run it.
pub trait Blueprint: Args + FromArgMatches + Send + Sync + 'static {
    /// The short name, such as `order`. It names the database, the broker's user and the settings.
    const NAME: &'static str;

    type Service: Service;

    fn migrations() -> Migrator;

    /// Refuses senseless settings before anything is started.
    fn validate(&self, _settings: &Settings) -> Result<()> {
        Ok(())
    }

    fn build(self, context: &Context) -> impl Future<Output = Result<Self::Service>> + Send;

    fn routes() -> OpenApiRouter<App<Self::Service>> {
        OpenApiRouter::new()
    }

    /// Its own gauges. They are read at each scrape of `/metrics`, so every query must be bounded.
    fn gauges(_app: &App<Self::Service>) -> impl Future<Output = sqlx::Result<Vec<Reading>>> + Send {
        async { Ok(Vec::new()) }
    }

    /// What its row for an order tells the audit.
    fn fact(_entry: Entry<StateOf<Self::Service>>) -> Option<Fact> {
        None
    }

    /// Checks the promises that its own rows alone can break, such as that counters equal the sum of the holds.
    fn audit(_pool: &PgPool) -> impl Future<Output = sqlx::Result<Vec<Violation>>> + Send {
        async { Ok(Vec::new()) }
    }
}

pub(crate) type Starter = Box<dyn FnOnce(Context) -> BoxFuture<'static, Result<(Router, Probe)>> + Send + Sync>;

pub type Facts = Vec<(OrderId, Result<Option<Fact>, Anomaly>)>;

/// A [`Blueprint`] without its types, so that services can be listed together.
#[derive(Clone, Copy)]
pub struct Description {
    pub name: &'static str,
    pub source: &'static str,
    pub migrations: fn() -> Migrator,
    pub api: fn() -> OpenApi,
    /// Its facts about up to so many orders in a range, oldest first.
    pub facts: fn(&PgPool, RangeInclusive<OrderId>, u32) -> BoxFuture<'_, sqlx::Result<Facts>>,
    pub audit: fn(&PgPool) -> BoxFuture<'_, sqlx::Result<Vec<Violation>>>,
    /// Adds its settings to a command line.
    pub augment: fn(Command) -> Command,
    pub(crate) configure: fn(&Settings, &ArgMatches) -> Result<Starter>,
}

impl Description {
    pub const fn of<B: Blueprint>() -> Self {
        Self {
            name: B::NAME,
            source: <B::Service as Service>::Rules::SOURCE,
            migrations: B::migrations,
            api: || B::routes().into_openapi(),
            facts: |pool, range, limit| {
                Box::pin(async move {
                    let entries = entries::read_range::<B::Service>(pool, range, limit).await?;
                    Ok(entries.into_iter().map(|(order_id, entry)| (order_id, entry.map(B::fact))).collect())
                })
            },
            audit: |pool| Box::pin(B::audit(pool)),
            augment: |command| {
                // A doc comment on the settings must not replace the command's own.
                let about = command.get_about().cloned().unwrap_or_default();
                let command = B::augment_args(command.next_help_heading("Settings"));
                command.about(about).long_about(None).arg(database_arg(B::NAME))
            },
            configure: |settings, matches| {
                let blueprint = B::from_arg_matches(matches)?;
                blueprint.validate(settings)?;
                Ok(Box::new(|context| {
                    Box::pin(async move {
                        let service = blueprint.build(&context).await?;
                        let app = App::start(service, context)?;
                        Ok((Router::from(B::routes()).with_state(app.clone()), scrape::probe::<B>(app)))
                    })
                }))
            },
        }
    }
}
