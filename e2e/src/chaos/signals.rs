//! Pausing and killing the run's own processes.

use anyhow::{Context, Result};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tokio::process::Command;

/// Processes that are stopped until this is dropped, so that an interrupted run leaves none frozen.
#[derive(Default)]
pub struct Paused(Vec<u32>);

impl Paused {
    pub fn add(&mut self, pids: impl IntoIterator<Item = u32>) {
        for pid in pids {
            send(pid, Signal::SIGSTOP);
            self.0.push(pid);
        }
    }

    /// The parent stops first. It can then neither start a child nor reap one, so the children's ids stay theirs.
    pub async fn add_family(&mut self, parent: u32) -> Result<Vec<u32>> {
        self.add([parent]);
        let listing = Command::new("pgrep").args(["-P", &parent.to_string()]).output().await;
        let listing = String::from_utf8(listing.context("cannot run pgrep")?.stdout)?;
        let children: Vec<u32> = listing.lines().map(str::parse).collect::<Result<_, _>>()?;
        self.add(children.iter().copied());
        Ok(children)
    }

    pub fn kill(mut self) {
        self.0.drain(..).rev().for_each(|pid| send(pid, Signal::SIGKILL));
    }
}

impl Drop for Paused {
    fn drop(&mut self) {
        self.0.iter().rev().for_each(|pid| send(*pid, Signal::SIGCONT));
    }
}

/// A process that has just ended needs no signal.
pub fn send(pid: u32, signal: Signal) {
    _ = kill(Pid::from_raw(pid.cast_signed()), signal);
}
