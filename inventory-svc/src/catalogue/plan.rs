//! What a sheet changes in the stored rows.

use std::collections::{BTreeSet, HashMap};

use shared_events::{Cents, Currency};

use super::columns::Column;
use super::report::{Difference, Fault, Report};
use super::sheet::{ProductEntry, Said, Sheet, StockEntry};
use super::{Level, Product};

const MOST_DIFFERENCES: usize = 100;

/// Only rows that differ are in it, in the order in which they were compared.
pub struct Plan<'a> {
    currency: Currency,
    pub products: Vec<ProductChange<'a>>,
    pub stock: Vec<StockChange<'a>>,
    pub report: Report,
}

pub struct ProductChange<'a> {
    pub product_id: &'a str,
    pub entry: &'a ProductEntry,
    pub after: Product,
}

#[derive(Clone, Copy)]
pub struct StockChange<'a> {
    pub hub_id: &'a str,
    pub product_id: &'a str,
    pub entry: &'a StockEntry,
    /// None if the hub has not stocked the product.
    pub before: Option<Stored>,
}

#[derive(Clone, Copy)]
pub struct Stored {
    pub level: Level,
    /// Differs after any write to the row.
    pub version: i64,
}

impl<'a> Plan<'a> {
    pub fn new(sheet: &Sheet, currency: Currency) -> Self {
        let report = Report { rows: sheet.rows, ignored_columns: sheet.ignored_columns.clone(), ..Report::default() };
        Self { currency, products: Vec::new(), stock: Vec::with_capacity(sheet.shelves()), report }
    }

    pub fn add_product(
        &mut self,
        product_id: &'a str,
        entry: &'a ProductEntry,
        before: Option<&Product>,
    ) -> Result<(), Fault> {
        let Some(after) = entry.over(before) else {
            let column = if entry.name.is_none() { Column::Name } else { Column::Price };
            let why = format!("{product_id} is not in the catalogue yet, so it needs a name and a price");
            return Err(Fault::in_cell(entry.first_row, column.name(), why));
        };
        match before {
            None => self.report.products.added += 1,
            Some(before) if *before != after => self.report.products.changed += 1,
            Some(_) => {
                self.report.products.unchanged += 1;
                return Ok(());
            }
        }
        let (currency, subject) = (self.currency, (product_id, None));
        let was_active = before.is_none_or(|product| product.active);
        let old_limit = before.and_then(|product| product.max_per_order);
        self.note(subject, Column::Name, [before.map(|product| &product.name), Some(&after.name)], String::clone);
        self.note(subject, Column::Price, [before.map(|p| p.price), Some(after.price)], |p| currency.decimal(p));
        self.note(subject, Column::Active, [Some(was_active), Some(after.active)], |active| active.to_string());
        self.note(subject, Column::MaxPerOrder, [old_limit, after.max_per_order], |limit| limit.to_string());
        self.products.push(ProductChange { product_id, entry, after });
        Ok(())
    }

    pub fn add_stock(&mut self, change: StockChange<'a>) {
        let (before, after) = (change.before.map(|stored| stored.level), change.after());
        match before {
            _ if change.entry.on_hand.is_none() && change.entry.hub_price.is_none() => return,
            None if change.entry.on_hand.is_none() && after.hub_price.is_none() => return,
            None => self.report.stock.added += 1,
            Some(before) if before != after => self.report.stock.changed += 1,
            Some(_) => return self.report.stock.unchanged += 1,
        }
        self.report.shortfalls += usize::from(change.counted().is_some() && after.counts.shortfall > 0);
        let (currency, subject) = (self.currency, (change.product_id, Some(change.hub_id)));
        let counts = [before.map(|level| level.counts.on_hand), Some(after.counts.on_hand)];
        let prices = [before.and_then(|level| level.hub_price), after.hub_price];
        self.note(subject, Column::OnHand, counts, |count| count.to_string());
        self.note(subject, Column::HubPrice, prices, |price: Cents| currency.decimal(price));
        self.stock.push(change);
    }

    fn note<T: PartialEq>(
        &mut self,
        (product_id, hub_id): (&str, Option<&str>),
        column: Column,
        [from, to]: [Option<T>; 2],
        show: impl Fn(T) -> String,
    ) {
        if from == to {
            return;
        }
        if self.report.differences.len() == MOST_DIFFERENCES {
            return self.report.more_differences += 1;
        }
        self.report.differences.push(Difference {
            product_id: product_id.into(),
            hub_id: hub_id.map(String::from),
            column: column.name(),
            from: from.map(&show),
            to: to.map(&show),
        });
    }
}

/// Refuses each new hub that differs from another only in capitals or stray punctuation: no order would find its stock.
pub fn lookalike_hubs(sheet: &Sheet, stored: &BTreeSet<String>) -> Vec<Fault> {
    let fold = |hub: &str| hub.trim_matches(|c: char| !c.is_alphanumeric()).to_lowercase();
    let mut spellings: HashMap<String, &str> = stored.iter().map(|hub| (fold(hub), &**hub)).collect();
    let new = sheet.stock.iter().filter(|(hub, _)| !stored.contains(&***hub));
    let by_first_row: BTreeSet<(u32, &str)> =
        new.filter_map(|(hub, entries)| Some((entries.values().map(|entry| entry.row).min()?, &**hub))).collect();
    let check = |(row, hub)| {
        let other = *spellings.entry(fold(hub)).or_insert(hub);
        let why = format!("{hub} would be a new hub beside {other}; spell them alike, or pass --allow-similar-hubs");
        (other != hub).then(|| Fault::in_cell(row, Column::HubId.name(), why))
    };
    by_first_row.into_iter().filter_map(check).collect()
}

impl ProductEntry {
    /// The product afterwards. None if it would lack a name or a price.
    fn over(&self, before: Option<&Product>) -> Option<Product> {
        fn either<T: Clone>(said: &Option<Said<T>>, stored: Option<&T>) -> Option<T> {
            said.as_ref().map(|said| &said.value).or(stored).cloned()
        }
        Some(Product {
            name: either(&self.name, before.map(|product| &product.name))?,
            price: either(&self.price, before.map(|product| &product.price))?,
            active: either(&self.active, before.map(|product| &product.active)).unwrap_or(true),
            max_per_order: either(&self.max_per_order, before.map(|product| &product.max_per_order)).flatten(),
        })
    }
}

impl StockChange<'_> {
    pub fn after(&self) -> Level {
        let before = self.before.map(|stored| stored.level).unwrap_or_default();
        Level {
            counts: self.counted().map_or(before.counts, |(on_hand, _)| before.counts.recounted(on_hand)),
            hub_price: self.entry.hub_price.unwrap_or(before.hub_price),
        }
    }

    /// The count and how far it moves the shelf, if it is news.
    pub fn counted(&self) -> Option<(i64, i64)> {
        let (counted, stored) = (self.entry.on_hand?, self.before.map(|stored| stored.level.counts.on_hand));
        (stored != Some(counted)).then(|| (counted, counted - stored.unwrap_or_default()))
    }
}
