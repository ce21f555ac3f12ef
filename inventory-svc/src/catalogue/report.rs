//! What an import tells its caller, as it goes and at the end.

use std::fmt;

use serde::Serialize;

/// Hears of an import as it goes. Faults are not kept, so any number of them takes no memory.
pub trait Observer: Send {
    fn fault(&mut self, fault: Fault);
    fn progress(&mut self, stage: Stage, done: usize, total: usize);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    Reading,
    Comparing,
    /// Writing what orders do not wait for.
    Preparing,
    /// Changing stock rows that orders may want.
    Updating,
}

/// Something in the file that stops the import.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Fault {
    /// Counted from 1, with title and empty rows.
    pub row: Option<u32>,
    /// The heading, as the file spells it.
    pub column: Option<String>,
    pub message: String,
}

impl Fault {
    pub(super) fn in_file(message: impl Into<String>) -> Self {
        Self { row: None, column: None, message: message.into() }
    }

    pub(super) fn in_row(row: u32, message: impl Into<String>) -> Self {
        Self { row: Some(row), ..Self::in_file(message) }
    }

    pub(super) fn in_cell(row: u32, heading: &str, message: impl Into<String>) -> Self {
        Self { column: Some(heading.into()), ..Self::in_row(row, message) }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.row, &self.column) {
            (Some(row), Some(column)) => write!(f, "row {row}, column {column}: {}", self.message),
            (Some(row), None) => write!(f, "row {row}: {}", self.message),
            (None, _) => f.write_str(&self.message),
        }
    }
}

/// What an import changed, or would change.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Report {
    /// Rows of data in the file.
    pub rows: usize,
    pub products: Tally,
    pub stock: Tally,
    /// Counts that find fewer units than orders hold.
    pub shortfalls: usize,
    /// Hubs that had no stock before. A misspelt hub shows up here.
    pub new_hubs: Vec<String>,
    pub ignored_columns: Vec<String>,
    /// The first values that change, up to a limit.
    pub differences: Vec<Difference>,
    pub more_differences: usize,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Tally {
    pub added: usize,
    pub changed: usize,
    pub unchanged: usize,
}

/// One value that changes. Prices are in major units.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Difference {
    pub product_id: String,
    pub hub_id: Option<String>,
    pub column: &'static str,
    pub from: Option<String>,
    pub to: Option<String>,
}

/// A cell's text for a message: cut short, and with nothing that a terminal would act on.
pub(super) fn excerpt(text: &str) -> String {
    const LONGEST: usize = 64;
    let mut shown: String = text.chars().take(LONGEST).map(|c| if c.is_control() { '\u{fffd}' } else { c }).collect();
    shown.extend(text.chars().nth(LONGEST).map(|_| '…'));
    shown
}
