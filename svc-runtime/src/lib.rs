//! What every kasir service runs on. It knows nothing about stock or payments.
//!
//! Events, HTTP commands, timers and workers' results all take one path: load a batch's rows, fold the batch through
//! the service's pure [`Rules`], write the net change and the outbox in one statement, commit, and only then publish,
//! acknowledge, reply and start outside calls.
//!
//! A service implements [`Rules`], [`Service`] for its SQL and outside calls, and [`Blueprint`] for its settings and
//! routes. One that holds something scarce for an order implements [`hold::Resource`] in place of the first two.

pub mod broker;
mod context;
pub mod db;
mod description;
mod engine;
pub mod hold;
mod host;
pub mod http;
pub mod journal;
pub mod parked;
mod process;
mod rules;
mod service;
pub mod settings;
pub mod telemetry;

pub use context::Context;
pub use description::{Blueprint, Description};
pub use engine::{App, Folded, Loaded, fold_inputs};
pub use host::{Host, Plan};
pub use process::{install_tls_provider, raise_file_limit, run, serve_alone, stop_signal};
pub use rules::{Anomaly, Attention, Book, Effects, Entry, Input, Rules, Turn, apply};
pub use service::{Change, CommandOf, Commit, JobOf, ReplyOf, Service, SharedOf, StateOf};

use std::time::Duration;

use chrono::SubsecRound;
use shared_events::Time;

/// The time, to the microsecond that PostgreSQL keeps.
pub fn now() -> Time {
    chrono::Utc::now().trunc_subsecs(6)
}

/// The pause after `failures` in a row: it doubles from `first` up to `longest`.
pub fn backoff(failures: u32, first: Duration, longest: Duration) -> Duration {
    first.saturating_mul(2_u32.saturating_pow(failures.saturating_sub(1))).min(longest)
}
