//! The commands that read the services' journals.

use std::process::ExitCode;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::ArgMatches;
use futures::future::try_join_all;
use serde_json::json;
use shared_events::Time;
use svc_runtime::{journal, now};

use crate::instance::Instance;
use crate::output::{Format, past_time, plural, progress};

/// How long a replay may make no progress before the command stops waiting for it.
const PATIENCE: Duration = Duration::from_secs(20);

#[derive(clap::Subcommand)]
pub enum SagaLog {
    /// Project saga_log again from the journal, beside live traffic
    Rebuild(Format),
}

#[derive(clap::Args)]
pub struct Replay {
    /// From when: 2h, 2027-01-02 or an RFC 3339 time
    #[arg(long, value_parser = past_time, value_name = "TIME")]
    since: Time,
    #[command(flatten)]
    format: Format,
}

pub async fn saga_log(SagaLog::Rebuild(format): SagaLog, matches: &ArgMatches) -> Result<ExitCode> {
    let instance = Instance::find(matches).await?;
    let pools = || instance.services.iter().map(|(_, pool)| pool);
    let pages: i64 = try_join_all(pools().map(journal::count)).await?.into_iter().sum();
    let (bar, events) = (progress("Projecting", Some(pages as u64)), AtomicUsize::new(0));
    let step = |pages, projected| {
        bar.inc(pages as u64);
        events.fetch_add(projected, Relaxed);
    };
    let orders = instance.pool(&order_svc::DESCRIPTION);
    try_join_all(pools().map(|pool| order_svc::saga_log::rebuild(orders, pool, step))).await?;
    drop(bar);
    let events = events.into_inner();
    format.print(&json!({"events": events}), || format!("Projected {}.", plural(events, "event")))?;
    Ok(ExitCode::SUCCESS)
}

/// Marks the pages as unpublished. Each service's own relay then publishes them, under its own broker user.
pub async fn replay(Replay { since, format }: Replay, matches: &ArgMatches) -> Result<ExitCode> {
    let (instance, until) = (Instance::find(matches).await?, now());
    let pools = || instance.services.iter().map(|(_, pool)| pool);
    let marked = try_join_all(pools().map(|pool| journal::republish_from(pool, journal::first_id_at(since)))).await?;
    let total: u64 = marked.into_iter().sum();

    let (bar, mut left, mut moved) = (progress("Publishing", Some(total)), total, Instant::now());
    while left > 0 {
        tokio::time::sleep(Duration::from_millis(200)).await;
        let waiting: i64 = try_join_all(pools().map(|pool| journal::unpublished(pool, until))).await?.into_iter().sum();
        if (waiting as u64) < left {
            (left, moved) = (waiting as u64, Instant::now());
        }
        bar.set_position(total - left);
        ensure!(
            moved.elapsed() < PATIENCE,
            "{left} of {total} outbox rows wait for their service or the broker, and go out when both run"
        );
    }
    drop(bar);
    format.print(&json!({"outbox_rows": total}), || format!("Published {} again.", plural(total, "outbox row")))?;
    Ok(ExitCode::SUCCESS)
}
