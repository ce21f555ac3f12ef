use std::path::Path;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use clap::Parser;
use e2e::chaos::{self, Options};
use svc_runtime::settings::duration;

const MOST_LISTED: usize = 30;

/// Runs a shop under load and a seeded schedule of faults, then checks every promise
#[derive(Parser)]
#[command(name = "chaos")]
struct Cli {
    #[command(flatten)]
    options: Options,
    /// Fail if work takes longer than this to resume after a fault
    #[arg(long, default_value = "10s", value_parser = duration, value_name = "DURATION")]
    resume_limit: Duration,
}

#[tokio::main]
async fn main() -> Result<ExitCode> {
    let cli = Cli::parse();
    svc_runtime::raise_file_limit();
    let (stop, dir) = (svc_runtime::stop_signal()?, tempfile::Builder::new().prefix("kasir-chaos-").tempdir()?);
    let verdict = tokio::select! {
        verdict = judge(&cli, dir.path()) => verdict,
        () = stop => Err(anyhow!("interrupted")),
    };
    let Err(error) = verdict else { return Ok(ExitCode::SUCCESS) };
    eprintln!("error: {error:#}");
    eprintln!("The seed was {}. The logs and data are in {}", cli.options.seed, dir.keep().display());
    Ok(ExitCode::FAILURE)
}

async fn judge(cli: &Cli, dir: &Path) -> Result<()> {
    let started = Instant::now();
    let evidence = chaos::run(&cli.options, dir).await?;
    println!("\n{evidence}\nThe run took {} s.\n", started.elapsed().as_secs());
    let (violations, slow) = (evidence.violations(), evidence.slow_resumes(cli.resume_limit));
    violations.iter().take(MOST_LISTED).chain(&slow).for_each(|problem| println!("{problem}"));
    ensure!(violations.is_empty() && slow.is_empty(), "violations: {}; slow resumes: {}", violations.len(), slow.len());
    println!("Every order settled, nothing is parked, the audit passes, and the gateway and the clients agree.");
    Ok(())
}
