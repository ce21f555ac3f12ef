//! What the shop sells, and what each shopper sets out to do.

use std::time::Duration;

use chrono::Utc;
use fastrand::Rng;
use serde_json::{Value, json};

use crate::{Api, basket};

const STAPLES: u32 = 20;
/// Scarce things come in lots, so that one is running out at every stage of a run.
const LOTS: u32 = 20;
/// One shopper in this many wants the scarce product, and likewise the scarce coupon and the scarce slot.
const ONE_IN: u32 = 16;
const PLENTY: i64 = 1_000_000_000;
/// The coupon and the slot that never run out.
const OPEN: &str = "OPEN";
pub const PRICE: i64 = 1_850_000;
const DISCOUNT: i64 = 300_000;
const FEE: i64 = 500_000;
pub const REFUND: i64 = 100_000;
/// The life of an order whose shopper will not pay in time.
const SHORT_LIFE: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Thing {
    Product,
    Coupon,
    Slot,
}

#[derive(Clone, Debug)]
pub struct Script {
    /// The first line has two units.
    pub lines: Vec<(String, u32)>,
    pub coupon: Option<String>,
    pub slot: Option<String>,
    pub method: &'static str,
    pub conduct: Conduct,
    pub sequel: Sequel,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Conduct {
    Pays,
    IsDeclined,
    Abandons,
    WalksAway,
    /// Around the order's deadline.
    PaysLate,
    /// While the order is on its way.
    Cancels,
    CancelsThenPays,
}

/// What the shop does with the order if it is paid.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sequel {
    Nothing,
    Fulfil,
    FulfilOneShort,
    RefundPart,
    Cancel,
}

/// Everything on offer, with how many there are. A lot covers half of those who want it.
pub fn supplies(orders: u32) -> Vec<(Thing, String, i64)> {
    let staples = (0..STAPLES).map(|number| (Thing::Product, format!("staple-{number}"), PLENTY));
    let open = [Thing::Coupon, Thing::Slot].map(|thing| (thing, OPEN.into(), PLENTY));
    let lot = i64::from((orders / LOTS / ONE_IN / 2).max(1));
    let lots = (0..LOTS).flat_map(|number| {
        [Thing::Product, Thing::Coupon, Thing::Slot].map(|thing| (thing, format!("LOT{number}"), lot))
    });
    staples.chain(open).chain(lots).collect()
}

pub async fn stock_up(api: &Api, orders: u32) {
    let in_hours = |hours: u64| Utc::now() + Duration::from_secs(hours * 3600);
    for (thing, id, count) in supplies(orders) {
        let (path, body) = match thing {
            Thing::Product => {
                api.stock(&id, PRICE, count).await;
                continue;
            }
            Thing::Coupon => (format!("/coupons/{id}"), json!({"amount_off_cents": DISCOUNT, "max_uses": count})),
            Thing::Slot => (
                format!("/slots/{id}"),
                json!({"starts_at": in_hours(48), "ends_at": in_hours(50), "capacity": count, "fee_cents": FEE}),
            ),
        };
        api.put(&path, body).await.expect(200);
    }
}

impl Script {
    /// An order that needs every service.
    pub fn probe() -> Self {
        Self {
            lines: vec![("staple-0".into(), 2)],
            coupon: Some(OPEN.into()),
            slot: Some(OPEN.into()),
            method: "pm_card_visa",
            conduct: Conduct::Pays,
            sequel: Sequel::Nothing,
        }
    }

    pub fn draw(rng: &mut Rng, number: u32, orders: u32) -> Self {
        let lot = format!("LOT{}", (number / orders.div_ceil(LOTS)).min(LOTS - 1));
        let mut lines = vec![(format!("staple-{}", rng.u32(..STAPLES)), 2)];
        lines.extend((rng.u32(..ONE_IN) == 0).then(|| (lot.clone(), 1)));
        let [coupon, slot] = [rng.u32(..ONE_IN), rng.u32(..ONE_IN)].map(|draw| match draw {
            0 => Some(lot.clone()),
            1 | 2 => Some(OPEN.into()),
            _ => None,
        });
        let needs_the_shopper = ["pm_card_threeDSecure2Required", "qris", "gopay"][rng.usize(..3)];
        let (method, conduct) = match rng.u8(..100) {
            0..6 => ("pm_card_visa_chargeDeclined", Conduct::IsDeclined),
            6..8 => ("pm_sandbox_lostReply", Conduct::Pays),
            8..11 => ("pm_card_visa", Conduct::Cancels),
            11..20 => (needs_the_shopper, Conduct::Pays),
            20..22 => (needs_the_shopper, Conduct::Abandons),
            22..24 => (needs_the_shopper, Conduct::WalksAway),
            24..26 => (needs_the_shopper, Conduct::PaysLate),
            26..28 => (needs_the_shopper, Conduct::CancelsThenPays),
            _ => ("pm_card_visa", Conduct::Pays),
        };
        // QRIS cannot refund a part, which would rightly go to a person.
        let sequel = match rng.u8(..100) {
            0..8 => Sequel::Fulfil,
            8..12 if method != "qris" => Sequel::FulfilOneShort,
            12..15 if method != "qris" => Sequel::RefundPart,
            15..18 => Sequel::Cancel,
            _ => Sequel::Nothing,
        };
        Self { lines, coupon, slot, method, conduct, sequel }
    }

    pub fn checkout(&self, user: &str) -> Value {
        let lines: Vec<_> = self.lines.iter().map(|(id, quantity)| (id.as_str(), *quantity)).collect();
        let mut body = basket(user, &lines, self.method);
        if let Some(code) = &self.coupon {
            body["coupon_code"] = json!(code);
        }
        if let Some(slot) = &self.slot {
            body["delivery"] = json!({"address": "Jl. Contoh 1, Jakarta", "slot_id": slot});
        }
        if matches!(self.conduct, Conduct::WalksAway | Conduct::PaysLate) {
            body["expires_in"] = json!(SHORT_LIFE.as_secs());
        }
        body
    }

    /// By the shopper's own arithmetic.
    pub fn total(&self) -> i64 {
        let units: u32 = self.lines.iter().map(|(_, quantity)| quantity).sum();
        i64::from(units) * PRICE - self.discount() + self.slot.as_ref().map_or(0, |_| FEE)
    }

    /// What one unit cost, after its share of the discount.
    pub fn unit_cost(&self) -> i64 {
        PRICE - self.discount() / self.lines.iter().map(|(_, quantity)| i64::from(*quantity)).sum::<i64>()
    }

    fn discount(&self) -> i64 {
        self.coupon.as_ref().map_or(0, |_| DISCOUNT)
    }

    /// What a paid order takes.
    pub fn takes(&self) -> impl Iterator<Item = (Thing, &str, i64)> {
        let products = self.lines.iter().map(|(id, quantity)| (Thing::Product, id.as_str(), i64::from(*quantity)));
        let coupon = self.coupon.as_deref().map(|code| (Thing::Coupon, code, 1));
        products.chain(coupon).chain(self.slot.as_deref().map(|slot| (Thing::Slot, slot, 1)))
    }

    pub fn wants_scarce(&self, thing: Thing) -> bool {
        self.takes().any(|(taken, id, _)| taken == thing && id.starts_with("LOT"))
    }
}
