//! The private PostgreSQL.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use nix::sys::signal::Signal;

use crate::account::Account;
use crate::home::Home;
use crate::roles::{self, ADMIN};
use crate::server::{Kind, Server, Site};
use crate::{initdb, tools};

/// SIGINT is PostgreSQL's fast shutdown. SIGQUIT is its immediate one, which unlike SIGKILL takes the backends along.
const KIND: Kind = Kind {
    name: "PostgreSQL",
    ready_line: "database system is ready to accept connections",
    stop: Signal::SIGINT,
    abort: Signal::SIGQUIT,
};

/// Given on the command line, where no edit to the cluster's files can override them.
const SETTINGS: &[&str] = &[
    "listen_addresses=127.0.0.1",
    "unix_socket_directories=",
    "logging_collector=off",
    "fsync=on",
    "synchronous_commit=on",
    "max_connections=200",
    "shared_buffers=512MB",
    "max_wal_size=4GB",
    // Compiling a plan takes longer than any statement here runs.
    "jit=off",
];

/// A running server. Dropping it without [`stop`](Self::stop) kills it; committed data survives either way.
pub struct Postgres {
    server: Server,
    urls: PostgresUrls,
}

impl Postgres {
    /// Starts the server that lives in `dir`, creating it the first time. Each of `databases` gets a database and a
    /// login role of that name, which owns it and can connect to no other.
    pub async fn start(dir: &Path, databases: &[&str]) -> Result<Self> {
        databases.iter().try_for_each(|name| roles::check_name(name))?;
        let site = Site::claim(&KIND, Home::at(dir)?).await?;
        let data = site.home.path().join("data");
        let account = Account::for_postgres(&data)?;
        let version = cluster_version(&data)?;
        let bin = tools::postgres(account, version).await?;
        if version.is_none() {
            initdb::create_cluster(&site.home, &data, &bin, account).await?;
        }
        initdb::remove_drafts(&site.home);
        remove_stale_lock(&site.home, &data)?;

        let starting = site.start(|launch| {
            let (mut postgres, its_data) = account.command_in(&bin.join("postgres"), &data)?;
            postgres.arg("-D").arg(its_data).args(["-p", &launch.port.to_string()]);
            postgres.args(["-c", &format!("cluster_name={}", launch.name)]);
            postgres.args(SETTINGS.iter().flat_map(|setting| ["-c", setting]));
            Ok(postgres)
        });
        let mut server = starting.await?;
        roles::provision(server.home(), &url(server.home(), server.port(), ADMIN)?, databases).await?;
        server.announce()?;
        Ok(Self { urls: PostgresUrls::read(server.home(), server.port())?, server })
    }

    /// The URLs of the server that is running from `dir`, whichever process started it.
    pub fn find(dir: &Path) -> Result<Option<PostgresUrls>> {
        let home = Home::at(dir)?;
        home.serving_port()?.map(|port| PostgresUrls::read(&home, port)).transpose()
    }

    pub fn urls(&self) -> &PostgresUrls {
        &self.urls
    }

    pub fn pid(&self) -> u32 {
        self.server.pid()
    }

    /// Waits for the server to die, and says how it did. Safe to cancel.
    pub async fn exited(&mut self) -> anyhow::Error {
        self.server.exited().await
    }

    /// Disconnects clients, writes a checkpoint and waits for the server to exit.
    pub async fn stop(self) {
        self.server.stop().await;
    }
}

/// These carry passwords, so they have no `Debug`.
#[derive(Clone, PartialEq, Eq)]
pub struct PostgresUrls {
    /// The superuser, on the database `postgres`.
    pub admin: String,
    databases: BTreeMap<String, String>,
}

impl PostgresUrls {
    /// The database `name`, as the role that owns it.
    pub fn database(&self, name: &str) -> Option<&str> {
        self.databases.get(name).map(String::as_str)
    }

    fn read(home: &Home, port: u16) -> Result<Self> {
        let mut databases = BTreeMap::new();
        for entry in fs::read_dir(home.passwords_dir())? {
            let name = entry?.file_name().to_string_lossy().into_owned();
            if roles::check_name(&name).is_ok() {
                databases.insert(name.clone(), url(home, port, &name)?);
            }
        }
        Ok(Self { admin: url(home, port, ADMIN)?, databases })
    }
}

fn url(home: &Home, port: u16, name: &str) -> Result<String> {
    Ok(format!("postgres://{name}:{}@127.0.0.1:{port}/{name}", home.password(name)?))
}

fn cluster_version(data: &Path) -> Result<Option<u32>> {
    if !data.exists() {
        return Ok(None);
    }
    let path = data.join("PG_VERSION");
    let text = fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))?;
    text.trim().parse().map(Some).with_context(|| format!("{} holds no version", path.display()))
}

/// PostgreSQL honours the lock of a killed server for as long as any process has its id, as one may after a reboot.
/// We know that our own server is gone. The lock of a server that someone started by hand stays.
fn remove_stale_lock(home: &Home, data: &Path) -> Result<()> {
    let path = data.join("postmaster.pid");
    let lock = fs::read_to_string(&path).unwrap_or_default();
    if home.recorded_pid().is_some_and(|ours| lock.lines().next() == Some(&ours.to_string())) {
        fs::remove_file(&path).with_context(|| format!("cannot remove {}", path.display()))?;
    }
    Ok(())
}
