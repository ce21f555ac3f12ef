use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use axum::routing::get;
use clap::{ArgMatches, FromArgMatches};
use svc_runtime::settings::Settings;
use svc_runtime::{broker, http, stop_signal};

use crate::console;
use crate::instance::Instance;

/// At a stop: how long requests in hand get to finish.
const GRACE: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Options {
    /// Where every service's routes are served, such as the reverse proxy in front of them
    #[arg(long, env = "KASIR_API_URL", value_name = "URL")]
    api_url: url::Url,
}

pub async fn run(Options { api_url }: Options, matches: &ArgMatches) -> Result<ExitCode> {
    let (stop, settings) = (stop_signal()?, Settings::from_arg_matches(matches)?);
    let listener =
        http::listen(&settings.listen).await.with_context(|| format!("cannot listen on {}", settings.listen))?;
    let instance = Instance::find(matches).await?;
    // The console is wanted most when something is down, so it starts without the broker.
    let (servers, options) = broker::connect_options(&settings.broker_urls("developer")?)?;
    let broker = options.name("kasir console").retry_on_initial_connect().connect(servers).await?;

    let routes = console::routes(settings, instance, broker, api_url.as_str()).await?;
    let routes = routes.route("/healthz", get(async || "ok")).route("/readyz", get(async || "ok"));
    tracing::info!(url = http::own_url(listener.local_addr()?) + console::PATH, "ready");
    _ = tokio::time::timeout(GRACE, http::serve(listener, routes, stop).await.shutdown()).await;
    Ok(ExitCode::SUCCESS)
}
