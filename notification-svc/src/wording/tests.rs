use std::collections::BTreeSet;

use shared_events::{CancelDetail, CancelReason, Cents, Locale, Order};

use super::{money, summary};
use crate::rules::Kind;
use crate::samples;

#[test]
fn money_is_written_as_each_language_writes_it() {
    for (code, cents, english, indonesian) in [
        ("IDR", 1_850_000, "IDR 18,500", "Rp18.500"),
        ("IDR", 50_000, "IDR 500", "Rp500"),
        ("USD", 123_456_789, "$1,234,567.89", "US$1.234.567,89"),
        ("EUR", 5, "€0.05", "€0,05"),
        ("JPY", 100_000, "JPY 100,000", "JPY 100.000"),
        ("KWD", 1_250, "KWD 1.250", "KWD 1,250"),
    ] {
        let written = [Locale::En, Locale::Id].map(|locale| money(Cents(cents), code.parse().unwrap(), locale));
        assert_eq!(written, [english, indonesian]);
    }
}

#[test]
fn every_cancel_reason_has_its_own_words_and_none_shows_the_shops_details() {
    use CancelReason::*;
    let reasons = [
        OutOfStock,
        UnknownProduct,
        PriceChanged,
        CouponRejected,
        DeliveryUnavailable,
        PaymentFailed,
        Timeout,
        Requested,
    ];
    let detail =
        CancelDetail { decline_code: Some("stolen_card".into()), ..CancelDetail::new("a_code", "suspected_fraud") };
    let mut texts = BTreeSet::new();
    for reason in reasons {
        let order = Order { cancel_reason: Some(reason), cancel_detail: Some(detail.clone()), ..samples::sold_out() };
        texts.extend([Locale::En, Locale::Id].map(|locale| summary(Kind::Cancelled, &order, locale)));
    }
    assert_eq!(texts.len(), 2 * reasons.len());
    assert!(texts.iter().all(|text| !text.contains('_')), "{texts:#?}");
}

#[test]
fn a_cancellation_claims_only_what_is_known_about_the_money() {
    let ending = |order: Order, expected: &str| {
        let text = summary(Kind::Cancelled, &order, Locale::En);
        assert!(text.ends_with(expected), "{text}");
    };
    ending(samples::sold_out(), "You have not been charged.");
    ending(Order { total_cents: Some(Cents::ZERO), ..samples::refunded() }, "You have not been charged.");
    ending(samples::refunded(), "Your payment of IDR 101,300 will be refunded in full.");
    for reason in [CancelReason::Timeout, CancelReason::PaymentFailed, CancelReason::Requested] {
        let confirmed = Order { paid_at: None, cancel_reason: Some(reason), ..samples::refunded() };
        ending(confirmed, "If you were charged IDR 101,300 for it, you will be refunded in full.");
    }
}

#[test]
fn a_short_order_says_what_was_missing_and_what_comes_back() {
    assert_eq!(
        summary(Kind::Missing, &samples::short(), Locale::Id),
        "Mohon maaf, barang berikut tidak tersedia saat pesanan Anda kami siapkan: 1 × Milk. \
         Dana sebesar Rp16.650 akan kami kembalikan."
    );
    let free = Order { missing_cents: Cents::ZERO, ..samples::short() };
    assert!(summary(Kind::Missing, &free, Locale::En).ends_with("1 × Milk. You were not charged for them."));
}

#[test]
fn a_free_order_is_not_thanked_for_a_payment() {
    let free = Order { total_cents: Some(Cents::ZERO), ..samples::paid() };
    assert_eq!(summary(Kind::Paid, &free, Locale::En), "Thank you. We have your order, and there is nothing to pay.");
}
