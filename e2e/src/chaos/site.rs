//! The shop under test: its servers, its service processes, and the proxies between them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicU16;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use local_servers::Postgres;
use reqwest::Url;
use sandbox_gateway::{Config, Control, Sandbox};
use sqlx::{Connection, PgConnection};

use super::cluster::Cluster;
use super::proxy::Line;
use super::schedule::REPLICAS;
use crate::{ADMIN_KEY, API_KEY, Api, Builder, Output, Process, SERVICES, free_port};

/// Small, so that the stream is trimmed during a run.
const STREAM_WINDOW: u32 = 4000;

pub struct Site {
    /// Each service's replicas side by side, in the order of [`SERVICES`].
    pub replicas: Vec<Replica>,
    pub cluster: Cluster,
    pub postgres: Option<Postgres>,
    pub api: Api,
    pub gateway: Control,
    pub gateway_line: Line,
    postgres_port: Arc<AtomicU16>,
    /// For the `kasir` command, which goes around the proxies.
    env: BTreeMap<String, String>,
    dir: PathBuf,
    _webhook_line: Line,
    _sandbox: Sandbox,
}

pub struct Replica {
    pub process: Process,
    pub database_line: Line,
    pub broker_line: Line,
}

impl Site {
    /// The services are starting when this returns.
    pub async fn start(dir: &Path, order_timeout: Duration) -> Result<Self> {
        let (postgres, cluster) = tokio::try_join!(start_postgres(dir), Cluster::start(dir))?;
        let postgres_port = Arc::new(AtomicU16::new(port_of(&postgres.urls().admin)?));
        let ports = BTreeMap::from(SERVICES.map(|service| (service, [(); REPLICAS].map(|()| free_port()))));

        let (mut webhook_line, mut gateway_line) = (Line::default(), Line::default());
        let payment_ports = ports["payment"];
        let webhook_port = webhook_line.to(move || payment_ports[fastrand::usize(..REPLICAS)]).await?;
        let config = Config {
            ledger: dir.join("gateway-ledger"),
            listen: ([127, 0, 0, 1], 0).into(),
            key: Builder::GATEWAY_KEY.into(),
            webhook_secret: Builder::GATEWAY_KEY.into(),
            webhook_base: Some(format!("http://127.0.0.1:{webhook_port}")),
        };
        let sandbox = Sandbox::start(config).await?;
        let sandbox_port = port_of(&sandbox.url())?;
        let gateway_port = gateway_line.to(move || sandbox_port).await?;

        let settings = [
            ("KASIR_DATA_DIR", dir.display().to_string()),
            ("KASIR_API_KEY", API_KEY.into()),
            ("KASIR_ADMIN_KEY", ADMIN_KEY.into()),
            ("KASIR_SANDBOX", "true".into()),
            ("KASIR_SANDBOX_URL", sandbox.url()),
            ("KASIR_SANDBOX_KEY", Builder::GATEWAY_KEY.into()),
            ("KASIR_ORDER_TIMEOUT", format!("{}ms", order_timeout.as_millis())),
            ("KASIR_STREAM_WINDOW", STREAM_WINDOW.to_string()),
        ];
        let env = BTreeMap::from(settings.map(|(variable, value)| (variable.to_owned(), value)));

        let (mut replicas, mut urls) = (Vec::new(), BTreeMap::<String, Vec<String>>::new());
        for (service, port) in SERVICES.into_iter().flat_map(|service| ports[service].map(|port| (service, port))) {
            let (mut database_line, mut broker_line, mut env) = (Line::default(), Line::default(), env.clone());
            let mut database: Url =
                postgres.urls().database(&format!("kasir_{service}")).context("no role")?.parse()?;
            let upstream = postgres_port.clone();
            _ = database.set_port(Some(database_line.to(move || upstream.load(Relaxed)).await?));
            let mut brokers = Vec::new();
            for upstream in cluster.nodes.iter().map(|node| node.port) {
                let port = broker_line.to(move || upstream).await?;
                brokers.push(format!("nats://{service}:{}@127.0.0.1:{port}", cluster.password));
            }
            env.insert(format!("KASIR_{}_DATABASE_URL", service.to_uppercase()), database.into());
            env.insert("KASIR_NATS_URL".into(), brokers.join(","));
            env.insert("KASIR_SANDBOX_URL".into(), format!("http://127.0.0.1:{gateway_port}"));

            let mut process = Process::new(&format!("{service}-svc"), &[], port, env, dir);
            process.spawn();
            urls.entry(process.name.clone()).or_default().push(process.url());
            replicas.push(Replica { process, database_line, broker_line });
        }
        Ok(Self {
            replicas,
            cluster,
            postgres: Some(postgres),
            api: Api::new(urls),
            gateway: Control::new(sandbox.url(), Builder::GATEWAY_KEY),
            gateway_line,
            postgres_port,
            env,
            dir: dir.into(),
            _webhook_line: webhook_line,
            _sandbox: sandbox,
        })
    }

    pub async fn restart_postgres(&mut self) -> Result<()> {
        let postgres = self.postgres.insert(start_postgres(&self.dir).await?);
        self.postgres_port.store(port_of(&postgres.urls().admin)?, Relaxed);
        Ok(())
    }

    pub async fn postgres_recovered(&self) -> Result<()> {
        let url = &self.postgres.as_ref().context("PostgreSQL is not running")?.urls().admin;
        while PgConnection::connect(url).await.is_err() {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        Ok(())
    }

    /// Waits until every replica says that it is ready. Nothing restarts a process that has exited by itself.
    pub async fn ready(&mut self) -> Result<()> {
        for index in 0..self.replicas.len() {
            let api = Api::at(&self.replicas[index].process.url());
            while !api.try_send(api.request("GET", "/readyz")).await.is_ok_and(|answer| answer.status == 200) {
                self.check_alive()?;
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
        self.check_alive()
    }

    fn check_alive(&mut self) -> Result<()> {
        for Replica { process, .. } in &mut self.replicas {
            if !process.is_running() {
                bail!("{} exited by itself: {}", process.name, process.log().lines().last().unwrap_or_default());
            }
        }
        match self.cluster.nodes.iter_mut().position(|node| !node.is_running()) {
            Some(node) => bail!("nats-server n{node} exited by itself"),
            None => Ok(()),
        }
    }

    /// Only the run's own time limit applies, since an audit takes longer the more orders there are.
    pub async fn kasir(&self, args: &[&str]) -> Output {
        Output::however_long(crate::process::command("kasir", &self.env).args(args)).await
    }

    pub fn commit_replies_lost(&self) -> u64 {
        self.replicas.iter().map(|replica| replica.database_line.commit_replies_lost()).sum()
    }

    pub async fn stop(mut self) {
        self.replicas.clear();
        self.cluster.nodes.clear();
        futures::future::OptionFuture::from(self.postgres.take().map(Postgres::stop)).await;
    }
}

async fn start_postgres(dir: &Path) -> Result<Postgres> {
    let databases = SERVICES.map(|service| format!("kasir_{service}"));
    Postgres::start(&dir.join("postgres"), &databases.each_ref().map(String::as_str)).await
}

fn port_of(url: &str) -> Result<u16> {
    url.parse::<Url>()?.port().context("the URL has no port")
}
