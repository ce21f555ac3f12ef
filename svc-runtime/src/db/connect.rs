//! Reaching a service's database, creating it if need be, and bringing its tables up to date.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use sqlx::migrate::Migrator;
use sqlx::postgres::{PgConnectOptions, PgPoolOptions};
use sqlx::{AssertSqlSafe, ConnectOptions, Connection, Executor, PgConnection, PgPool};

const POOL_SIZE: u32 = 8;
const ACQUIRE_TIMEOUT: Duration = Duration::from_secs(3);
/// How long a starting service waits for a server that is not up yet.
const STARTUP_PATIENCE: Duration = Duration::from_secs(30);

/// Nearly every query is a key lookup, and a cached plan may date from when its table was small: hence no scans.
/// The idle limit frees the locks of a replica that froze in mid-transaction. A commit that is not synced would break
/// every promise, so a server that has that off is overruled.
const SESSION: &str = "
    SET jit = off; SET enable_seqscan = off; SET enable_bitmapscan = off;
    SET statement_timeout = '30s'; SET idle_in_transaction_session_timeout = '5s';
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off';
    SELECT set_config(name, 'lz4', false) FROM pg_settings
     WHERE name = 'default_toast_compression' AND 'lz4' = ANY(enumvals);";

const BATCH_SESSION: &str = "
    SET plan_cache_mode = force_generic_plan; SET enable_hashjoin = off; SET enable_mergejoin = off;
    SET lock_timeout = '2s'; SET statement_timeout = '5s';";

/// Where a service's database is.
#[derive(Clone)]
pub struct Database {
    options: PgConnectOptions,
    /// The server on which kasir may create it.
    server: Option<PgConnectOptions>,
}

impl Database {
    pub fn existing(url: &str) -> Result<Self> {
        Ok(Self { options: options(url)?, server: None })
    }

    pub fn on_server(url: &str, name: &str) -> Result<Self> {
        let server = options(url)?;
        Ok(Self { options: server.clone().database(name), server: Some(server) })
    }

    /// A pool on the database as it is.
    pub async fn open(&self) -> Result<PgPool> {
        // The pool would retry, and report only that it timed out.
        self.options.connect().await.with_context(|| self.unreachable())?.close().await?;
        Ok(self.pool())
    }

    /// A pool on the database, which is first created and migrated.
    pub async fn prepare(&self, migrations: Migrator) -> Result<PgPool> {
        let mut connection = self.connect_or_create().await.with_context(|| self.unreachable())?;
        let mut runtime = sqlx::migrate!("../migrations/runtime");
        runtime.dangerous_set_table_name("_runtime_migrations");
        for mut migrator in [runtime, migrations] {
            // During a rolling upgrade, an old replica may restart on a database that is ahead of it.
            migrator.set_ignore_missing(true);
            let run = migrator.run_direct(None, &mut connection, false).await;
            run.with_context(|| format!("cannot migrate the database {}", self.name()))?;
        }
        connection.close().await?;
        Ok(self.pool())
    }

    /// The connection that a service's batches run on.
    pub(crate) async fn connect_for_batches(&self) -> sqlx::Result<PgConnection> {
        let mut connection = self.options.connect().await?;
        connection.execute(SESSION).await?;
        connection.execute(BATCH_SESSION).await?;
        Ok(connection)
    }

    fn pool(&self) -> PgPool {
        PgPoolOptions::new()
            .max_connections(POOL_SIZE)
            .acquire_timeout(ACQUIRE_TIMEOUT)
            .after_connect(|connection, _| Box::pin(async { connection.execute(SESSION).await.map(drop) }))
            .connect_lazy_with(self.options.clone())
    }

    async fn connect_or_create(&self) -> sqlx::Result<PgConnection> {
        let started = Instant::now();
        loop {
            let error = match self.options.connect().await {
                Ok(connection) => return Ok(connection),
                Err(error) => error,
            };
            let is_starting = matches!(&error, sqlx::Error::Io(io) if io.kind() != std::io::ErrorKind::InvalidData)
                || has_code(&error, "57P03");
            match &self.server {
                _ if started.elapsed() > STARTUP_PATIENCE => return Err(error),
                Some(server) if has_code(&error, "3D000") => self.create(server).await?,
                _ if is_starting => {
                    tracing::warn!(database = self.name(), %error, "waiting for PostgreSQL");
                    tokio::time::sleep(Duration::from_millis(500)).await;
                }
                _ => return Err(error),
            }
        }
    }

    async fn create(&self, server: &PgConnectOptions) -> sqlx::Result<()> {
        let sql = format!(r#"CREATE DATABASE "{}" TEMPLATE template0 ENCODING 'UTF8'"#, self.name());
        match server.connect().await?.execute(AssertSqlSafe(sql)).await {
            Err(error) if has_code(&error, "42P04") || has_code(&error, "23505") => Ok(()), // Another replica did.
            result => result.map(drop),
        }
    }

    fn name(&self) -> &str {
        self.options.get_database().unwrap_or(self.options.get_username())
    }

    fn unreachable(&self) -> String {
        format!("cannot open the database {} at {}:{}", self.name(), self.options.get_host(), self.options.get_port())
    }
}

fn options(url: &str) -> Result<PgConnectOptions> {
    let options: PgConnectOptions = url.parse().context("not a PostgreSQL URL")?;
    Ok(options.application_name("kasir").disable_statement_logging())
}

fn has_code(error: &sqlx::Error, code: &str) -> bool {
    error.as_database_error().and_then(|error| error.code()).is_some_and(|found| found == code)
}

/// Records a choice at first start, and refuses another from then on.
pub async fn pin(pool: &PgPool, name: &str, value: &str) -> Result<()> {
    sqlx::query("INSERT INTO pinned VALUES ($1, $2) ON CONFLICT DO NOTHING")
        .bind(name)
        .bind(value)
        .execute(pool)
        .await?;
    let recorded = pinned(pool, name).await?;
    ensure!(
        recorded == value,
        "the stored data's {name} is {recorded}, and cannot change to {value}: use another data folder or database"
    );
    Ok(())
}

pub async fn pinned(pool: &PgPool, name: &str) -> sqlx::Result<String> {
    sqlx::query_scalar("SELECT value FROM pinned WHERE name = $1").bind(name).fetch_one(pool).await
}
