//! The whole catalogue as a file that imports back unchanged.

use std::io::{self, Write};

use anyhow::Result;
use futures::TryStreamExt;
use shared_events::{Cents, Currency};
use sqlx::{PgPool, Row};

use super::cell::guard;
use super::columns::Column;
use super::number::Decimal;
use super::{Product, store};

/// Streams one moment's products and stock, and returns how many rows that made.
pub async fn export(pool: &PgPool, decimal: Decimal, out: impl Write, on_row: impl Fn()) -> Result<usize> {
    let mut writer = Writer::start(out, super::currency(pool).await?, decimal)?;
    let (mut snapshot, mut count) = (svc_runtime::db::snapshot(pool).await?, 0);
    let mut rows = sqlx::query(
        "SELECT products.*, hub_id, on_hand, stock.price_cents AS hub_price
         FROM products LEFT JOIN stock USING (product_id) ORDER BY product_id, hub_id",
    )
    .fetch(&mut *snapshot);
    while let Some(row) = rows.try_next().await? {
        let stock = match row.try_get("hub_id")? {
            Some(hub_id) => {
                let hub_price = row.try_get::<Option<i64>, _>("hub_price")?.map(Cents);
                Some(Stocked { hub_id, on_hand: row.try_get("on_hand")?, hub_price })
            }
            None => None,
        };
        writer.row(row.try_get("product_id")?, &store::product(&row)?, stock)?;
        count += 1;
        on_row();
    }
    writer.finish()?;
    Ok(count)
}

#[derive(Clone, Copy)]
pub struct Stocked<'a> {
    pub hub_id: &'a str,
    pub on_hand: i64,
    pub hub_price: Option<Cents>,
}

pub struct Writer<W: Write> {
    csv: csv::Writer<W>,
    currency: Currency,
    decimal: Decimal,
}

impl<W: Write> Writer<W> {
    pub fn start(mut out: W, currency: Currency, decimal: Decimal) -> io::Result<Self> {
        // Without a byte-order mark, Excel does not read a file as UTF-8.
        out.write_all("\u{feff}".as_bytes())?;
        let separator = match decimal {
            Decimal::Point => b',',
            Decimal::Comma => b';',
        };
        let mut csv = csv::WriterBuilder::new().delimiter(separator).terminator(csv::Terminator::CRLF).from_writer(out);
        csv.write_record(Column::ALL.map(Column::name))?;
        Ok(Self { csv, currency, decimal })
    }

    pub fn row(&mut self, product_id: &str, product: &Product, stock: Option<Stocked>) -> io::Result<()> {
        let price = |price| self.decimal.write(price, self.currency);
        let cells = Column::ALL.map(|column| match column {
            Column::ProductId => Some(guard(product_id).into()),
            Column::Name => Some(guard(&product.name).into()),
            Column::Price => Some(price(product.price)),
            Column::OnHand => stock.map(|stock| stock.on_hand.to_string()),
            Column::HubId => stock.map(|stock| guard(stock.hub_id).into()),
            Column::HubPrice => stock.and_then(|stock| stock.hub_price).map(price),
            Column::Active => Some(product.active.to_string()),
            Column::MaxPerOrder => product.max_per_order.map(|limit| limit.to_string()),
        });
        Ok(self.csv.write_record(cells.map(Option::unwrap_or_default))?)
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.csv.flush()
    }
}
