//! The binaries under test, as children that die with their test.

use std::collections::BTreeMap;
use std::fs::File;
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;
use tokio::process::{Child, Command};

use crate::{Api, PATIENCE, eventually};

/// The binary in `KASIR_BIN_DIR`, or else in the nearest folder above this program that has it.
pub fn binary(name: &str) -> PathBuf {
    let dirs = match std::env::var_os("KASIR_BIN_DIR") {
        Some(dir) => vec![dir.into()],
        None => std::env::current_exe().unwrap().ancestors().map(PathBuf::from).collect(),
    };
    let found = dirs.into_iter().map(|dir| dir.join(name)).find(|path| path.is_file());
    found.unwrap_or_else(|| panic!("{name} is missing: run `cargo build --workspace --bins`"))
}

/// Below the range that the kernel hands out, so that it stays free while a process restarts.
pub fn free_port() -> u16 {
    let mut ports = std::iter::repeat_with(|| fastrand::u16(12_000..32_000));
    ports.find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok()).unwrap()
}

pub(crate) fn command(name: &str, env: &BTreeMap<String, String>) -> Command {
    let mut command = Command::new(binary(name));
    // The developer's own settings must not reach a test.
    for (variable, _) in std::env::vars().filter(|(name, _)| name.starts_with("KASIR_") || name.starts_with("OTEL_")) {
        if variable != "KASIR_NATS_SERVER_BIN" {
            command.env_remove(variable);
        }
    }
    command.envs(env).stdin(Stdio::null()).kill_on_drop(true);
    command
}

/// What a command that has ended printed.
#[derive(Debug)]
pub struct Output {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    pub async fn of(name: &str, args: &[&str], env: &BTreeMap<String, String>) -> Self {
        Self::of_command(command(name, env).args(args)).await
    }

    pub async fn of_command(command: &mut Command) -> Self {
        let output = tokio::time::timeout(2 * PATIENCE, Self::however_long(command)).await;
        output.unwrap_or_else(|_| panic!("{command:?} did not end"))
    }

    pub(crate) async fn however_long(command: &mut Command) -> Self {
        let output = command.kill_on_drop(true).output().await.unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self { code: output.status.code(), stdout: text(output.stdout), stderr: text(output.stderr) }
    }

    #[track_caller]
    pub fn ok(self) -> Self {
        assert_eq!(self.code, Some(0), "{}{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|_| panic!("not JSON: {self:?}"))
    }
}

/// A server that can be killed and started again on the same port.
pub struct Process {
    /// The binary's name.
    pub name: String,
    pub port: u16,
    pub env: BTreeMap<String, String>,
    args: Vec<String>,
    log: PathBuf,
    child: Option<Child>,
}

impl Process {
    pub fn new(name: &str, args: &[&str], port: u16, mut env: BTreeMap<String, String>, log_dir: &Path) -> Self {
        env.insert("KASIR_LISTEN".into(), format!("127.0.0.1:{port}"));
        let (args, log) = (args.iter().map(ToString::to_string).collect(), log_dir.join(format!("{name}-{port}.log")));
        Self { name: name.into(), port, env, args, log, child: None }
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    pub fn spawn(&mut self) {
        let log = File::options().create(true).append(true).open(&self.log).unwrap();
        let mut command = command(&self.name, &self.env);
        self.child = Some(command.args(&self.args).stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap());
    }

    pub async fn ready(&mut self) {
        let api = Api::at(&self.url());
        eventually(&format!("{} is ready", self.name), async || {
            assert!(self.is_running(), "{} has exited:\n{}", self.name, self.log());
            api.try_send(api.request("GET", "/readyz")).await.is_ok_and(|answer| answer.status == 200)
        })
        .await;
    }

    pub async fn start(&mut self) {
        self.spawn();
        self.ready().await;
    }

    pub fn is_running(&mut self) -> bool {
        self.child.as_mut().is_some_and(|child| child.try_wait().unwrap().is_none())
    }

    pub fn pid(&self) -> Option<u32> {
        self.child.as_ref()?.id()
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.pid().expect("it is running") as i32), signal).unwrap();
    }

    /// `kill -9`.
    pub async fn kill(&mut self) {
        self.child.take().expect("it is running").kill().await.unwrap();
    }

    /// SIGTERM, and the wait for it to take effect.
    pub async fn stop(&mut self) -> ExitStatus {
        self.signal(Signal::SIGTERM);
        let mut child = self.child.take().unwrap();
        tokio::time::timeout(PATIENCE, child.wait()).await.expect("it did not stop").unwrap()
    }

    pub fn log(&self) -> String {
        std::fs::read_to_string(&self.log).unwrap_or_default()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            eprintln!("--- {} on {}\n{}", self.name, self.port, lines[lines.len().saturating_sub(25)..].join("\n"));
        }
    }
}
