//! What a file says about each product and each shelf, once every cell is checked.

use std::collections::BTreeMap;
use std::sync::Arc;

use shared_events::{Cents, Currency, DEFAULT_HUB};
use svc_runtime::http::{Problem, check};

use super::cell;
use super::columns::Column;
use super::number::{Decimal, Evidence, Kind, Numbers};
use super::report::{Fault, Observer, Stage, excerpt};
use super::table::{Row, Table};
use crate::limits;

const NUMERIC: [(Column, Kind); 4] = [
    (Column::Price, Kind::Price),
    (Column::HubPrice, Kind::Price),
    (Column::OnHand, Kind::Quantity),
    (Column::MaxPerOrder, Kind::Quantity),
];
const YES: [&str; 7] = ["true", "yes", "y", "1", "benar", "ya", "aktif"];
const NO: [&str; 7] = ["false", "no", "n", "0", "salah", "tidak", "nonaktif"];
const ROWS_PER_TICK: u32 = 4096;

#[derive(Debug, Default)]
pub struct Sheet {
    pub products: BTreeMap<Arc<str>, ProductEntry>,
    /// By hub, then by product: the order in which stock rows are locked.
    pub stock: BTreeMap<Arc<str>, BTreeMap<Arc<str>, StockEntry>>,
    pub rows: usize,
    pub ignored_columns: Vec<String>,
    /// If so, the entries are incomplete.
    pub has_faults: bool,
}

/// What a product's rows say between them. None leaves the stored value alone.
#[derive(Debug, Default)]
pub struct ProductEntry {
    pub first_row: u32,
    pub name: Option<Said<String>>,
    pub price: Option<Said<Cents>>,
    pub active: Option<Said<bool>>,
    pub max_per_order: Option<Said<Option<i32>>>,
    /// Whether its name or price is missing only because the cell was refused.
    pub is_unreadable: bool,
}

#[derive(Debug)]
pub struct Said<T> {
    pub value: T,
    row: u32,
}

/// None leaves the stored value alone.
#[derive(Debug)]
pub struct StockEntry {
    pub row: u32,
    pub on_hand: Option<i64>,
    pub hub_price: Option<Option<Cents>>,
}

impl Sheet {
    /// Tells the observer of each bad row and goes on. An error is a fault past which nothing can be read.
    pub fn read(
        text: &str,
        currency: Currency,
        decimal: Option<Decimal>,
        observer: &mut dyn Observer,
    ) -> Result<Self, Fault> {
        let table = Table::find(text, currency)?;
        let tick = |observer: &mut dyn Observer, pass: usize, row: &Row| {
            if row.number.is_multiple_of(ROWS_PER_TICK) {
                observer.progress(Stage::Reading, pass * text.len() + row.offset, 2 * text.len());
            }
        };

        let (mut numbers, mut evidence) = (Numbers::new(currency, decimal), Evidence::default());
        let rows = table.each_row(|row| {
            tick(observer, 0, &row);
            for (column, kind) in NUMERIC {
                if row.raw(column).is_some_and(|cell| cell.contains(['.', ','])) && row.check_width().is_ok() {
                    numbers.weigh(&mut evidence, row.number, &row.text(column).unwrap_or_default(), kind);
                }
            }
        })?;
        numbers.settle(evidence);

        let mut sheet = Self { rows, ignored_columns: table.header.ignored.clone(), ..Self::default() };
        table.each_row(|row| {
            tick(observer, 1, &row);
            let mut cells = Cells { table: &table, row: &row, faults: Vec::new() };
            match row.check_width() {
                Ok(()) => sheet.add(&mut cells, &numbers),
                Err(fault) => cells.faults.push(fault),
            }
            sheet.has_faults |= !cells.faults.is_empty();
            cells.faults.into_iter().for_each(|fault| observer.fault(fault));
        })?;
        Ok(sheet)
    }

    pub fn shelves(&self) -> usize {
        self.stock.values().map(BTreeMap::len).sum()
    }

    fn add(&mut self, cells: &mut Cells, numbers: &Numbers) {
        let row = cells.row.number;
        let product_id = cells.id(Column::ProductId, None);
        let hub_id = cells.id(Column::HubId, Some(DEFAULT_HUB));
        let name = cells.read(Column::Name, |name| limits::name(name).map(String::from).map_err(why));
        let price = cells.read(Column::Price, |cell| numbers.price(cell));
        let is_unreadable = !cells.faults.is_empty();
        let on_hand = cells.read(Column::OnHand, |cell| limits::on_hand(numbers.quantity(cell)?).map_err(why));
        let hub_price = cells.read_or_clear(Column::HubPrice, |cell| numbers.price(cell));
        let active = cells.read(Column::Active, yes_or_no);
        let max_per_order = cells
            .read_or_clear(Column::MaxPerOrder, |cell| limits::max_per_order(numbers.quantity(cell)?).map_err(why));

        let Some(product_id) = product_id else { return };
        // Forty hubs' rows share one copy of the id.
        let product_id = self.products.get_key_value(&product_id).map_or(product_id.clone(), |(id, _)| id.clone());
        let product = self.products.entry(product_id.clone());
        let product = product.or_insert_with(|| ProductEntry { first_row: row, ..ProductEntry::default() });
        product.is_unreadable |= is_unreadable;
        cells.agree(Column::Name, &mut product.name, name);
        cells.agree(Column::Price, &mut product.price, price);
        cells.agree(Column::Active, &mut product.active, active);
        cells.agree(Column::MaxPerOrder, &mut product.max_per_order, max_per_order);

        let Some(hub_id) = hub_id else { return };
        // A row with no hub and no stock is about the product alone.
        let names_a_hub = || cells.row.text(Column::HubId).is_some_and(|hub| !hub.is_empty());
        if on_hand.is_none() && hub_price.flatten().is_none() && !names_a_hub() && cells.has(Column::HubId) {
            return;
        }
        let entry = StockEntry { row, on_hand, hub_price };
        let first = self.stock.entry(hub_id.clone()).or_default().entry(product_id.clone()).or_insert(entry).row;
        if first != row {
            cells.refuse(Column::ProductId, format!("{product_id} in hub {hub_id} is in row {first} too; keep one"));
        }
    }
}

/// One row's cells, and what is wrong with them.
struct Cells<'a> {
    table: &'a Table<'a>,
    row: &'a Row<'a>,
    faults: Vec<Fault>,
}

impl Cells<'_> {
    fn has(&self, column: Column) -> bool {
        self.table.header.place(column).is_some()
    }

    /// None if the cell is missing, empty or refused.
    fn read<T>(&mut self, column: Column, parse: impl FnOnce(&str) -> Result<T, String>) -> Option<T> {
        self.read_or_clear(column, parse).flatten()
    }

    /// None if the cell is missing or refused, and `Some(None)` if it is empty.
    fn read_or_clear<T>(&mut self, column: Column, parse: impl FnOnce(&str) -> Result<T, String>) -> Option<Option<T>> {
        let text = self.row.text(column)?;
        let parsed = (!text.is_empty()).then(|| parse(&text)).transpose();
        parsed.map_err(|why| self.refuse(column, why)).ok()
    }

    fn id(&mut self, column: Column, default: Option<&str>) -> Option<Arc<str>> {
        let text = self.row.text(column).unwrap_or_default();
        let id = default.filter(|_| text.is_empty()).unwrap_or(&text);
        let checked = if self.row.raw(column).is_some_and(cell::is_scientific) {
            Err(format!(
                "\"{}\" is a long id that a spreadsheet has rounded; format the column as text, and enter the ids again",
                excerpt(id)
            ))
        } else {
            check::id(column.name(), id).map_err(why)
        };
        checked.map(|()| id.into()).map_err(|why| self.refuse(column, why)).ok()
    }

    /// Keeps what the product's first row says, and refuses a later row that says otherwise.
    fn agree<T: PartialEq>(&mut self, column: Column, earlier: &mut Option<Said<T>>, value: Option<T>) {
        match (&earlier, value) {
            (None, Some(value)) => *earlier = Some(Said { value, row: self.row.number }),
            (Some(Said { value: said, row }), Some(value)) if *said != value => {
                let fix = match column {
                    Column::Price => "a hub's own price goes in a hub_price column",
                    _ => "it is the same in every hub",
                };
                self.refuse(column, format!("differs from row {row}, which has the same product; {fix}"));
            }
            _ => {}
        }
    }

    fn refuse(&mut self, column: Column, why: String) {
        self.faults.push(Fault::in_cell(self.row.number, self.table.header.heading(column), why));
    }
}

/// A route's complaint without the field's name, since a fault names its column.
fn why(problem: Problem) -> String {
    problem.detail.split_once(": ").map_or(&*problem.detail, |(_, why)| why).into()
}

fn yes_or_no(cell: &str) -> Result<bool, String> {
    let is_among = |words: &[&str]| words.iter().any(|word| word.eq_ignore_ascii_case(cell));
    if is_among(&YES) || is_among(&NO) {
        return Ok(is_among(&YES));
    }
    Err(format!("\"{}\" is neither yes nor no; write true or false, or ya or tidak", excerpt(cell)))
}
