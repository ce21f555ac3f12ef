//! `kasir bench`: loads a sandbox shop on this machine with generated baskets.

mod tally;
mod workload;

use std::cell::RefCell;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::{ArgMatches, FromArgMatches, value_parser};
use futures::stream::{FuturesUnordered, StreamExt, TryStreamExt};
use shared_events::Currency;
use svc_runtime::settings::{Settings, duration};

use self::tally::{Outcome, Report, Tally};
use self::workload::{Shop, Workload};
use crate::cli;
use crate::client::Client;
use crate::commands::up;
use crate::output::{Format, exit_code, progress};

const LONGEST: Duration = Duration::from_hours(1);

#[derive(clap::Args)]
pub struct Options {
    #[arg(long, value_enum, default_value_t)]
    workload: Workload,
    /// How many shoppers order at once; with --rate, the most that may be waiting
    #[arg(long, default_value_t = 1024, value_parser = value_parser!(u32).range(1..=15_000))]
    connections: u32,
    /// Orders a second, whether or not earlier ones are answered [default: each shopper orders again when answered]
    #[arg(long, value_parser = value_parser!(u32).range(1..=100_000))]
    rate: Option<u32>,
    /// How long to go on, at most an hour [default: 10s, or until --orders]
    #[arg(long, value_parser = duration, value_name = "DURATION")]
    duration: Option<Duration>,
    /// Stop after this many checkouts
    #[arg(long, value_parser = value_parser!(u32).range(1..=10_000_000))]
    orders: Option<u32>,
    #[command(flatten)]
    format: Format,
}

/// Loads the shop at `KASIR_LISTEN`, or if none is there, one of its own in a temporary folder.
pub async fn run(options: Options, matches: &ArgMatches) -> Result<ExitCode> {
    let settings = Settings::from_arg_matches(matches)?;
    let address = tokio::net::lookup_host(&settings.listen).await?.next().context("KASIR_LISTEN names no address")?;
    ensure!(address.ip().is_loopback() || address.ip().is_unspecified(), "bench loads only a shop on this machine");
    let report = if tokio::net::TcpStream::connect(address).await.is_ok() {
        let client = Client::new(address, &settings.keys()?.admin_keys()[0])?;
        client
            .get("/sandbox/stats")
            .await
            .with_context(|| format!("what runs at {address} is not this sandbox shop"))?;
        Some(measure(client, settings.currency.unwrap_or(Currency::IDR), &options).await?)
    } else {
        let (matches, _scratch) = cli::throwaway_sandbox()?;
        let options = &options;
        up::serve_while(&matches, |shop, _| async move {
            measure(Client::new(shop.address, &shop.keys.admin_keys()[0])?, shop.currency, options).await
        })
        .await?
    };
    let report = report.context("stopped before the end")?;
    options.format.print(&report, || report.to_string())?;
    Ok(exit_code(report.errors == 0))
}

async fn measure(client: Client, currency: Currency, options: &Options) -> Result<Report> {
    let shop = Shop::stock(client, currency, options.workload).await?;
    let usual = if options.orders.is_some() { LONGEST } else { Duration::from_secs(10) };
    let (started, limit) = (Instant::now(), options.duration.unwrap_or(usual).min(LONGEST));
    let (tally, bar) = (RefCell::new(Tally::new(started)), progress("Checkouts", options.orders.map(u64::from)));

    // Each checkout's latency counts from when it was due, so a slow answer cannot hide the wait behind it.
    let due = |number: u32| options.rate.map(|rate| started + Duration::from_secs(number.into()) / rate);
    let numbers = RefCell::new(0..options.orders.unwrap_or(u32::MAX));
    let next = || numbers.borrow_mut().next().map(|number| (number, due(number).unwrap_or_else(Instant::now)));
    let shopper = async || {
        while let Some((number, due)) =
            next().filter(|(_, due)| due.max(&Instant::now()).duration_since(started) < limit)
        {
            if due > Instant::now() {
                tokio::time::sleep_until(due.into()).await;
            }
            let outcome = shop.order(number).await.unwrap_or_else(|error| Outcome::Error(format!("{error:#}")));
            tally.borrow_mut().add(outcome, due);
            bar.inc(1);
        }
    };
    (0..options.connections).map(|_| shopper()).collect::<FuturesUnordered<_>>().count().await;
    shop.settle().await?;
    Ok(tally.into_inner().report())
}

/// Runs a few at a time, and stops at the first error.
async fn each<F: Future<Output = Result<()>>>(jobs: impl Iterator<Item = F>) -> Result<()> {
    futures::stream::iter(jobs).buffer_unordered(16).try_collect().await
}
