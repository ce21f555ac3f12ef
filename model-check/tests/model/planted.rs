//! Bugs wrapped around the real rules. Each promise is broken by one, so none is a check that cannot fail.

use inventory_svc::rules::Shelves;
use model_check::shop::{SCARCE, Shop};
use model_check::{Promise, Scenario, check};
use notification_svc::rules::Notifications;
use payment_svc::rules::call::{Outcome, Seen, Standing};
use payment_svc::rules::{Charge, Command, RefundStage};
use shared_events::{Cents, DEFAULT_HUB, EventType};
use svc_runtime::hold::Hold;
use svc_runtime::{Input, Rules};

use crate::scenarios::{CARDS, HOLDS, MAIL, RACE, REFUNDS};

#[track_caller]
fn is_found(promise: Promise, scenario: Scenario, plant: fn(&mut Shop)) {
    let mut shop = Shop::default();
    plant(&mut shop);
    let report = check(shop, scenario, &[promise]);
    assert!(report.broken.is_some(), "{report}");
    println!("{promise:?} is broken within {} states", report.states);
}

fn is<Command>(input: &Input<Command>, kind: EventType) -> bool {
    input.event().is_some_and(|heard| heard.event.kind() == kind)
}

fn scarce(shelves: &mut Shelves) -> &mut inventory_svc::rules::Counts {
    &mut shelves.get_mut(DEFAULT_HUB).unwrap().get_mut(SCARCE).unwrap().counts
}

#[test]
fn without_a_tombstone_stock_leaks() {
    is_found(Promise::EndsWell, HOLDS, |shop| {
        shop.inventory.decide = |real, hold, shelves, input, turn| {
            let is_unheard_of = hold.is_none();
            real.decide(hold, shelves, input, turn)?;
            hold.take_if(|hold| is_unheard_of && *hold == Hold::Released);
            Ok(())
        }
    });
}

#[test]
fn without_a_repeated_answer_an_order_never_settles() {
    is_found(Promise::Recovers, HOLDS, |shop| {
        shop.coupon.decide = |real, hold, book, input, turn| match hold {
            Some(Hold::Released) => Ok(()),
            _ => real.decide(hold, book, input, turn),
        }
    });
}

#[test]
fn a_refund_computed_once_keeps_a_late_payment() {
    is_found(Promise::Recovers, CARDS, |shop| {
        shop.payment.decide = |real, state, shared, input, turn| {
            let says_paid = matches!(
                input,
                Input::Command(
                    Command::Hint { paid: Some(_), .. }
                        | Command::Result { outcome: Outcome::Seen(Seen { standing: Standing::Paid { .. }, .. }), .. }
                )
            );
            // When the cancellation came nothing was owed, and the question is not asked again.
            let late = state.as_mut().filter(|payment| {
                payment.cancelled && payment.refunds.is_empty() && (says_paid || payment.charge == Charge::Succeeded)
            });
            let Some(payment) = late else { return real.decide(state, shared, input, turn) };
            payment.cancelled = false;
            let reply = real.decide(state, shared, if input.event().is_some() { &Input::Timer } else { input }, turn);
            state.as_mut().unwrap().cancelled = true;
            reply
        }
    });
}

#[test]
fn a_coupon_that_ignores_its_limit_is_oversold() {
    is_found(Promise::NothingOversold, RACE, |shop| {
        shop.coupon.decide = |real, hold, book, input, turn| {
            book.values_mut().for_each(|coupon| coupon.max_uses = None);
            real.decide(hold, book, input, turn)
        }
    });
}

#[test]
fn a_repeated_cancellation_that_frees_stock_again_upsets_the_count() {
    is_found(Promise::CountersMatchHolds, RACE, |shop| {
        shop.inventory.decide = |real, hold, shelves, input, turn| {
            if *hold == Some(Hold::Released) && is(input, EventType::OrderCancelled) {
                scarce(shelves).reserved = 0;
            }
            real.decide(hold, shelves, input, turn)
        }
    });
}

#[test]
fn starting_afresh_after_an_unknown_outcome_charges_twice() {
    is_found(Promise::ChargedOnce, CARDS, |shop| {
        shop.payment.decide = |real, state, shared, input, turn| {
            if let Some(payment) = state.as_mut().filter(|payment| payment.charge == Charge::Unknown) {
                (payment.charge, payment.reference, payment.round) = (Charge::Unopened, None, payment.round + 1);
            }
            real.decide(state, shared, input, turn)
        }
    });
}

#[test]
fn resending_a_refund_without_looking_for_it_pays_it_twice() {
    is_found(Promise::RefundsWithinWhatIsOwed, REFUNDS, |shop| {
        shop.payment.decide = |real, state, shared, input, turn| {
            let idle = state.iter_mut().filter(|payment| payment.flight.is_none());
            for refund in idle.flat_map(|payment| &mut payment.refunds).filter(|it| it.stage == RefundStage::Sent) {
                (refund.stage, refund.attempt) = (RefundStage::Unsent, refund.attempt + 1);
            }
            real.decide(state, shared, input, turn)
        }
    });
}

#[test]
fn a_payment_without_a_tombstone_charges_a_cancelled_order() {
    is_found(Promise::NoChargeOnceCancelled, CARDS, |shop| {
        shop.payment.decide = |real, state, shared, input, turn| {
            state.take_if(|payment| payment.tickets == 0 && is(input, EventType::OrderConfirmed));
            real.decide(state, shared, input, turn)
        }
    });
}

#[test]
fn a_late_paid_that_revives_a_delivery_calls_a_courier() {
    is_found(Promise::NoDispatchOnceCancelled, HOLDS, |shop| {
        shop.shipping.decide = |real, hold, timetable, input, turn| {
            if *hold == Some(Hold::Released) && is(input, EventType::OrderPaid) {
                let terms = shared_events::DeliveryTerms { fee_cents: Cents::ZERO, slot_id: None, window: None };
                *hold = Some(Hold::Reserved(terms));
            }
            real.decide(hold, timetable, input, turn)
        }
    });
}

#[test]
fn forgetting_a_cancellation_tells_the_shopper_paid_after_it() {
    is_found(Promise::NoPaidAfterCancelled, MAIL, |shop| {
        shop.notification.decide = |real, told, in_flight, input, turn| {
            told.take_if(|Notifications(told)| {
                is(input, EventType::OrderPaid) && told.iter().all(|it| it.kind.event_type() != EventType::OrderPaid)
            });
            real.decide(told, in_flight, input, turn)
        }
    });
}

#[test]
fn a_reminder_that_reads_the_clock_changes_its_event() {
    is_found(Promise::RepeatsAreIdentical, HOLDS, |shop| {
        shop.order.decide = |real, saga, shared, input, turn| {
            if let (Some(saga), Input::Timer) = (&mut *saga, input) {
                saga.order.paid_at = saga.order.paid_at.and(Some(turn.now));
            }
            real.decide(saga, shared, input, turn)
        }
    });
}

#[test]
fn a_pruned_hold_meets_a_late_paid_as_an_anomaly() {
    is_found(Promise::NoAnomaly, HOLDS, |shop| {
        shop.inventory.decide = |real, hold, shelves, input, turn| {
            hold.take_if(|hold| *hold == Hold::Released);
            real.decide(hold, shelves, input, turn)
        }
    });
}
