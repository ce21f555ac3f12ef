//! Loads a file in one transaction, beside running orders.
//!
//! Orders lock stock rows only, and a row that the import changes stays locked until it commits. So all else comes
//! first: the comparison, the products, the history, the new rows. Stored stock rows are changed last, in the order
//! in which orders lock them, so that the two queue and never deadlock.
//!
//! The price is that an order or a count may move a row after it was compared. The last step then locks that row
//! without changing it, and it is compared and written again, history included.

use anyhow::{Context, Result, ensure};
use shared_events::Currency;
use sqlx::{PgConnection, PgPool};

use super::number::Decimal;
use super::plan::{self, Plan, StockChange};
use super::report::{Fault, Observer, Report, Stage};
use super::sheet::Sheet;
use super::store;
use super::table::{self, Encoding};
use crate::limits;

/// A statement this size takes a fraction of a second, well within the session's limits.
const ROWS_PER_STATEMENT: usize = 10_000;

#[derive(Clone, Debug, clap::Args)]
#[command(about = None, long_about = None)]
pub struct Options {
    /// Check the file and say what would change, but change nothing
    #[arg(long)]
    pub dry_run: bool,
    /// The file's decimal mark, where its numbers do not prove it
    #[arg(long, value_name = "MARK")]
    pub decimal: Option<Decimal>,
    /// The encoding of a file that has no byte-order mark, such as windows-1252
    #[arg(long, default_value = "utf-8", value_name = "NAME")]
    pub encoding: Encoding,
    /// Accept a new hub that differs from another only in capitals or punctuation
    #[arg(long)]
    pub allow_similar_hubs: bool,
    /// What the history of each shelf says about this count
    #[arg(long, default_value = "import", value_name = "TEXT")]
    pub reason: String,
}

/// None if the file has faults. The observer has then heard them all, and nothing has changed.
pub async fn import(
    pool: &PgPool,
    file: Vec<u8>,
    options: &Options,
    observer: &mut dyn Observer,
) -> Result<Option<Report>> {
    limits::reason(&options.reason)?;
    let currency = super::currency(pool).await?;
    let sheet = read(file, currency, options, observer);
    let Ok(sheet) = sheet.map_err(|fault| observer.fault(fault)) else { return Ok(None) };

    let load = async {
        let mut tx = store::begin(pool).await?;
        if !options.dry_run {
            store::wait_for_other_imports(&mut tx).await?;
        }
        let mut plan = compare(&mut tx, &sheet, currency, options, observer).await?;
        if let Some(plan) = plan.as_mut().filter(|_| !options.dry_run) {
            write(&mut tx, plan, &options.reason, observer).await?;
        }
        anyhow::Ok((tx, plan.map(|plan| plan.report)))
    };
    let (tx, report) = load.await.context("nothing was imported")?;
    tx.commit().await.context("the database did not confirm the import; --dry-run shows whether it is in")?;

    let has_written = !options.dry_run && report.as_ref().is_some_and(|report| !report.differences.is_empty());
    if has_written && let Err(error) = store::analyze(pool).await {
        tracing::error!(%error, "the import is in, but the planner's statistics are left to autovacuum");
    }
    Ok(report)
}

/// Takes the bytes, so that they are freed before the plan is made.
fn read(file: Vec<u8>, currency: Currency, options: &Options, observer: &mut dyn Observer) -> Result<Sheet, Fault> {
    Sheet::read(&table::decode(&file, options.encoding)?, currency, options.decimal, observer)
}

/// Locks nothing. None if the file has faults.
async fn compare<'a>(
    tx: &mut PgConnection,
    sheet: &'a Sheet,
    currency: Currency,
    options: &Options,
    observer: &mut dyn Observer,
) -> sqlx::Result<Option<Plan<'a>>> {
    let (mut plan, mut has_faults) = (Plan::new(sheet, currency), sheet.has_faults);
    let readable = sheet.products.iter().filter(|(_, entry)| !entry.is_unreadable);
    let mut products: Vec<_> = readable.map(|(product_id, entry)| (&**product_id, entry)).collect();
    products.sort_by_key(|(_, entry)| entry.first_row);
    for products in products.chunks(ROWS_PER_STATEMENT) {
        let stored = store::products(tx, products.iter().map(|(product_id, _)| *product_id).collect()).await?;
        for (product_id, entry) in products {
            if let Err(fault) = plan.add_product(product_id, entry, stored.get(*product_id)) {
                observer.fault(fault);
                has_faults = true;
            }
        }
    }
    let stored_hubs = store::hubs(tx).await?;
    if !options.allow_similar_hubs {
        for fault in plan::lookalike_hubs(sheet, &stored_hubs) {
            observer.fault(fault);
            has_faults = true;
        }
    }
    if has_faults {
        return Ok(None);
    }

    let mut progress = Progress::start(observer, Stage::Comparing, sheet.shelves());
    let mut shelves = Vec::new();
    for (hub_id, products) in &sheet.stock {
        for (product_id, entry) in products {
            shelves.push(StockChange { hub_id, product_id, entry, before: None });
            if shelves.len() == ROWS_PER_STATEMENT || progress.done + shelves.len() == progress.total {
                store::fill_in_stored(tx, &mut shelves).await?;
                progress.advance(shelves.len());
                shelves.drain(..).for_each(|shelf| plan.add_stock(shelf));
            }
        }
    }
    let hubs = plan.stock.chunk_by(|a, b| a.hub_id == b.hub_id).map(|hub| hub[0].hub_id);
    plan.report.new_hubs = hubs.filter(|hub| !stored_hubs.contains(*hub)).map(String::from).collect();
    Ok(Some(plan))
}

async fn write(tx: &mut PgConnection, plan: &mut Plan<'_>, reason: &str, observer: &mut dyn Observer) -> Result<()> {
    store::limit_waits(tx).await?;
    let mut progress = Progress::start(observer, Stage::Preparing, plan.products.len() + plan.stock.len());
    for products in plan.products.chunks(ROWS_PER_STATEMENT) {
        store::write_products(tx, products).await?;
        progress.advance(products.len());
    }
    let mut were_added = Vec::with_capacity(plan.stock.len());
    for changes in plan.stock.chunks(ROWS_PER_STATEMENT) {
        store::record_counts(tx, changes, reason).await?;
        were_added.extend(store::add_stock(tx, changes).await?);
        progress.advance(changes.len());
    }
    let mut were_added = were_added.into_iter();
    plan.stock.retain(|_| were_added.next() == Some(false));

    let mut progress = Progress::start(observer, Stage::Updating, plan.stock.len());
    for changes in plan.stock.chunks(ROWS_PER_STATEMENT) {
        let mut moved = store::lock_and_update_stock(tx, changes).await?;
        if !moved.is_empty() {
            store::fill_in_stored(tx, &mut moved).await?;
            store::forget_counts(tx, &moved).await?;
            store::record_counts(tx, &moved, reason).await?;
            let missed = store::lock_and_update_stock(tx, &moved).await?;
            ensure!(missed.is_empty(), "a stock row was deleted during the import");
        }
        progress.advance(changes.len());
    }
    Ok(())
}

struct Progress<'a> {
    observer: &'a mut dyn Observer,
    stage: Stage,
    done: usize,
    total: usize,
}

impl<'a> Progress<'a> {
    fn start(observer: &'a mut dyn Observer, stage: Stage, total: usize) -> Self {
        observer.progress(stage, 0, total);
        Self { observer, stage, done: 0, total }
    }

    fn advance(&mut self, rows: usize) {
        self.done += rows;
        self.observer.progress(self.stage, self.done, self.total);
    }
}
