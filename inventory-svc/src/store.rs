//! The stock rows that a batch of orders locks and writes.

use std::collections::BTreeSet;

use shared_events::{Cents, Order};
use sqlx::{PgConnection, Row};
use svc_runtime::db::Writes;
use svc_runtime::hold::ResourceStore;

use crate::rules::{Counts, Listing, Shelf, Shelves, Stock};

impl ResourceStore for Stock {
    const TABLE: &'static str = "holds";

    /// The prices are read after the wait for the locks, and so are never half an import's.
    async fn lock(tx: &mut PgConnection, orders: &[&Order]) -> sqlx::Result<Shelves> {
        let (hubs, products) = wanted(orders);
        let sql = "SELECT count(*) FROM unnest($1, $2) AS wanted (hub_id, product_id), LATERAL
                   (SELECT FROM stock WHERE hub_id = wanted.hub_id AND product_id = wanted.product_id FOR NO KEY UPDATE) AS s";
        sqlx::query(sql).bind(&hubs).bind(&products).execute(&mut *tx).await?;
        read(tx, &hubs, &products).await
    }

    async fn peek(db: &mut PgConnection, orders: &[&Order]) -> sqlx::Result<Option<Shelves>> {
        let (hubs, products) = wanted(orders);
        read(db, &hubs, &products).await.map(Some)
    }

    fn save(before: &Shelves, after: &Shelves, writes: &mut Writes) {
        let mut changed: Vec<(&str, &str, Counts, Counts)> = Vec::new();
        for (hub_id, shelves) in before {
            let pairs = shelves.iter().zip(after[hub_id].values());
            let differing = pairs.filter(|((_, before), after)| before.counts != after.counts);
            changed.extend(differing.map(|((id, before), after)| (&**hub_id, &**id, after.counts, before.counts)));
        }
        writes
            .rows(&changed)
            .column("hub_id", |row| row.0)
            .column("product_id", |row| row.1)
            .column("on_hand", |row| row.2.on_hand)
            .column("reserved", |row| row.2.reserved)
            .column("committed", |row| row.2.committed)
            .column("shortfall", |row| row.2.shortfall)
            .expecting("was_on_hand", |row| row.3.on_hand)
            .expecting("was_reserved", |row| row.3.reserved)
            .expecting("was_committed", |row| row.3.committed)
            .write_each(
                "UPDATE stock AS old
                 SET on_hand = new.on_hand, reserved = new.reserved, committed = new.committed, shortfall = new.shortfall
                 FROM {rows} WHERE old.hub_id = new.hub_id AND old.product_id = new.product_id
                 AND (old.on_hand, old.reserved, old.committed) = (was_on_hand, was_reserved, was_committed) RETURNING 1",
            );
    }
}

/// Each hub and product once, in lock order.
fn wanted<'a>(orders: &[&'a Order]) -> (Vec<&'a str>, Vec<&'a str>) {
    let lines = orders.iter().flat_map(|order| order.items.iter().map(|line| (&*order.hub_id, &*line.product_id)));
    lines.collect::<BTreeSet<_>>().into_iter().unzip()
}

async fn read(db: &mut PgConnection, hubs: &[&str], products: &[&str]) -> sqlx::Result<Shelves> {
    let rows = sqlx::query(
        "SELECT wanted.position, p.name, coalesce(s.price_cents, p.price_cents), p.active, p.max_per_order,
                    s.on_hand, s.reserved, s.committed, s.shortfall
             FROM unnest($1, $2) WITH ORDINALITY AS wanted (hub_id, product_id, position)
             JOIN LATERAL (SELECT * FROM products WHERE product_id = wanted.product_id LIMIT 1) AS p ON true
             LEFT JOIN LATERAL (SELECT * FROM stock WHERE hub_id = wanted.hub_id AND product_id = wanted.product_id
                                LIMIT 1) AS s ON true",
    )
    .bind(hubs)
    .bind(products)
    .fetch_all(db)
    .await?;

    let mut shelves = Shelves::new();
    for row in rows {
        let index = row.try_get::<i64, _>(0)? as usize - 1;
        let listing = Listing {
            name: row.try_get::<&str, _>(1)?.into(),
            price: Cents(row.try_get(2)?),
            active: row.try_get(3)?,
            max_per_order: row.try_get::<Option<i32>, _>(4)?.map(i32::unsigned_abs),
        };
        // A hub with no row for a product has none of it.
        let count = |column| row.try_get::<Option<i64>, _>(column).map(Option::unwrap_or_default);
        let counts = Counts { on_hand: count(5)?, reserved: count(6)?, committed: count(7)?, shortfall: count(8)? };
        let hub = match shelves.get_mut(hubs[index]) {
            Some(hub) => hub,
            None => shelves.entry(hubs[index].into()).or_default(),
        };
        hub.insert(products[index].into(), Shelf { listing, counts });
    }
    Ok(shelves)
}
