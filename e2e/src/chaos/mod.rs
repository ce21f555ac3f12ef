//! A shop under load and a seeded schedule of faults. `docs/chaos.md` is the reference.

mod checks;
mod cluster;
mod evidence;
mod inject;
mod leaders;
mod load;
mod probes;
mod proxy;
mod report;
mod schedule;
mod script;
mod shopper;
mod signals;
mod site;

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use chrono::Utc;
use clap::{ValueEnum, value_parser};
use svc_runtime::settings::duration;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

pub use self::evidence::Evidence;
use self::evidence::Played;
use self::probes::Probes;
pub use self::proxy::{Condition, Line};
pub use self::schedule::Kind;
use self::schedule::Round;
use self::site::Site;
use crate::PATIENCE;

/// Between one round's recovery and the next round.
const CALM: Duration = Duration::from_millis(500);
/// Until rounds have been timed.
const USUAL_ROUND: Duration = Duration::from_secs(7);

#[derive(clap::Args)]
pub struct Options {
    /// How many orders to place, at least
    #[arg(long, default_value_t = 5_000, value_parser = value_parser!(u32).range(1..=5_000_000))]
    pub orders: u32,
    /// How many faults to inject
    #[arg(long, default_value_t = Kind::value_variants().len() as u16)]
    pub faults: u16,
    /// The most faults in one round
    #[arg(long, default_value_t = 4, value_parser = value_parser!(u8).range(1..), value_name = "FAULTS")]
    pub together: u8,
    /// Inject only these kinds of fault, with commas [default: all]
    #[arg(long, value_delimiter = ',', value_name = "KINDS")]
    pub only: Vec<Kind>,
    /// Decides the faults and the shoppers
    #[arg(long, default_value_t = fastrand::u64(..), hide_default_value = true)]
    pub seed: u64,
    /// An unpaid order's life, which a good order must never reach
    #[arg(long, default_value = "3m", value_parser = duration, value_name = "DURATION")]
    pub order_timeout: Duration,
    /// The run stops and fails after this long
    #[arg(long, default_value = "40m", value_parser = duration, value_name = "DURATION")]
    pub time_limit: Duration,
}

/// Keeps the servers' data and every log in `dir`. Dropping the future stops all that it started.
pub async fn run(options: &Options, dir: &Path) -> Result<Evidence> {
    let mut site = Site::start(dir, options.order_timeout).await?;
    let evidence = timeout(options.time_limit, exercise(&mut site, options)).await;
    site.stop().await;
    evidence.context("the run reached its time limit")?
}

async fn exercise(site: &mut Site, options: &Options) -> Result<Evidence> {
    let mut rng = fastrand::Rng::with_seed(options.seed);
    let rounds = schedule::draw(&mut rng.fork(), &options.only, options.faults.into(), options.together.into());
    timeout(PATIENCE, site.ready()).await.context("the services did not start")??;
    script::stock_up(&site.api, options.orders).await;
    println!(
        "Seed {}: {} faults in {} rounds, on {}",
        options.seed,
        options.faults,
        rounds.len(),
        site.cluster.version
    );

    let (time_left, expected) = watch::channel(USUAL_ROUND * rounds.len() as u32);
    let (sender, sent) = watch::channel(0);
    let load = load::run((site.api.clone(), site.gateway.clone()), (rng, options.orders), expected, sender);
    let (mut records, (played, probes)) = tokio::try_join!(load, play(site, rounds, time_left, sent))?;
    records.extend(probes.records().await);

    println!("Waiting for {} orders to settle", records.len());
    let settled = timeout(options.order_timeout + PATIENCE, evidence::settle(site)).await;
    settled.context("some orders or refunds never settled")??;
    println!("Auditing");
    evidence::gather(site, options.orders, played, records).await
}

async fn play(
    site: &mut Site,
    rounds: Vec<Round>,
    time_left: watch::Sender<Duration>,
    sent: watch::Receiver<u32>,
) -> Result<(Vec<Played>, Probes)> {
    let (mut played, mut probes) = (Vec::new(), Probes::default());
    let (started, count, api, gateway) = (Instant::now(), rounds.len() as u32, site.api.clone(), site.gateway.clone());
    let monitors = site.cluster.monitors.clone();
    for (round, number) in rounds.into_iter().zip(1..) {
        sleep(CALM).await;
        let faults = round.faults.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ");
        let began = Utc::now();
        inject::play(site, &round).await?;

        let (ended, mended) = (Utc::now(), Instant::now());
        let resumed = async {
            tokio::try_join!(site.ready(), probes.until_one_settles(&api, &gateway)).map(|_| mended.elapsed())
        };
        let resumed = async { tokio::try_join!(resumed, async { Ok(leaders::elected(&monitors).await - mended) }) };
        let resumed = timeout(PATIENCE, resumed).await.context("work did not resume").flatten();
        let (resumed_after, elected_after) =
            resumed.with_context(|| format!("after {faults}, mended at {}", ended.format("%T%.3f")))?;
        println!(
            "{} round {number}/{count}, {} orders: resumed {:.1} s (elections {:.1} s) after {:.1} s of {faults}",
            ended.format("%T"),
            *sent.borrow(),
            resumed_after.as_secs_f64(),
            elected_after.as_secs_f64(),
            (ended - began).as_seconds_f64(),
        );
        played.push(Played { round, began, ended, elected_after, resumed_after });
        let usual_round = (started.elapsed() + 3 * USUAL_ROUND) / (number + 3);
        time_left.send_replace(usual_round * (count - number));
    }
    Ok((played, probes))
}
