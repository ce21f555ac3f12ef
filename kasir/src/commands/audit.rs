use std::process::ExitCode;

use anyhow::Result;
use clap::{ArgMatches, FromArgMatches};
use payment_svc::{PaymentSettings, reconcile};
use shared_events::Time;
use svc_runtime::settings::Settings;

use crate::audit;
use crate::instance::Instance;
use crate::output::{Format, exit_code, past_time, progress};

#[derive(clap::Args)]
pub struct Options {
    /// Also compare each payment with the gateway's own records
    #[arg(long)]
    gateway: bool,
    /// Compare only the payments of orders placed since then: 2h, 2027-01-02 or an RFC 3339 time
    #[arg(long, requires = "gateway", value_parser = past_time, value_name = "TIME")]
    since: Option<Time>,
    #[command(flatten)]
    format: Format,
}

pub async fn run(options: Options, matches: &ArgMatches) -> Result<ExitCode> {
    let (settings, instance) = (Settings::from_arg_matches(matches)?, Instance::find(matches).await?);
    let mut report = audit::run(&instance, settings.alert_after).await?;
    if options.gateway {
        let (pool, accounts) = (instance.pool(&payment_svc::DESCRIPTION), PaymentSettings::from_arg_matches(matches)?);
        let bar = progress("Payments compared", None);
        let step = |payments| bar.inc(payments as u64);
        let (compared, violations) =
            reconcile::compare(pool, &accounts, &settings.data_dir, options.since, step).await?;
        report.compared_with_gateway = Some(compared);
        violations.into_iter().for_each(|violation| report.add(violation));
    }
    options.format.print(&report, || report.to_string())?;
    Ok(exit_code(report.ok))
}
