//! A whole shop for one test: servers, a sandbox gateway, and kasir in one layout or the other.

use std::collections::BTreeMap;
use std::ops::Deref;
use std::path::{Path, PathBuf};

use local_servers::{Nats, Postgres};
use sandbox_gateway::{Config, Control, Sandbox};
use serde_json::Value;
use sqlx::{AssertSqlSafe, PgPool};
use tempfile::TempDir;

use crate::{Api, Output, Process, Tap, free_port};

pub const API_KEY: &str = "test-api-key-5f1c";
pub const ADMIN_KEY: &str = "test-admin-key-9b7e";
pub const SERVICES: [&str; 6] = ["order", "inventory", "coupon", "shipping", "payment", "notification"];

#[derive(Clone, Copy, Debug)]
pub enum Layout {
    /// `kasir up`.
    OneProcess,
    Separate {
        replicas: usize,
    },
}

pub struct Builder {
    layout: Layout,
    env: BTreeMap<String, String>,
}

/// It dereferences to its [`Api`]. The currency is IDR unless `KASIR_CURRENCY` is set.
pub struct Shop {
    pub api: Api,
    pub gateway: Control,
    pub gateway_url: String,
    pub processes: Vec<Process>,
    /// The settings that every process and command gets.
    pub env: BTreeMap<String, String>,
    /// None while a test has it stopped.
    pub postgres: Option<Postgres>,
    pub nats: Option<Nats>,
    _sandbox: Sandbox,
    dir: TempDir,
}

impl Builder {
    /// The sandbox's one key: for both gateways' calls, and for their webhooks' signatures.
    pub const GATEWAY_KEY: &str = "sk_test_gateway_3d2a";

    /// An empty value unsets the variable.
    pub fn env(mut self, variable: &str, value: impl ToString) -> Self {
        self.env.insert(variable.into(), value.to_string());
        self
    }

    pub async fn start(self) -> Shop {
        let mut shop = self.prepare().await;
        shop.processes.iter_mut().for_each(Process::spawn);
        for process in &mut shop.processes {
            process.ready().await;
        }
        shop
    }

    /// Starts the servers and the gateway, but none of kasir's processes.
    pub async fn prepare(self) -> Shop {
        let dir = tempfile::Builder::new().prefix("kasir-test-").tempdir().unwrap();
        // Where the binaries look for private servers, so that each service connects as its own users.
        let (postgres, nats) = tokio::join!(start_postgres(dir.path()), start_nats(dir.path()));

        let binaries: Vec<(String, u16)> = match self.layout {
            Layout::OneProcess => vec![("kasir".into(), free_port())],
            Layout::Separate { replicas } => {
                (0..replicas).flat_map(|_| SERVICES).map(|service| (format!("{service}-svc"), free_port())).collect()
            }
        };
        let (_, payment_port) = binaries.iter().find(|(name, _)| name == "kasir" || name == "payment-svc").unwrap();
        let config = Config {
            ledger: dir.path().join("gateway-ledger"),
            listen: ([127, 0, 0, 1], 0).into(),
            key: Self::GATEWAY_KEY.into(),
            webhook_secret: Self::GATEWAY_KEY.into(),
            webhook_base: Some(format!("http://127.0.0.1:{payment_port}")),
        };
        let sandbox = Sandbox::start(config).await.unwrap();

        let mut env = BTreeMap::from(
            [
                ("KASIR_DATA_DIR", dir.path().to_str().unwrap()),
                ("KASIR_API_KEY", API_KEY),
                ("KASIR_ADMIN_KEY", ADMIN_KEY),
                ("KASIR_SANDBOX", "true"),
                ("KASIR_SANDBOX_URL", &sandbox.url()),
                ("KASIR_SANDBOX_KEY", Self::GATEWAY_KEY),
            ]
            .map(|(variable, value)| (variable.to_owned(), value.to_owned())),
        );
        if let Layout::OneProcess = self.layout {
            // Without URLs, `kasir up` would want to own the servers.
            env.insert("KASIR_NATS_URL".into(), nats.urls().user("admin").unwrap());
            for service in SERVICES {
                let url = postgres.urls().database(&format!("kasir_{service}")).unwrap();
                env.insert(format!("KASIR_{}_DATABASE_URL", service.to_uppercase()), url.into());
            }
        }
        env.extend(self.env);
        env.retain(|_, value| !value.is_empty());

        let process = |(name, port): &(String, u16)| {
            Process::new(name, if name == "kasir" { &["up"] } else { &[] }, *port, env.clone(), dir.path())
        };
        let processes: Vec<Process> = binaries.iter().map(process).collect();
        let mut urls = BTreeMap::<String, Vec<String>>::new();
        processes.iter().for_each(|process| urls.entry(process.name.clone()).or_default().push(process.url()));
        Shop {
            api: Api::new(urls),
            gateway: Control::new(sandbox.url(), Self::GATEWAY_KEY),
            gateway_url: sandbox.url(),
            processes,
            env,
            postgres: Some(postgres),
            nats: Some(nats),
            _sandbox: sandbox,
            dir,
        }
    }
}

async fn start_postgres(dir: &Path) -> Postgres {
    let databases = SERVICES.map(|service| format!("kasir_{service}"));
    Postgres::start(&dir.join("postgres"), &databases.each_ref().map(String::as_str)).await.unwrap()
}

async fn start_nats(dir: &Path) -> Nats {
    Nats::start(&dir.join("nats")).await.unwrap()
}

impl Shop {
    pub fn builder(layout: Layout) -> Builder {
        Builder { layout, env: BTreeMap::new() }
    }

    /// In one process, with default settings.
    pub async fn start() -> Self {
        Self::builder(Layout::OneProcess).start().await
    }

    /// A place for the test's own files.
    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    /// Runs the `kasir` command with this shop's settings.
    pub async fn kasir(&self, args: &[&str]) -> Output {
        Output::of("kasir", args, &self.env).await
    }

    /// The processes that run a service, such as `payment`.
    pub fn processes_of(&mut self, service: &str) -> impl Iterator<Item = &mut Process> {
        let name = format!("{service}-svc");
        self.processes.iter_mut().filter(move |process| process.name == name || process.name == "kasir")
    }

    pub async fn kill(&mut self, service: &str) {
        futures::future::join_all(self.processes_of(service).map(Process::kill)).await;
    }

    pub async fn restart(&mut self, service: &str) {
        futures::future::join_all(self.processes_of(service).map(Process::start)).await;
    }

    /// After a test has taken `postgres` and stopped or dropped it.
    pub async fn restart_postgres(&mut self) {
        self.postgres = Some(start_postgres(self.dir.path()).await);
    }

    /// After a test has taken `nats` and stopped or dropped it. Its store is `path("nats/data")`.
    pub async fn restart_nats(&mut self) {
        self.nats = Some(start_nats(self.dir.path()).await);
    }

    pub async fn database(&self, service: &str) -> PgPool {
        let urls = self.postgres.as_ref().expect("PostgreSQL is running").urls();
        PgPool::connect(urls.database(&format!("kasir_{service}")).unwrap()).await.unwrap()
    }

    /// Runs statements in a service's database, and returns how many rows they touched.
    pub async fn sql(&self, service: &str, sql: &str) -> u64 {
        let pool = self.database(service).await;
        let done =
            sqlx::raw_sql(AssertSqlSafe(sql)).execute(&pool).await.unwrap_or_else(|error| panic!("{sql}: {error}"));
        pool.close().await;
        done.rows_affected()
    }

    pub async fn tap(&self) -> Tap {
        Tap::connect(&self.nats.as_ref().expect("NATS is running").urls().user("admin").unwrap()).await
    }

    /// What waits for a person.
    pub async fn parked(&self) -> Vec<Value> {
        self.kasir(&["parked", "list", "--json"]).await.ok().json()["data"].as_array().unwrap().clone()
    }

    /// Asserts that the audit passes, against the gateway's books too, and returns its report.
    pub async fn audit(&self) -> Value {
        self.kasir(&["audit", "--gateway", "--json"]).await.ok().json()
    }

    /// Asserts that every order settles, that the audit passes with nothing left for a person, and that kasir stops.
    pub async fn finish(mut self) {
        self.api.all_settled().await;
        let report = self.audit().await;
        if report["waiting_for_a_person"] != 0 {
            crate::until("nothing waits for a person", async || self.parked().await, Vec::is_empty).await;
        }
        let running = self.processes.iter_mut().filter_map(|process| process.is_running().then_some(process));
        for status in futures::future::join_all(running.map(Process::stop)).await {
            assert!(status.success(), "a process ended with {status}");
        }
    }
}

impl Deref for Shop {
    type Target = Api;

    fn deref(&self) -> &Api {
        &self.api
    }
}
