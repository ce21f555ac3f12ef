//! What every kasir binary does at its start and its end.

use std::io::IsTerminal;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Args, Command};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::EnvFilter;

use crate::settings::{self, Settings};
use crate::{Description, Plan};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// macOS refuses an unlimited number of open files.
const MOST_FILES: u64 = 65_536;

/// The whole `main` of a service's own binary.
pub fn serve_alone(service: Description) -> ExitCode {
    let command = Command::new(service.source).version(env!("CARGO_PKG_VERSION"));
    let about = format!("Runs kasir's {} by itself, until SIGTERM", service.source);
    let matches = settings::read((service.augment)(Settings::augment_args(command).about(about)));
    run("info", async move {
        let stop = stop_signal()?;
        let host = Plan::new(&[service], &matches).await?.start().await?;
        tracing::info!(service = service.source, address = %host.shop.address, mode = host.shop.mode(), "ready");
        host.serve(stop).await;
        Ok(ExitCode::SUCCESS)
    })
}

/// Sets up the process, runs `main`, and reports its error. `log_level` applies unless `RUST_LOG` is set.
pub fn run(log_level: &str, main: impl Future<Output = Result<ExitCode>>) -> ExitCode {
    init_logs(log_level);
    install_tls_provider();
    raise_file_limit();
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    if std::env::var_os("TOKIO_WORKER_THREADS").is_none() {
        // PostgreSQL and the broker need cores too. With one thread, though, they sit idle while it works.
        runtime.worker_threads(std::thread::available_parallelism().map_or(2, |cores| (cores.get() / 2).max(2)));
    }
    let result = runtime.enable_all().build().map_err(anyhow::Error::from).and_then(|runtime| runtime.block_on(main));
    result.unwrap_or_else(|error| {
        eprintln!("error: {}", describe(&error));
        ExitCode::FAILURE
    })
}

/// Each waiting shopper and each gateway call is a socket.
pub fn raise_file_limit() {
    if let Ok((soft, hard)) = getrlimit(Resource::RLIMIT_NOFILE) {
        _ = setrlimit(Resource::RLIMIT_NOFILE, soft.max(hard.min(MOST_FILES)), hard);
    }
}

pub fn install_tls_provider() {
    #[expect(deprecated, reason = "ring lacks post-quantum key exchange, but builds anywhere with a C compiler")]
    let _already_installed = rustls::crypto::ring::default_provider().install_default();
}

/// The chain of causes, without those that the error before them has already quoted.
fn describe(error: &anyhow::Error) -> String {
    error
        .chain()
        .skip(1)
        .map(ToString::to_string)
        .fold(error.to_string(), |text, cause| if text.contains(&cause) { text } else { format!("{text}: {cause}") })
}

/// Resolves at SIGTERM or SIGINT. From this call on, neither kills the process.
pub fn stop_signal() -> Result<impl Future<Output = ()> + Send> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        tracing::info!("stopping");
    })
}

/// Text for a terminal, and a JSON object a line for anything else.
fn init_logs(level: &str) {
    let libraries = if level == "error" { level } else { "warn" };
    let default = || EnvFilter::new(format!("{level},async_nats={libraries},sqlx={libraries}"));
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| default());
    let logs = tracing_subscriber::fmt().with_env_filter(filter).with_writer(std::io::stderr).with_target(false);
    if std::io::stderr().is_terminal() { logs.init() } else { logs.json().flatten_event(true).init() }
}
