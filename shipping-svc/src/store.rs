//! The slots that a batch of orders locks and writes, and the fees that it reads.

use std::collections::BTreeSet;

use shared_events::{Cents, Order, Window};
use sqlx::{PgConnection, Row};
use svc_runtime::db::Writes;
use svc_runtime::hold::{ResourceStore, Tally};

use crate::rules::{Deliveries, Slot, Timetable, slot_of};

impl ResourceStore for Deliveries {
    const TABLE: &'static str = "holds";

    async fn lock(tx: &mut PgConnection, orders: &[&Order]) -> sqlx::Result<Timetable> {
        let (mut slot_ids, mut hub_ids) = (BTreeSet::new(), BTreeSet::new());
        for order in orders {
            match slot_of(order) {
                Some(id) => slot_ids.insert(id),
                None => hub_ids.insert(&*order.hub_id),
            };
        }
        let mut timetable = Timetable::default();
        if !hub_ids.is_empty() {
            let fees = sqlx::query_as("SELECT hub_id, delivery_fee_cents FROM hubs WHERE hub_id = ANY($1)");
            let fees: Vec<(String, i64)> = fees.bind(Vec::from_iter(hub_ids)).fetch_all(&mut *tx).await?;
            timetable.hub_fees.extend(fees.into_iter().map(|(hub_id, fee)| (hub_id, Cents(fee))));
        }
        if !slot_ids.is_empty() {
            let slots = sqlx::query(
                "SELECT slot.* FROM unnest($1) AS wanted (id),
                 LATERAL (SELECT * FROM slots WHERE slot_id = wanted.id FOR NO KEY UPDATE) AS slot",
            );
            for row in slots.bind(Vec::from_iter(slot_ids)).fetch_all(tx).await? {
                let slot = Slot {
                    hub_id: row.try_get("hub_id")?,
                    window: Window { starts_at: row.try_get("starts_at")?, ends_at: row.try_get("ends_at")? },
                    cutoff_at: row.try_get("cutoff_at")?,
                    capacity: row.try_get("capacity")?,
                    fee: Cents(row.try_get("fee_cents")?),
                    booked: Tally { held: row.try_get("booked")?, last_limit: row.try_get("last_limit")? },
                };
                timetable.slots.insert(row.try_get("slot_id")?, slot);
            }
        }
        Ok(timetable)
    }

    fn save(before: &Timetable, after: &Timetable, writes: &mut Writes) {
        let changed: Vec<_> = after.slots.iter().filter(|(id, slot)| slot.booked != before.slots[*id].booked).collect();
        writes
            .rows(&changed)
            .column("slot_id", |(id, _)| *id)
            .column("booked", |(_, slot)| slot.booked.held)
            .column("last_limit", |(_, slot)| slot.booked.last_limit)
            .write("UPDATE slots SET {assignments} FROM {rows} WHERE slots.slot_id = new.slot_id");
    }
}
