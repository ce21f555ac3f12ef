//! `kasir import` and `kasir export`: files, the terminal and the exit code. inventory-svc does the rest.

use std::fs::{self, File, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use clap::ArgMatches;
use indicatif::ProgressBar;
use inventory_svc::catalogue::{self, Decimal, Difference, Fault, LARGEST_FILE, Observer, Report, Stage, Tally};
use serde_json::json;
use tempfile::NamedTempFile;

use crate::instance::database;
use crate::output::{Format, exit_code, line, plural, progress, table};

#[derive(clap::Args)]
pub struct Import {
    /// CSV with product_id and any of name, price, on_hand, hub_id, hub_price, active, max_per_order
    file: PathBuf,
    #[command(flatten)]
    options: catalogue::Options,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Args)]
pub struct Export {
    /// Replaced only once the export is complete
    file: PathBuf,
    /// The decimal mark; with comma, cells are separated by semicolons, as Indonesian spreadsheets expect
    #[arg(long, default_value = "point", value_name = "MARK")]
    decimal: Decimal,
    #[command(flatten)]
    format: Format,
}

pub async fn import(Import { file, options, format }: Import, matches: &ArgMatches) -> Result<ExitCode> {
    let bytes = read(&file).with_context(|| format!("cannot read {}", file.display()))?;
    let pool = database(matches, &inventory_svc::DESCRIPTION).await?;

    let mut terminal = Terminal { format, bar: progress("Reading", Some(1)), stage: Stage::Reading, faults: 0 };
    let report = catalogue::import(&pool, bytes, &options, &mut terminal).await;
    terminal.finish();
    let report = report?;
    match &report {
        None if format.json => {}
        None => eprintln!("Nothing was imported: {} has {}.", file.display(), plural(terminal.faults, "fault")),
        Some(report) => {
            let json = json!({"imported": !options.dry_run, "faults": [], "report": report});
            format.print(&json, || describe(report, options.dry_run))?;
        }
    }
    Ok(exit_code(report.is_some()))
}

/// Stops one byte past the limit, which is enough to be refused.
fn read(path: &Path) -> io::Result<Vec<u8>> {
    let (file, most) = (File::open(path)?, LARGEST_FILE as u64 + 1);
    let mut bytes = Vec::with_capacity(file.metadata()?.len().min(most) as usize);
    file.take(most).read_to_end(&mut bytes).map(|_| bytes)
}

/// Prints each fault as it is found, in JSON too.
struct Terminal {
    format: Format,
    bar: ProgressBar,
    stage: Stage,
    faults: usize,
}

impl Terminal {
    fn finish(&self) {
        self.bar.finish_and_clear();
        if self.format.json && self.faults > 0 {
            line("]}");
        }
    }
}

impl Observer for Terminal {
    fn fault(&mut self, fault: Fault) {
        if self.faults == 0 {
            self.bar.finish_and_clear();
        }
        match (self.format.json, self.faults) {
            (false, _) => line(fault),
            (true, 0) => line(format_args!("{{\"imported\": false, \"faults\": [\n {}", json!(fault))),
            (true, _) => line(format_args!(",{}", json!(fault))),
        }
        self.faults += 1;
    }

    fn progress(&mut self, stage: Stage, done: usize, total: usize) {
        if stage != std::mem::replace(&mut self.stage, stage) {
            self.bar.set_message(format!("{stage:?}"));
            self.bar.reset_eta();
        }
        self.bar.set_length(total as u64);
        self.bar.set_position(done as u64);
    }
}

fn describe(report: &Report, is_dry_run: bool) -> String {
    let mut lines = Vec::new();
    if is_dry_run && !report.differences.is_empty() {
        let heading = ["PRODUCT", "HUB", "COLUMN", "FROM", "TO"].map(String::from);
        let cells = |Difference { product_id, hub_id, column, from, to }| {
            [Some(product_id), hub_id, Some(column.into()), from, to].map(|cell| cell.unwrap_or_else(|| "-".into()))
        };
        let rows: Vec<_> = std::iter::once(heading).chain(report.differences.iter().cloned().map(cells)).collect();
        lines.push(table(&rows));
        lines.extend((report.more_differences > 0).then(|| format!("... and {} more", report.more_differences)));
        lines.push(String::new());
    }
    for (what, Tally { added, changed, unchanged }) in [("Products", report.products), ("Stock", report.stock)] {
        lines.push(format!("{what}: {added} added, {changed} changed, {unchanged} unchanged"));
    }
    for (what, names) in [("New hubs", &report.new_hubs), ("Ignored columns", &report.ignored_columns)] {
        lines.extend((!names.is_empty()).then(|| format!("{what}: {}", names.join(", "))));
    }
    lines.extend((report.shortfalls > 0).then(|| format!("Counts below what orders hold: {}", report.shortfalls)));
    let rows = plural(report.rows, "row");
    lines.push(if is_dry_run { format!("Checked {rows}, and changed nothing.") } else { format!("Imported {rows}.") });
    lines.join("\n")
}

pub async fn export(Export { file, decimal, format }: Export, matches: &ArgMatches) -> Result<ExitCode> {
    let pool = database(matches, &inventory_svc::DESCRIPTION).await?;
    let write = async {
        // A signal then removes the draft too.
        let stop = svc_runtime::stop_signal()?;
        let target = file.canonicalize().unwrap_or_else(|_| file.clone());
        let (draft, bar) = (draft_of(&target)?, progress("Exporting", None));
        let rows = tokio::select! {
            rows = catalogue::export(&pool, decimal, draft.as_file(), || bar.inc(1)) => rows?,
            () = stop => bail!("interrupted"),
        };
        draft.as_file().sync_all()?;
        draft.persist(target)?;
        Ok(rows)
    };
    let rows = write.await.with_context(|| format!("nothing was exported to {}", file.display()))?;
    format.print(&json!({"rows": rows}), || format!("Exported {} to {}.", plural(rows, "row"), file.display()))?;
    Ok(ExitCode::SUCCESS)
}

/// A file beside the target that can take its place in one step, and that no more people can read.
fn draft_of(target: &Path) -> Result<NamedTempFile> {
    let old = fs::metadata(target).ok();
    ensure!(old.as_ref().is_none_or(|old| old.is_file()), "it is not a regular file");
    let permissions = old.map_or(Permissions::from_mode(0o666), |old| old.permissions());
    let folder = target.parent().unwrap_or(target);
    Ok(tempfile::Builder::new().prefix(".kasir-export-").permissions(permissions).tempfile_in(folder)?)
}
