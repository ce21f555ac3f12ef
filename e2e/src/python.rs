//! Other people's implementations, which run from the virtualenv that `./run which python` makes.

use std::path::Path;
use std::process::Stdio;
use std::sync::{Arc, Mutex};

use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, Command};

use crate::{PATIENCE, until};

/// The virtualenv's interpreter, in `e2e/python`. It dies with its test.
pub async fn python() -> Command {
    let e2e = Path::new(env!("CARGO_MANIFEST_DIR"));
    let found = Command::new(e2e.join("../run")).args(["which", "python"]).output().await.unwrap();
    assert!(found.status.success(), "{}", String::from_utf8_lossy(&found.stderr));
    let mut command = Command::new(String::from_utf8(found.stdout).unwrap().trim_end());
    command.current_dir(e2e.join("python")).kill_on_drop(true);
    command
}

/// A server that prints `{"port": N}`, and then what it receives, as lines of JSON.
pub struct Peer {
    pub port: u16,
    child: Child,
    received: Arc<Mutex<Vec<Value>>>,
}

impl Peer {
    pub async fn start(command: &mut Command) -> Self {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
        let first = tokio::time::timeout(PATIENCE, lines.next_line()).await.expect("it did not start").unwrap();
        let first: Value = serde_json::from_str(&first.expect("it has exited")).unwrap();
        let received = Arc::<Mutex<Vec<Value>>>::default();
        let shared = received.clone();
        tokio::spawn(async move {
            while let Ok(Some(line)) = lines.next_line().await {
                shared.lock().unwrap().push(serde_json::from_str(&line).unwrap());
            }
        });
        Self { port: first["port"].as_u64().unwrap() as u16, child, received }
    }

    pub fn received(&self) -> Vec<Value> {
        self.received.lock().unwrap().clone()
    }

    /// Waits until it has received at least so many things, and returns them all.
    pub async fn at_least(&self, count: usize) -> Vec<Value> {
        until(&format!("{count} have arrived"), async || self.received(), |all| all.len() >= count).await
    }

    /// Writes a line to its standard input.
    pub async fn nudge(&mut self) {
        self.child.stdin.as_mut().unwrap().write_all(b"\n").await.unwrap();
    }
}
