//! The searches. Each is exhaustive within its bounds; the ignored ones are for `./run model-check`.

use model_check::Service::*;
use model_check::Sight::*;
use model_check::gateway::*;
use model_check::shop::{Shop, TOTAL};
use model_check::{Promise, Scenario, check};
use shared_events::Cents;

const ONE_ORDER: Scenario = Scenario {
    orders: 1,
    methods: &[GOOD_CARD],
    unreliable: &[],
    prompt_endings: false,
    faults: 0,
    deadline: true,
    cancels: true,
    fulfilment: true,
    operator_refunds: &[],
    sights: &[],
};

pub const HOLDS: Scenario = Scenario {
    methods: &[GOOD_CARD, DECLINED_CARD],
    unreliable: &[Inventory, Coupon, Shipping],
    sights: &[Paid, Tombstone, TimedOut, Declined, DispatchCancelled, MissingItemsRefunded],
    ..ONE_ORDER
};

pub const RACE: Scenario = Scenario {
    orders: 2,
    unreliable: &[Inventory, Coupon, Shipping],
    prompt_endings: true,
    deadline: false,
    fulfilment: false,
    sights: &[Paid, OutOfStock, CouponUsedUp, SlotFull, BothRejected, SoldAfterRelease, Tombstone],
    ..ONE_ORDER
};

const LAST_UNIT: Scenario = Scenario {
    orders: 2,
    unreliable: &[Inventory],
    sights: &[Paid, OutOfStock, SoldAfterRelease, Tombstone, TimedOut, MissingItemsRefunded],
    ..ONE_ORDER
};

pub const CARDS: Scenario = Scenario {
    methods: &[GOOD_CARD, DECLINED_CARD],
    unreliable: &[Payment],
    faults: 1,
    fulfilment: false,
    sights: &[Paid, Declined, Voided, LatePaymentRefunded, RefundRepeatedAfterFailing, RefundedByHand, SecondPayment],
    ..ONE_ORDER
};

pub const WALLETS: Scenario = Scenario {
    methods: &[GOPAY],
    sights: &[Paid, TimedOut, LatePaymentRefunded, RefundedAfterVoiding, RefundedByHand],
    ..CARDS
};

/// With the missing line, the first amount leaves some money, and the second is too much.
pub const REFUNDS: Scenario = Scenario {
    methods: &[GOOD_CARD],
    deadline: false,
    fulfilment: true,
    operator_refunds: &[Cents(100_000), Cents(1_200_000), TOTAL],
    sights: &[MissingItemsRefunded, RefundRepeatedAfterFailing, RefundedByHand],
    ..CARDS
};

pub const MAIL: Scenario = Scenario {
    unreliable: &[Notification],
    faults: 2,
    sights: &[Paid, ToldPaidThenCancelled, PaidWithdrawn],
    ..ONE_ORDER
};

#[track_caller]
fn holds(scenario: Scenario) {
    let report = check(Shop::default(), scenario, Promise::ALL);
    println!("{report}");
    assert!(report.broken.is_none(), "a promise is broken");
    assert_eq!(report.unseen, [], "the search never came across these");
}

#[test]
fn one_orders_holds_survive_any_broker() {
    holds(HOLDS);
}

#[test]
fn two_orders_race_for_one_unit_one_use_and_one_place() {
    holds(RACE);
}

#[test]
fn two_orders_share_the_last_unit_through_cancels_deadlines_and_fulfilment() {
    holds(LAST_UNIT);
}

#[test]
fn a_card_is_charged_once_through_a_fault() {
    holds(CARDS);
}

#[test]
fn a_wallet_is_charged_once_through_a_fault() {
    holds(WALLETS);
}

#[test]
fn an_operators_refund_shares_the_money_with_what_is_owed() {
    holds(REFUNDS);
}

#[test]
fn a_shopper_hears_outcomes_in_order_through_two_faults() {
    holds(MAIL);
}

#[test]
fn a_card_that_waits_for_the_shopper_or_the_bank_is_charged_once() {
    holds(Scenario { methods: &[THREE_D_SECURE_CARD, SLOW_CARD], ..CARDS });
}

#[test]
fn a_qris_payments_missing_items_are_refunded_by_hand() {
    holds(Scenario {
        methods: &[QRIS],
        deadline: false,
        cancels: false,
        fulfilment: true,
        sights: &[RefundedByHand, MissingItemsRefunded],
        ..CARDS
    });
}

#[test]
#[ignore = "run by ./run model-check"]
fn larger_two_orders_race_through_cancels_deadlines_and_fulfilment() {
    holds(Scenario { deadline: true, fulfilment: true, ..RACE });
}

#[test]
#[ignore = "run by ./run model-check"]
fn larger_one_order_survives_any_broker_between_all_six_services() {
    holds(Scenario {
        unreliable: &[Inventory, Coupon, Shipping, Payment, Notification],
        prompt_endings: true,
        ..HOLDS
    });
}

#[test]
#[ignore = "run by ./run model-check"]
fn larger_a_card_is_charged_once_through_two_faults() {
    holds(Scenario { faults: 2, ..CARDS });
}

#[test]
#[ignore = "run by ./run model-check"]
fn larger_a_wallet_is_charged_once_through_two_faults() {
    holds(Scenario { faults: 2, ..WALLETS });
}

#[test]
#[ignore = "run by ./run model-check"]
fn larger_a_wallets_refunds_share_the_money() {
    holds(Scenario { methods: &[GOPAY], ..REFUNDS });
}

#[test]
#[ignore = "run by ./run model-check"]
fn larger_two_partial_refunds_are_each_made_once_through_two_faults() {
    holds(Scenario { faults: 2, cancels: false, operator_refunds: &[Cents(100_000)], ..REFUNDS });
}
