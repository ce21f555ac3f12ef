//! The command line. Every command takes every setting, and finds a running instance from them.

use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::{ArgMatches, Args, FromArgMatches, Subcommand};
use clap_complete::Shell;
use svc_runtime::settings::{self, Settings};
use tempfile::TempDir;

use crate::commands::{audit, catalogue, console, journal, parked, sandbox, trace, up};
use crate::{SERVICES, bench, demo};

#[derive(Subcommand)]
pub enum Command {
    /// Walk orders down each path of a sandbox shop, and audit it
    Demo(demo::Options),
    /// Run every service in one process on one port, until SIGTERM
    Up,
    /// Serve the console alone, beside services that run separately
    Console(console::Options),
    /// Show one order's timeline
    Trace(trace::Options),
    /// Check the promises; exit 1 if any is broken
    Audit(audit::Options),
    /// See and answer what waits for a person
    #[command(subcommand)]
    Parked(parked::Action),
    /// Look after the saga_log table
    #[command(subcommand)]
    SagaLog(journal::SagaLog),
    /// Publish the journal again
    Replay(journal::Replay),
    /// Load products and stock from CSV, all or nothing
    Import(catalogue::Import),
    /// Write products and stock as CSV
    Export(catalogue::Export),
    /// Load a sandbox shop with generated baskets, and report throughput and latency
    Bench(bench::Options),
    /// Run the sandbox gateway alone, for replicas to share
    Sandbox(sandbox::Options),
    /// Print a shell's completion script
    Completions { shell: Shell },
}

pub fn definition() -> clap::Command {
    let settings = SERVICES
        .iter()
        .fold(Settings::augment_args(clap::Command::new("kasir")), |command, service| (service.augment)(command));
    Command::augment_subcommands(settings.mut_args(|setting| setting.global(true)).next_help_heading(None))
        .about(env!("CARGO_PKG_DESCRIPTION"))
        .version(env!("CARGO_PKG_VERSION"))
        .subcommand_required(true)
        .arg_required_else_help(true)
}

pub fn parse() -> (Command, ArgMatches) {
    let matches = settings::read(definition());
    (Command::from_arg_matches(&matches).unwrap_or_else(|error| error.exit()), matches)
}

/// The same command line, read as if the sandbox and these settings were the defaults.
pub fn sandbox_with(defaults: &[(&'static str, &str)]) -> Result<ArgMatches> {
    let change = |command: clap::Command, (id, value): &(_, &str)| {
        command.mut_arg(*id, |arg| arg.default_value(value.to_string()))
    };
    let matches = [("sandbox", "true")].iter().chain(defaults).fold(definition(), change).get_matches();
    ensure!(Settings::from_arg_matches(&matches)?.sandbox, "this runs only on pretend money: unset KASIR_SANDBOX");
    Ok(matches)
}

/// A sandbox on any free port, whose data goes when the folder is dropped.
pub fn throwaway_sandbox() -> Result<(ArgMatches, TempDir)> {
    let scratch = tempfile::Builder::new().prefix("kasir-").tempdir()?;
    Ok((sandbox_with(&[("data_dir", &scratch.path().to_string_lossy()), ("listen", "127.0.0.1:0")])?, scratch))
}

impl Command {
    pub fn log_level(&self) -> &'static str {
        match self {
            Self::Up | Self::Console(_) | Self::Sandbox(_) => "info",
            _ => "error",
        }
    }

    pub async fn run(self, matches: ArgMatches) -> Result<ExitCode> {
        match self {
            Self::Demo(options) => demo::run(options).await,
            Self::Up => up::run(&matches).await,
            Self::Console(options) => console::run(options, &matches).await,
            Self::Trace(options) => trace::run(options, &matches).await,
            Self::Audit(options) => audit::run(options, &matches).await,
            Self::Parked(action) => parked::run(action, &matches).await,
            Self::SagaLog(action) => journal::saga_log(action, &matches).await,
            Self::Replay(options) => journal::replay(options, &matches).await,
            Self::Import(options) => catalogue::import(options, &matches).await,
            Self::Export(options) => catalogue::export(options, &matches).await,
            Self::Bench(options) => bench::run(options, &matches).await,
            Self::Sandbox(options) => sandbox::run(options, &matches).await,
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut definition(), "kasir", &mut script);
                crate::output::line(String::from_utf8(script)?);
                Ok(ExitCode::SUCCESS)
            }
        }
    }
}

#[test]
fn the_command_line_is_consistent() {
    definition().debug_assert();
}
