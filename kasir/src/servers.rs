//! The private servers of `kasir up`: started for whatever has no URL, restarted if they die, and stopped last.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::ArgMatches;
use local_servers::{Nats, Postgres};
use svc_runtime::settings::{Settings, database_name};

use crate::SERVICES;

/// So that a server that keeps dying does not spin.
const RESTART_PAUSE: Duration = Duration::from_millis(500);

pub struct Servers {
    postgres: Option<Postgres>,
    nats: Option<Nats>,
    postgres_dir: PathBuf,
    nats_dir: PathBuf,
    databases: Vec<String>,
}

impl Servers {
    pub async fn start(settings: &Settings, matches: &ArgMatches) -> Result<Self> {
        let mut databases = Vec::new();
        for service in SERVICES {
            if settings.given_database(matches, service.name)?.is_none() {
                databases.push(database_name(service.name));
            }
        }
        let (postgres_dir, nats_dir) = (settings.postgres_dir(), settings.nats_dir());
        let mut servers = Self { postgres: None, nats: None, postgres_dir, nats_dir, databases };
        let postgres =
            async { if servers.databases.is_empty() { Ok(None) } else { servers.start_postgres().await.map(Some) } };
        let nats = async {
            if settings.nats_url.is_some() { Ok(None) } else { Nats::start(&servers.nats_dir).await.map(Some) }
        };
        (servers.postgres, servers.nats) = tokio::try_join!(postgres, nats)?;
        Ok(servers)
    }

    /// Returns only if a server cannot be brought back where the services expect it.
    pub async fn supervise(&mut self) -> anyhow::Error {
        loop {
            if let Err(error) = self.restart_next_to_die().await {
                return error;
            }
        }
    }

    pub async fn stop(self) {
        let postgres = futures::future::OptionFuture::from(self.postgres.map(Postgres::stop));
        tokio::join!(postgres, futures::future::OptionFuture::from(self.nats.map(Nats::stop)));
    }

    async fn restart_next_to_die(&mut self) -> Result<()> {
        use futures::future::OptionFuture;
        let (is_postgres, error) = tokio::select! {
            Some(error) = OptionFuture::from(self.postgres.as_mut().map(Postgres::exited)) => (true, error),
            Some(error) = OptionFuture::from(self.nats.as_mut().map(Nats::exited)) => (false, error),
            else => std::future::pending().await,
        };
        tracing::error!(error = format!("{error:#}"), "a private server has died; starting it again");
        tokio::time::sleep(RESTART_PAUSE).await;
        let is_in_place = if is_postgres {
            let before = self.postgres.take().map(|dead| dead.urls().admin.clone());
            let postgres = self.start_postgres().await?;
            before.as_ref() == Some(&self.postgres.insert(postgres).urls().admin)
        } else {
            let before = self.nats.take().and_then(|dead| dead.urls().user("admin"));
            before == self.nats.insert(Nats::start(&self.nats_dir).await?).urls().user("admin")
        };
        ensure!(is_in_place, "a private server died, and something else has taken its port: start kasir again");
        Ok(())
    }

    async fn start_postgres(&self) -> Result<Postgres> {
        Postgres::start(&self.postgres_dir, &self.databases.iter().map(String::as_str).collect::<Vec<_>>()).await
    }
}
