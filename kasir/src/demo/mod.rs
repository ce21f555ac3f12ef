//! `kasir demo`: a sandbox shop, with real orders going down each path.

mod scenes;

use std::process::ExitCode;

use anyhow::Result;
use clap::FromArgMatches;
use svc_runtime::settings::Settings;

pub use self::scenes::Stage;
use crate::client::Client;
use crate::commands::{trace, up};
use crate::output::{exit_code, line};
use crate::{audit, cli, console};

#[derive(clap::Args)]
pub struct Options {
    /// Keep the shop running afterwards, in the usual data folder and on the usual port
    #[arg(long)]
    stay: bool,
}

pub async fn run(Options { stay }: Options) -> Result<ExitCode> {
    let (throwaway, _scratch) = cli::throwaway_sandbox()?;
    let matches = if stay { cli::sandbox_with(&[])? } else { throwaway };
    let settings = Settings::from_arg_matches(&matches)?;

    line("Starting a sandbox shop: six services, PostgreSQL and NATS JetStream.");
    let played = up::serve_while(&matches, |shop, instance| async move {
        let client = Client::new(shop.address, &shop.keys.admin_keys()[0])?;
        let stage = Stage { client: client.clone(), instance: instance.clone(), currency: shop.currency };
        let first_order = stage.play().await?;

        let report = audit::run(&instance, shop.alert_after).await?;
        line(format!("\n== The audit\n{report}\n"));
        if !(stay && report.ok) {
            line("To keep the shop running, and see these orders in its console, run the demo with --stay.");
            return Ok(report.ok);
        }
        let (url, keys) = (&client.base, shop.data_dir.display());
        line(format!(
            "The shop is running at {url} until Ctrl-C. Its generated keys are {keys}/api-key and {keys}/admin-key."
        ));
        line(format!("Follow the first order on the broker:\n  {}", trace::nats_command(&settings, first_order)));
        let key = if settings.admin_key.is_some() {
            "KASIR_ADMIN_KEY".into()
        } else {
            format!("the output of: cat {keys}/admin-key")
        };
        line(format!("\nOpen the console, and place an order of your own in its Shop tab:\n  {url}{}", console::PATH));
        line(format!("Log in with {key}"));
        std::future::pending().await
    });
    Ok(exit_code(played.await?.unwrap_or(stay)))
}
