//! How commands report.

use std::fmt::Display;
use std::io::Write;
use std::process::ExitCode;

use anyhow::{Context, Result};
use chrono::{DateTime, NaiveDate, NaiveTime};
use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;
use shared_events::Time;

#[derive(clap::Args, Clone, Copy)]
pub struct Format {
    /// Report as JSON
    #[arg(long)]
    pub json: bool,
}

impl Format {
    pub fn print(self, report: &impl Serialize, text: impl FnOnce() -> String) -> Result<()> {
        line(if self.json { serde_json::to_string_pretty(report)? } else { text() });
        Ok(())
    }
}

/// Unlike `println!`, it does not panic when the reader has gone, as `head` does.
pub fn line(text: impl Display) {
    _ = writeln!(std::io::stdout(), "{text}");
}

pub fn exit_code(succeeded: bool) -> ExitCode {
    if succeeded { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// Drawn only on a terminal. Without a total it counts.
pub fn progress(what: &'static str, total: Option<u64>) -> ProgressBar {
    let template = if total.is_some() { "{msg} {wide_bar} {percent}% ({eta})" } else { "{msg}: {human_pos}" };
    let style = ProgressStyle::with_template(template).expect("a valid template");
    let bar = total.map_or_else(ProgressBar::no_length, ProgressBar::new);
    bar.with_style(style).with_message(what).with_finish(indicatif::ProgressFinish::AndClear)
}

/// Columns padded to their widest cell.
pub fn table<const N: usize>(rows: &[[String; N]]) -> String {
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let widths: [usize; N] = std::array::from_fn(width);
    let padded = |row: &[String; N]| {
        let cells: Vec<_> = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}")).collect();
        cells.join("  ").trim_end().to_owned()
    };
    rows.iter().map(padded).collect::<Vec<_>>().join("\n")
}

pub fn plural(count: impl Display, noun: &str) -> String {
    let count = count.to_string();
    format!("{count} {noun}{}", if count == "1" { "" } else { "s" })
}

/// Reads a time as RFC 3339, as a date in UTC, or as how long ago it was.
pub fn past_time(text: &str) -> Result<Time> {
    let exact = DateTime::parse_from_rfc3339(text).ok().map(|time| time.to_utc());
    let date = || Some(text.parse::<NaiveDate>().ok()?.and_time(NaiveTime::MIN).and_utc());
    let ago = || Some(svc_runtime::now() - svc_runtime::settings::duration(text).ok()?);
    exact.or_else(date).or_else(ago).context("write it like 2h, 2027-01-02 or 2027-01-02T09:00:00+07:00")
}
