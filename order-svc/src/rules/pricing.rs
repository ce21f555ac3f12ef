//! An order's total, computed once, and what is owed for lines found missing.

use std::cmp::Reverse;

use shared_events::{
    CancelReason, Cents, CouponTerms, Currency, DeliveryTerms, Line, Order, Overflow, Percent, Refusal,
};
use svc_runtime::Anomaly;

/// Gives the order its priced lines and its amounts, or refuses the coupon and leaves the order as it was.
pub fn price(
    order: &mut Order,
    mut items: Vec<Line>,
    coupon: Option<&CouponTerms>,
    delivery: Option<&DeliveryTerms>,
) -> Result<Result<(), Refusal>, Anomaly> {
    let wanted = |line: &Line| (line.product_id.clone(), line.quantity);
    if !items.iter().map(wanted).eq(order.items.iter().map(wanted))
        || items.iter().any(|line| line.price_cents.is_none())
    {
        return Err(Anomaly::new("wrong_lines", "the reserved lines are not the order's"));
    }
    let amounts: Vec<Cents> = items.iter().map(Line::amount).collect::<Result<_, _>>()?;
    let subtotal = Cents::sum(amounts.iter().copied())?;
    let mut off = Cents::ZERO;
    if let Some(terms) = coupon {
        if let Some(least) = terms.min_subtotal_cents.filter(|least| subtotal < *least) {
            let message = format!("the coupon needs goods worth at least {}", order.currency.show(least));
            return Ok(Err(Refusal::new(CancelReason::CouponRejected, "minimum_not_met", message)));
        }
        off = discount(terms, subtotal, order.currency)?;
        items
            .iter_mut()
            .zip(spread(off, &amounts, grain(&amounts, order.currency))?)
            .for_each(|(line, part)| line.discount_cents = part);
    }
    let fee = delivery.map_or(Cents::ZERO, |terms| terms.fee_cents);
    if let (Some(wish), Some(terms)) = (&mut order.delivery, delivery) {
        wish.window = terms.window;
    }
    order.total_cents = Some(subtotal.minus(off)?.plus(fee)?);
    (order.items, order.subtotal_cents, order.discount_cents, order.delivery_cents) =
        (items, Some(subtotal), Some(off), Some(fee));
    Ok(Ok(()))
}

/// Rounded down to what can be charged, and never more than the goods.
fn discount(terms: &CouponTerms, subtotal: Cents, currency: Currency) -> Result<Cents, Overflow> {
    let offered = match terms.percent_off {
        Some(percent) => subtotal.share(percent.basis_points().into(), Percent::WHOLE.into(), Cents(1))?,
        None => terms.amount_off_cents.unwrap_or_default(),
    };
    let capped = offered.min(terms.max_discount_cents.unwrap_or(offered));
    if capped >= subtotal { Ok(subtotal) } else { capped.share(1, 1, currency.chargeable_step()) }
}

/// What a line's part of the discount is a multiple of. A missing line is refunded by itself, so lines that a gateway
/// could move before the discount must stay so after it.
fn grain(amounts: &[Cents], currency: Currency) -> Cents {
    let step = currency.chargeable_step();
    if amounts.iter().all(|amount| amount.0 % step.0 == 0) { step } else { currency.unit() }
}

/// Splits a discount in proportion to the amounts, in whole units, so that the parts sum exactly. The units that
/// rounding leaves over go to the lines that lost most by it.
fn spread(discount: Cents, amounts: &[Cents], unit: Cents) -> Result<Vec<Cents>, Overflow> {
    if discount.is_zero() {
        return Ok(vec![Cents::ZERO; amounts.len()]);
    }
    let whole = Cents::sum(amounts.iter().copied())?.0;
    let mut parts: Vec<Cents> =
        amounts.iter().map(|amount| discount.share(amount.0, whole, unit)).collect::<Result<_, _>>()?;
    let left_over = discount.minus(Cents::sum(parts.iter().copied())?)?.0 / unit.0;
    let loss = |index: usize| {
        i128::from(discount.0) * i128::from(amounts[index].0) - i128::from(parts[index].0) * i128::from(whole)
    };
    let mut by_loss: Vec<usize> = (0..amounts.len()).collect();
    by_loss.sort_by_key(|index| Reverse(loss(*index)));
    for index in by_loss.into_iter().take(left_over as usize) {
        parts[index] = parts[index].plus(unit)?;
    }
    Ok(parts)
}

/// What was paid for the units that were not picked. The delivery fee is not refunded.
pub fn missing(order: &Order) -> Result<Cents, Overflow> {
    order.items.iter().try_fold(Cents::ZERO, |sum, line| {
        let paid = line.amount()?.minus(line.discount_cents)?;
        sum.plus(match line.picked.unwrap_or(line.quantity) {
            0 => paid,
            picked => {
                paid.share((line.quantity - picked).into(), line.quantity.into(), order.currency.chargeable_step())?
            }
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn percent(points: u16) -> CouponTerms {
        CouponTerms { percent_off: Percent::from_basis_points(points), ..CouponTerms::default() }
    }

    #[test]
    fn a_rupiah_discount_is_whole_rupiah() {
        assert_eq!(discount(&percent(1250), Cents(999_900), Currency::IDR), Ok(Cents(124_900)));
    }

    #[test]
    fn a_discount_stops_at_its_cap_and_at_the_goods() {
        let capped = CouponTerms { max_discount_cents: Some(Cents(150)), ..percent(5000) };
        assert_eq!(discount(&capped, Cents(1000), Currency::USD), Ok(Cents(150)));
        let fixed = CouponTerms { amount_off_cents: Some(Cents(5000)), ..CouponTerms::default() };
        assert_eq!(discount(&fixed, Cents(1999), Currency::USD), Ok(Cents(1999)));
    }

    #[test]
    fn the_cent_that_rounding_leaves_goes_to_one_line() {
        assert_eq!(spread(Cents(100), &[Cents(1000); 3], Cents(1)), Ok(vec![Cents(34), Cents(33), Cents(33)]));
    }

    #[test]
    fn a_discounted_line_can_still_be_refunded_by_itself() {
        let parts = |code: &str, off, amounts: &[Cents]| spread(off, amounts, grain(amounts, code.parse().unwrap()));
        assert_eq!(parts("KWD", Cents(100), &[Cents(1000); 3]), Ok(vec![Cents(40), Cents(30), Cents(30)]));
        assert_eq!(parts("MGA", Cents(100), &[Cents(1000); 2]), Ok(vec![Cents(100), Cents(0)]));
        assert_eq!(parts("KWD", Cents(10), &[Cents(5); 2]), Ok(vec![Cents(5); 2]));
    }

    #[test]
    fn a_spread_sums_exactly_and_takes_no_line_below_zero() {
        let seed = fastrand::u64(..);
        println!("seed {seed}");
        let mut random = fastrand::Rng::with_seed(seed);
        for _ in 0..5000 {
            let (unit, dearest) = ([1, 100][random.usize(..2)], [3, 1000, 10_000_000_000][random.usize(..3)]);
            let amounts: Vec<_> = (0..random.usize(1..12)).map(|_| Cents(random.i64(0..dearest) * unit)).collect();
            let whole = Cents::sum(amounts.iter().copied()).unwrap();
            let off = Cents(random.i64(0..=whole.0 / unit) * unit);
            let parts = spread(off, &amounts, Cents(unit)).unwrap();
            assert_eq!(Cents::sum(parts.iter().copied()), Ok(off), "{amounts:?}");
            assert!(
                parts.iter().zip(&amounts).all(|(part, amount)| part <= amount && part.0 % unit == 0),
                "{amounts:?}"
            );
        }
    }
}
