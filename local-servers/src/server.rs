//! The life of a server process, whichever program it is.

use std::fs::File;
use std::net::{Ipv4Addr, TcpListener};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tokio::process::{Child, Command};
use tokio::time::{Instant, sleep, timeout};

use crate::files;
use crate::home::{Home, Launch, POLL};

/// Long enough to replay a full write-ahead log after a crash.
const START_PATIENCE: Duration = Duration::from_mins(10);
const STOP_PATIENCE: Duration = Duration::from_secs(30);
/// Another process can take a port between our finding it free and the server's binding it.
const PORT_ATTEMPTS: usize = 5;
const LOG_LINES_IN_ERRORS: usize = 8;

pub(crate) struct Kind {
    pub name: &'static str,
    /// What the server logs once it takes connections.
    pub ready_line: &'static str,
    pub stop: Signal,
    /// Ends the server and its workers at once.
    pub abort: Signal,
}

/// A folder that this process owns and that no server is running from.
pub(crate) struct Site {
    pub home: Home,
    kind: &'static Kind,
    _ownership: File,
}

impl Site {
    /// Stops a server that an earlier owner left behind. Adopting it would leave it with its old settings, and with
    /// no parent to notice its death.
    pub async fn claim(kind: &'static Kind, home: Home) -> Result<Self> {
        let site = Self { _ownership: home.claim().await?, home, kind };
        for signal in [kind.stop, kind.abort] {
            if let Some(pid) = site.home.server_pid()? {
                tracing::info!(%pid, "stopping the {} that an earlier run left behind", kind.name);
                send(pid, signal);
            }
            if site.home.vacated_within(STOP_PATIENCE).await?.is_some() {
                return Ok(site);
            }
        }
        bail!("a {} from an earlier run still uses {} and does not stop", kind.name, site.home.path().display())
    }

    /// Runs `command(launch)` until it takes connections. The command comes from `Account::command_in`, and has the
    /// launch's name among its arguments.
    pub async fn start(self, command: impl Fn(&Launch) -> Result<Command>) -> Result<Server> {
        let mut preferred_port = self.home.launch().map(|launch| launch.port);
        let mut attempt = 1;
        loop {
            let name = format!("kasir-{}", files::random_hex::<8>()?);
            let launch = Launch { name, port: free_port(preferred_port.take())?, ready: false };
            let mut process = self.spawn(&launch, command(&launch)?).await?;
            match self.wait_until_ready(&mut process.child).await {
                Ok(()) => return Ok(Server { process, launch, site: self }),
                Err(_) if attempt < PORT_ATTEMPTS && self.home.log().contains("already in use") => attempt += 1,
                Err(error) => return Err(error),
            }
        }
    }

    async fn spawn(&self, launch: &Launch, mut command: Command) -> Result<Process> {
        let pid_file = self.home.vacated_within(STOP_PATIENCE).await?.context("the last server is still running")?;
        pid_file.set_len(0)?;
        self.home.record(launch)?;
        // The child writes its own id, so no moment of our death leaves a server that cannot be found.
        command.stdout(pid_file).stderr(self.home.start_log()?);
        let child = command.spawn().with_context(|| format!("cannot start {}", self.kind.name))?;
        let pid = child.id().context("the new process has no id")?;
        Ok(Process { child, pid, abort: self.kind.abort })
    }

    async fn wait_until_ready(&self, child: &mut Child) -> Result<()> {
        let deadline = Instant::now() + START_PATIENCE;
        while !self.home.log().contains(self.kind.ready_line) {
            if let Some(status) = child.try_wait()? {
                return Err(self.failure(&format!("did not start ({status})")));
            }
            if Instant::now() > deadline {
                return Err(self.failure(&format!("was not ready after {START_PATIENCE:?}")));
            }
            sleep(POLL).await;
        }
        Ok(())
    }

    fn failure(&self, what: &str) -> anyhow::Error {
        let log = self.home.log();
        let lines: Vec<&str> = log.lines().collect();
        let tail = lines[lines.len().saturating_sub(LOG_LINES_IN_ERRORS)..].join("\n");
        anyhow!("{} {what}; {} ends:\n{tail}", self.kind.name, self.home.log_path().display())
    }
}

pub(crate) struct Server {
    process: Process,
    launch: Launch,
    site: Site,
}

impl Server {
    pub fn home(&self) -> &Home {
        &self.site.home
    }

    pub fn port(&self) -> u16 {
        self.launch.port
    }

    pub fn pid(&self) -> u32 {
        self.process.pid
    }

    /// Lets other processes find the server.
    pub fn announce(&mut self) -> Result<()> {
        self.launch.ready = true;
        self.site.home.record(&self.launch)
    }

    pub async fn exited(&mut self) -> anyhow::Error {
        match self.process.child.wait().await {
            Ok(status) => self.site.failure(&format!("has stopped ({status})")),
            Err(error) => self.site.failure(&format!("cannot be watched ({error})")),
        }
    }

    pub async fn stop(mut self) {
        let kind = self.site.kind;
        for signal in [kind.stop, kind.abort] {
            self.process.signal(signal);
            if timeout(STOP_PATIENCE, self.process.child.wait()).await.is_ok() {
                return;
            }
            tracing::warn!("{} is still running {STOP_PATIENCE:?} after {signal}", kind.name);
        }
    }
}

struct Process {
    child: Child,
    pid: u32,
    abort: Signal,
}

impl Process {
    fn signal(&self, signal: Signal) {
        // A child that has been waited for has no id, because the number may be someone else's by now.
        if let Some(pid) = self.child.id() {
            send(Pid::from_raw(pid.cast_signed()), signal);
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.signal(self.abort);
    }
}

/// Also wakes a suspended process, so that it can obey. Callers wait for the effect, so errors need no handling.
fn send(pid: Pid, signal: Signal) {
    let _ = kill(pid, signal).and_then(|()| kill(pid, Signal::SIGCONT));
}

fn free_port(preferred: Option<u16>) -> Result<u16> {
    let bind = |port| TcpListener::bind((Ipv4Addr::LOCALHOST, port));
    let listener = bind(preferred.unwrap_or(0)).or_else(|_| bind(0)).context("no free port on 127.0.0.1")?;
    Ok(listener.local_addr()?.port())
}
