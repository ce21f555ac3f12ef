//! A server's folder: who owns it, and which server, if any, is running from it.
//!
//! A process id alone proves nothing, because ids are reused and folders are copied. A process is this folder's
//! server only if both hold: `server.pid` is locked (the server and its workers inherit the lock, so it lasts exactly
//! as long as they do), and the process's command line carries the random name that this folder recorded for it.

use std::fs::{self, File, OpenOptions, TryLockError};
use std::io::ErrorKind;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{self, Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};

use crate::files;

pub(crate) const POLL: Duration = Duration::from_millis(5);
/// An owner that was killed a moment ago holds its lock until the kernel has finished with it.
const DYING_OWNER: Duration = Duration::from_secs(1);

const OWNER: &str = "owner.lock";
const PID: &str = "server.pid";
const LAUNCH: &str = "server.json";
const LOG: &str = "server.log";
const PREVIOUS_LOG: &str = "server.previous.log";

/// The latest start of the server.
#[derive(Serialize, Deserialize)]
pub(crate) struct Launch {
    pub name: String,
    pub port: u16,
    pub ready: bool,
}

pub(crate) struct Home(PathBuf);

impl Home {
    pub fn at(dir: &Path) -> Result<Self> {
        Ok(Self(path::absolute(dir)?))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn passwords_dir(&self) -> PathBuf {
        self.0.join("passwords")
    }

    pub fn password(&self, user: &str) -> Result<String> {
        files::password(&self.passwords_dir().join(user))
    }

    /// Makes this process the folder's only owner, until the returned file is closed.
    pub async fn claim(&self) -> Result<File> {
        files::create_private_dir(&self.0).with_context(|| format!("cannot create {}", self.0.display()))?;
        let lock = self.open(OWNER)?;
        ensure!(
            lock_within(&lock, DYING_OWNER).await?,
            "{} is in use by another kasir (process {}); stop that one, or use another data folder",
            self.0.display(),
            self.read(OWNER).unwrap_or_default().trim()
        );
        fs::write(self.0.join(OWNER), std::process::id().to_string())?;
        Ok(lock)
    }

    pub fn launch(&self) -> Option<Launch> {
        serde_json::from_str(&self.read(LAUNCH)?).ok()
    }

    pub fn record(&self, launch: &Launch) -> Result<()> {
        files::replace(&self.0, LAUNCH, &serde_json::to_vec(launch)?)
    }

    /// The id that the latest server had, which may be someone else's by now.
    pub fn recorded_pid(&self) -> Option<Pid> {
        self.read(PID)?.lines().next()?.parse().ok().filter(|&pid| pid > 1).map(Pid::from_raw)
    }

    /// The process that is this folder's server right now.
    pub fn server_pid(&self) -> Result<Option<Pid>> {
        let path = self.0.join(PID);
        let file = match File::open(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            opened => opened.with_context(|| format!("cannot open {}", path.display()))?,
        };
        let locked = matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock));
        let is_named = |pid: &Pid| self.launch().is_some_and(|launch| command_line(*pid).contains(&launch.name));
        Ok(self.recorded_pid().filter(|pid| locked && is_named(pid)))
    }

    /// The port of a server that is running and has finished starting.
    pub fn serving_port(&self) -> Result<Option<u16>> {
        Ok(self.server_pid()?.and(self.launch()).filter(|launch| launch.ready).map(|launch| launch.port))
    }

    /// `server.pid`, locked, if the latest server and all its workers are gone within `patience`.
    pub async fn vacated_within(&self, patience: Duration) -> Result<Option<File>> {
        let file = self.open(PID)?;
        Ok(lock_within(&file, patience).await?.then_some(file))
    }

    pub fn start_log(&self) -> Result<File> {
        if self.log_path().exists() {
            fs::rename(self.log_path(), self.0.join(PREVIOUS_LOG))?;
        }
        self.open(LOG)
    }

    pub fn log_path(&self) -> PathBuf {
        self.0.join(LOG)
    }

    pub fn log(&self) -> String {
        self.read(LOG).unwrap_or_default()
    }

    fn read(&self, name: &str) -> Option<String> {
        Some(String::from_utf8_lossy(&fs::read(self.0.join(name)).ok()?).into_owned())
    }

    fn open(&self, name: &str) -> Result<File> {
        let path = self.0.join(name);
        let opened = OpenOptions::new().create(true).append(true).mode(0o600).open(&path);
        opened.with_context(|| format!("cannot open {}", path.display()))
    }
}

async fn lock_within(file: &File, patience: Duration) -> Result<bool> {
    let deadline = Instant::now() + patience;
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(true),
            Err(TryLockError::WouldBlock) if Instant::now() < deadline => sleep(POLL).await,
            Err(TryLockError::WouldBlock) => return Ok(false),
            Err(TryLockError::Error(error)) => return Err(error).context("cannot lock a file"),
        }
    }
}

/// Empty if there is no such process.
fn command_line(pid: Pid) -> String {
    let bytes = if cfg!(target_os = "linux") {
        fs::read(format!("/proc/{pid}/cmdline"))
    } else {
        let ps = std::process::Command::new("ps").args(["-ww", "-o", "command=", "-p", &pid.to_string()]).output();
        ps.map(|output| output.stdout)
    };
    String::from_utf8_lossy(&bytes.unwrap_or_default()).into_owned()
}
