use std::net::SocketAddr;
use std::process::ExitCode;

use anyhow::Result;
use clap::{ArgMatches, FromArgMatches};
use secrecy::SecretString;
use svc_runtime::settings::Settings;
use svc_runtime::stop_signal;

#[derive(clap::Args)]
pub struct Options {
    /// The gateway's own address. Its key is KASIR_SANDBOX_KEY, or else generated in the data folder
    #[arg(long, default_value = "127.0.0.1:8090", value_name = "ADDRESS")]
    gateway_listen: SocketAddr,
    /// Where payment-svc is served, to send it webhooks [default: none are sent]
    #[arg(long, value_name = "URL")]
    webhooks_to: Option<url::Url>,
}

pub async fn run(options: Options, matches: &ArgMatches) -> Result<ExitCode> {
    let (stop, settings) = (stop_signal()?, Settings::from_arg_matches(matches)?);
    let key = matches.get_one::<SecretString>("sandbox_key").cloned();
    let webhooks_to = options.webhooks_to.map(|url| url.as_str().trim_end_matches('/').to_owned());
    let (sandbox, _) =
        payment_svc::sandbox::start(&settings.data_dir, options.gateway_listen, key, webhooks_to).await?;
    tracing::info!(url = sandbox.url(), "ready");
    stop.await;
    sandbox.stop().await;
    Ok(ExitCode::SUCCESS)
}
