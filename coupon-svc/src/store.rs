//! The coupons that a batch of orders locks and writes, with the counts of that batch's shoppers alone.

use std::collections::BTreeSet;

use shared_events::{Cents, CouponTerms, Order, Percent};
use sqlx::postgres::PgRow;
use sqlx::{FromRow, PgConnection, Row};
use svc_runtime::db::Writes;
use svc_runtime::hold::{ResourceStore, Tally};

use crate::rules::{Coupon, CouponBook, Coupons, code_of};

impl FromRow<'_, PgRow> for Coupon {
    fn from_row(row: &PgRow) -> sqlx::Result<Self> {
        let cents = |column: &str| row.try_get::<Option<i64>, _>(column).map(|amount| amount.map(Cents));
        let points: Option<i32> = row.try_get("basis_points_off")?;
        Ok(Self {
            terms: CouponTerms {
                code: row.try_get("code")?,
                percent_off: points.and_then(|points| Percent::from_basis_points(points.try_into().ok()?)),
                amount_off_cents: cents("amount_off_cents")?,
                max_discount_cents: cents("max_discount_cents")?,
                min_subtotal_cents: cents("min_subtotal_cents")?,
            },
            max_uses: row.try_get("max_uses")?,
            max_uses_per_user: row.try_get("max_uses_per_user")?,
            starts_at: row.try_get("starts_at")?,
            ends_at: row.try_get("ends_at")?,
            uses: Tally { held: row.try_get("used")?, last_limit: row.try_get("last_limit")? },
            shoppers: Default::default(),
        })
    }
}

impl ResourceStore for Coupons {
    const TABLE: &'static str = "holds";

    async fn lock(tx: &mut PgConnection, orders: &[&Order]) -> sqlx::Result<CouponBook> {
        let wanted: BTreeSet<(String, &str)> = orders.iter().map(|order| (code_of(order), &*order.user_id)).collect();
        let (codes, shoppers): (Vec<&str>, Vec<&str>) = wanted.iter().map(|(code, user)| (&**code, *user)).unzip();
        let mut distinct = codes.clone();
        distinct.dedup();
        let coupons = sqlx::query_as(
            "SELECT coupon.* FROM unnest($1) AS wanted (code),
             LATERAL (SELECT * FROM coupons WHERE code = wanted.code FOR NO KEY UPDATE) AS coupon",
        );
        let coupons: Vec<Coupon> = coupons.bind(distinct).fetch_all(&mut *tx).await?;
        let mut book: CouponBook = coupons.into_iter().map(|coupon| (coupon.terms.code.clone(), coupon)).collect();

        // A second statement, because the first one's snapshot misses what a replica committed while we waited for it.
        let uses = sqlx::query_as(
            "SELECT own.* FROM unnest($1, $2) AS wanted (code, user_id),
             LATERAL (SELECT code, user_id, used, last_limit FROM shopper_uses
                      WHERE code = wanted.code AND user_id = wanted.user_id LIMIT 1) AS own",
        );
        let uses: Vec<(String, String, i32, Option<i32>)> = uses.bind(codes).bind(shoppers).fetch_all(tx).await?;
        for (code, user_id, held, last_limit) in uses {
            book.entry(code).and_modify(|coupon| _ = coupon.shoppers.insert(user_id, Tally { held, last_limit }));
        }
        Ok(book)
    }

    fn save(before: &CouponBook, after: &CouponBook, writes: &mut Writes) {
        let changed: Vec<_> = after.iter().filter(|(code, coupon)| **coupon != before[*code]).collect();
        writes
            .rows(&changed)
            .column("code", |(code, _)| *code)
            .column("used", |(_, coupon)| coupon.uses.held)
            .column("last_limit", |(_, coupon)| coupon.uses.last_limit)
            .write("UPDATE coupons SET {assignments} FROM {rows} WHERE coupons.code = new.code");

        let mut shoppers: Vec<(&str, &str, Tally)> = Vec::new();
        for (code, coupon) in changed {
            let differing = coupon.shoppers.iter().filter(|(user, own)| before[code].shoppers.get(*user) != Some(own));
            shoppers.extend(differing.map(|(user_id, own)| (&**code, &**user_id, *own)));
        }
        writes
            .rows(&shoppers)
            .column("code", |row| row.0)
            .column("user_id", |row| row.1)
            .column("used", |row| row.2.held)
            .column("last_limit", |row| row.2.last_limit)
            .write(
                "INSERT INTO shopper_uses ({columns}) SELECT * FROM {rows}
                 ON CONFLICT (code, user_id) DO UPDATE SET used = excluded.used, last_limit = excluded.last_limit",
            );
    }
}
