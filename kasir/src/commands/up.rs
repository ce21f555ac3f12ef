use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Result;
use clap::ArgMatches;
use svc_runtime::settings::Shop;
use svc_runtime::{Host, Plan, stop_signal};

use crate::instance::Instance;
use crate::servers::Servers;
use crate::{SERVICES, console};

pub async fn run(matches: &ArgMatches) -> Result<ExitCode> {
    serve_while(matches, |shop, _| async move {
        let (url, data_dir) = (svc_runtime::http::own_url(shop.address), shop.data_dir.display());
        tracing::info!(url, console = format!("{url}{}", console::PATH), mode = shop.mode(), currency = %shop.currency, %data_dir, "ready");
        std::future::pending().await
    })
    .await
    .map(|stopped| stopped.unwrap_or(ExitCode::SUCCESS))
}

/// Runs the whole shop beside `task`, and stops both in good order. None if a signal came before the task ended.
pub async fn serve_while<T, F>(matches: &ArgMatches, task: impl FnOnce(Arc<Shop>, Instance) -> F) -> Result<Option<T>>
where
    F: Future<Output = Result<T>>,
{
    let mut signal = std::pin::pin!(stop_signal()?);
    let plan = Plan::new(&SERVICES, matches).await?;
    let mut servers = Servers::start(&plan.settings, matches).await?;
    let mut outcome = Ok(None);
    let started = tokio::select! {
        host = start(plan) => host.map(Some),
        () = &mut signal => Ok(None),
    };
    match started {
        Ok(Some(host)) => {
            let task = task(host.shop.clone(), Instance::of(&host.contexts));
            let stop = async {
                tokio::select! {
                    ended = task => outcome = ended.map(Some),
                    error = servers.supervise() => outcome = Err(error),
                    () = signal => {}
                }
            };
            host.serve(stop).await;
        }
        not_started => outcome = not_started.map(|_| None),
    }
    servers.stop().await;
    outcome
}

async fn start(plan: Plan) -> Result<Host> {
    let settings = plan.settings.clone();
    let mut host = plan.start().await?;
    let (broker, url) = (host.contexts[0].broker.client.clone(), svc_runtime::http::own_url(host.shop.address));
    host.router = host.router.merge(console::routes(settings, Instance::of(&host.contexts), broker, &url).await?);
    Ok(host)
}
