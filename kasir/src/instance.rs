//! The databases of a running kasir, as operators' commands reach them.

use anyhow::{Context, Result};
use clap::{ArgMatches, FromArgMatches};
use futures::future::try_join_all;
use sqlx::PgPool;
use svc_runtime::settings::Settings;
use svc_runtime::{Description, db};

use crate::SERVICES;

#[derive(Clone)]
pub struct Instance {
    /// In the order of [`SERVICES`].
    pub services: Vec<(Description, PgPool)>,
}

impl Instance {
    pub async fn find(matches: &ArgMatches) -> Result<Self> {
        let pools = try_join_all(SERVICES.iter().map(|service| database(matches, service))).await?;
        Ok(Self { services: SERVICES.into_iter().zip(pools).collect() })
    }

    pub fn of(contexts: &[svc_runtime::Context]) -> Self {
        Self { services: SERVICES.into_iter().zip(contexts.iter().map(|context| context.pool.clone())).collect() }
    }

    pub fn pool(&self, service: &Description) -> &PgPool {
        &self.services.iter().find(|(found, _)| found.name == service.name).expect("every service is listed").1
    }
}

/// One service's database, for a command that needs no other.
pub async fn database(matches: &ArgMatches, service: &Description) -> Result<PgPool> {
    let pool = Settings::from_arg_matches(matches)?.database(matches, service.name)?.open().await?;
    let mode = db::pinned(&pool, "mode").await;
    mode.with_context(|| format!("cannot read the database of {}, which may never have run", service.source))?;
    Ok(pool)
}
