//! Who may use a coupon, and when. A use counts from the moment it is reserved until its order is cancelled.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use shared_events::facts::HoldStage;
use shared_events::{CancelReason, CouponTerms, Empty, Event, Order, Refusal, Step, Time, source};
use svc_runtime::hold::{Answer, Resource, Tally};
use svc_runtime::{Anomaly, Turn};

pub struct Coupons;

/// By [`normalized`] code. A code that no coupon has is absent.
pub type CouponBook = BTreeMap<String, Coupon>;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Coupon {
    pub terms: CouponTerms,
    pub max_uses: Option<i32>,
    pub max_uses_per_user: Option<i32>,
    pub starts_at: Option<Time>,
    pub ends_at: Option<Time>,
    pub uses: Tally,
    /// Of the batch's shoppers, those who have ever held a use.
    pub shoppers: BTreeMap<String, Tally>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct HeldUse {
    pub user_id: String,
    pub terms: CouponTerms,
}

/// A code in capitals, without spaces or the invisible marks that come along when it is copied from a chat.
pub fn normalized(typed: &str) -> String {
    let is_invisible = |c| matches!(c, '\u{ad}' | '\u{200b}'..='\u{200f}' | '\u{2060}' | '\u{feff}');
    typed.chars().filter(|c| !c.is_whitespace() && !is_invisible(*c)).flat_map(char::to_uppercase).collect()
}

pub(crate) fn code_of(order: &Order) -> String {
    normalized(order.coupon_code.as_deref().unwrap_or_default())
}

impl Resource for Coupons {
    const SOURCE: &'static str = source::COUPON;
    const MARK: &'static str = r#""coupon_code""#;
    const STEPS: [Step; 3] = [Step::ReserveCoupon, Step::RedeemCoupon, Step::RedeemCoupon];

    type Terms = HeldUse;
    type Pool = CouponBook;

    fn concerns(order: &Order) -> bool {
        order.coupon_code.is_some()
    }

    /// Dates go by when the order was placed, so that a delay here costs no shopper their discount.
    fn reserve(book: &mut CouponBook, order: &Order, _: Time) -> Result<HeldUse, Refusal> {
        let code = code_of(order);
        let refuse = |cause, why| Refusal::new(CancelReason::CouponRejected, cause, format!("the coupon {code} {why}"));

        let coupon = book.get_mut(&code).ok_or_else(|| refuse("unknown_coupon", "does not exist"))?;
        if coupon.starts_at.is_some_and(|start| order.created_at < start) {
            return Err(refuse("coupon_not_started", "is not valid yet"));
        }
        if coupon.ends_at.is_some_and(|end| order.created_at >= end) {
            return Err(refuse("coupon_expired", "has expired"));
        }
        let own = coupon.shoppers.get(&order.user_id).copied().unwrap_or_default().one_more(coupon.max_uses_per_user);
        let own = own.ok_or_else(|| refuse("coupon_already_used", "has been used as often as one shopper may"))?;
        coupon.uses = coupon.uses.one_more(coupon.max_uses).ok_or_else(|| refuse("coupon_used_up", "is used up"))?;
        coupon.shoppers.insert(order.user_id.clone(), own);
        Ok(HeldUse { user_id: order.user_id.clone(), terms: coupon.terms.clone() })
    }

    fn shift(book: &mut CouponBook, _: &Order, held: &HeldUse, _: HoldStage, to: HoldStage) -> Result<(), Anomaly> {
        if to != HoldStage::Released {
            return Ok(());
        }
        let broken = || Anomaly::new("coupon_mismatch", format!("the count of {} lacks this use", held.terms.code));
        let coupon = book.get_mut(&held.terms.code).ok_or_else(broken)?;
        let own = coupon.shoppers.get_mut(&held.user_id).ok_or_else(broken)?;
        (coupon.uses, *own) = coupon.uses.one_less().zip(own.one_less()).ok_or_else(broken)?;
        Ok(())
    }

    fn announce(answer: Answer<HeldUse>, _: &Order, turn: &mut Turn<!>) {
        match answer {
            Answer::Reserved(held) => turn.answer(Event::CouponReserved(held.terms.clone())),
            Answer::Rejected(refusal) => turn.answer(Event::CouponRejected(refusal.clone())),
            Answer::Committed(_) => turn.answer(Event::CouponRedeemed(Empty {})),
            Answer::Consumed => {}
            Answer::Released => turn.answer(Event::CouponReleased(Empty {})),
        }
    }
}
