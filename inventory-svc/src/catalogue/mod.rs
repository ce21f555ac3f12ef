//! The catalogue in bulk: products and stock, from and to CSV as spreadsheets save it.
//!
//! An import goes from bytes to a [`table`] of cells, to a checked [`sheet`], to a [`plan`] of what differs from the
//! stored rows. Only [`import`](mod@import) and [`export`](mod@export) reach the database.

mod cell;
mod columns;
mod export;
mod import;
mod number;
mod plan;
mod report;
mod sheet;
mod store;
mod table;
#[cfg(test)]
mod tests;

pub use export::export;
pub use import::{Options, import};
pub use number::Decimal;
pub use report::{Difference, Fault, Observer, Report, Stage, Tally};
use shared_events::{Cents, Currency};
use sqlx::PgPool;
use svc_runtime::db;
pub use table::{Encoding, LARGEST_FILE};

use crate::rules::Counts;

#[derive(Clone, Debug, PartialEq, Eq)]
struct Product {
    name: String,
    price: Cents,
    active: bool,
    max_per_order: Option<i32>,
}

/// One product in one hub.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Level {
    counts: Counts,
    hub_price: Option<Cents>,
}

/// The currency that the stored prices are in.
async fn currency(pool: &PgPool) -> sqlx::Result<Currency> {
    db::parse(&db::pinned(pool, "currency").await?)
}
