//! The private nats-server, configured by the repository's `nats.conf`.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use nix::sys::signal::Signal;

use crate::account::Account;
use crate::home::Home;
use crate::server::{Kind, Server, Site};
use crate::{files, tools};

const KIND: Kind =
    Kind { name: "nats-server", ready_line: "Server is ready", stop: Signal::SIGINT, abort: Signal::SIGKILL };

const CONFIG: &str = include_str!("../../nats.conf");
const USERS: [&str; 8] = ["order", "inventory", "payment", "notification", "coupon", "shipping", "developer", "admin"];

/// Settings for the server's Go runtime. Collecting garbage less often trades memory for CPU.
const GO_RUNTIME: &[(&str, &str)] = &[("GOGC", "200"), ("GOMEMLIMIT", "800MiB")];

/// A running server. Dropping it without [`stop`](Self::stop) kills it.
pub struct Nats {
    server: Server,
    urls: NatsUrls,
}

impl Nats {
    /// Starts the server that lives in `dir`, on the port that it had last time if that is free.
    pub async fn start(dir: &Path) -> Result<Self> {
        let program = tools::nats_server().await?;
        let site = Site::claim(&KIND, Home::at(dir)?).await?;
        let dir = site.home.path().to_owned();
        let passwords = passwords(&site.home)?;
        files::replace(&dir, "nats.conf", CONFIG.as_bytes())?;

        let starting = site.start(|launch| {
            let (mut nats, its_dir) = Account::Current.command_in(&program, &dir)?;
            nats.current_dir(its_dir).args(["--config", "nats.conf", "--name", &launch.name]);
            nats.envs(GO_RUNTIME.iter().copied().filter(|(variable, _)| std::env::var_os(variable).is_none()));
            nats.env("NATS_PORT", launch.port.to_string()).env("NATS_STORE_DIR", quoted("data"));
            for (user, password) in &passwords {
                nats.env(format!("NATS_{}_PASSWORD", user.to_uppercase()), quoted(password));
            }
            Ok(nats)
        });
        let mut server = starting.await?;
        server.announce()?;
        Ok(Self { urls: NatsUrls { port: server.port(), passwords }, server })
    }

    /// The URLs of the server that is running from `dir`, whichever process started it.
    pub fn find(dir: &Path) -> Result<Option<NatsUrls>> {
        let home = Home::at(dir)?;
        home.serving_port()?.map(|port| Ok(NatsUrls { port, passwords: passwords(&home)? })).transpose()
    }

    pub fn urls(&self) -> &NatsUrls {
        &self.urls
    }

    pub fn pid(&self) -> u32 {
        self.server.pid()
    }

    /// Waits for the server to die, and says how it did. Safe to cancel.
    pub async fn exited(&mut self) -> anyhow::Error {
        self.server.exited().await
    }

    /// Lets the server flush its streams, and waits for it to exit.
    pub async fn stop(self) {
        self.server.stop().await;
    }
}

/// These carry passwords, so they have no `Debug`.
#[derive(Clone, PartialEq, Eq)]
pub struct NatsUrls {
    port: u16,
    passwords: BTreeMap<&'static str, String>,
}

impl NatsUrls {
    /// `nats://user:password@127.0.0.1:port` for one of the users in `nats.conf`.
    pub fn user(&self, name: &str) -> Option<String> {
        Some(format!("nats://{name}:{}@127.0.0.1:{}", self.passwords.get(name)?, self.port))
    }
}

fn passwords(home: &Home) -> Result<BTreeMap<&'static str, String>> {
    USERS.into_iter().map(|user| Ok((user, home.password(user)?))).collect()
}

/// nats-server parses a variable's value as configuration, so a bare `12e4...` would be taken for a number.
fn quoted(text: &str) -> String {
    format!("\"{text}\"")
}
