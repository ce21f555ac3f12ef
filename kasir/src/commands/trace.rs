use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{ArgMatches, FromArgMatches};
use order_svc::progress::{self, Progress};
use order_svc::report;
use serde::Serialize;
use shared_events::{Order, OrderId, STREAM, order_subject};
use svc_runtime::settings::Settings;
use url::Url;

use crate::output::Format;
use crate::{instance, timeline};

#[derive(clap::Args)]
pub struct Options {
    /// The order's id, or its last eight characters, which its e-mails give
    order_id: String,
    #[command(flatten)]
    format: Format,
}

#[derive(Serialize)]
struct Trace {
    order: Order,
    #[serde(flatten)]
    progress: Progress,
    nats_command: String,
}

pub async fn run(Options { order_id: wanted, format }: Options, matches: &ArgMatches) -> Result<ExitCode> {
    let pool = instance::database(matches, &order_svc::DESCRIPTION).await?;
    let missing = || format!("there is no order {wanted}");
    let order_id = report::identify(&pool, &wanted).await?.with_context(missing)?;
    let (order, progress) = progress::read(&pool, order_id).await?.with_context(missing)?;
    let trace = Trace { order, progress, nats_command: nats_command(&Settings::from_arg_matches(matches)?, order_id) };
    format.print(&trace, || {
        format!(
            "{}\n\nThe same events, from the broker:\n  {}",
            timeline::render(&trace.order, &trace.progress),
            trace.nats_command
        )
    })?;
    Ok(ExitCode::SUCCESS)
}

/// It names where the private server's password is kept, and never shows a secret.
pub fn nats_command(settings: &Settings, order_id: OrderId) -> String {
    let urls = settings.broker_urls("developer").unwrap_or_default();
    let server = urls.split(',').next().and_then(|url| Url::parse(url).ok()).filter(Url::has_host).map(|mut url| {
        _ = (url.set_username(""), url.set_password(None));
        url
    });
    let access = match server {
        Some(server) if settings.nats_url.is_none() => {
            let password = settings.nats_dir().join("passwords/developer").display().to_string().replace('\'', r"'\''");
            format!("NATS_URL={server} NATS_USER=developer NATS_PASSWORD=$(cat '{password}') ")
        }
        Some(server) => format!("NATS_URL={server} "),
        None => String::new(),
    };
    format!("{access}nats sub '{}' --stream {STREAM} --all", order_subject(order_id))
}
