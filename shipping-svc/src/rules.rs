//! Which deliveries can be booked, and what a courier is told.

use std::collections::BTreeMap;

use shared_events::facts::HoldStage;
use shared_events::{
    CancelReason, Cents, DeliveryTerms, Dispatch, Empty, Event, EventType, Order, Refusal, Step, Time, Window, source,
};
use svc_runtime::hold::{Answer, Resource, Tally};
use svc_runtime::{Anomaly, Turn};

pub struct Deliveries;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Timetable {
    /// By id.
    pub slots: BTreeMap<String, Slot>,
    /// What delivery without a slot costs, by hub. A hub that is absent charges nothing.
    pub hub_fees: BTreeMap<String, Cents>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Slot {
    pub hub_id: String,
    pub window: Window,
    pub cutoff_at: Time,
    pub capacity: i32,
    pub fee: Cents,
    pub booked: Tally,
}

pub(crate) fn slot_of(order: &Order) -> Option<&str> {
    order.delivery.as_ref()?.slot_id.as_deref()
}

impl Resource for Deliveries {
    const SOURCE: &'static str = source::SHIPPING;
    const MARK: &'static str = r#""delivery""#;
    const STEPS: [Step; 3] = [Step::ReserveDelivery, Step::RequestDispatch, Step::RequestDispatch];

    type Terms = DeliveryTerms;
    type Pool = Timetable;

    fn concerns(order: &Order) -> bool {
        order.delivery.is_some()
    }

    fn reserve(timetable: &mut Timetable, order: &Order, now: Time) -> Result<DeliveryTerms, Refusal> {
        let Some(id) = slot_of(order) else {
            let fee_cents = timetable.hub_fees.get(&order.hub_id).copied().unwrap_or_default();
            return Ok(DeliveryTerms { fee_cents, slot_id: None, window: None });
        };
        let refuse =
            |cause, why| Refusal::new(CancelReason::DeliveryUnavailable, cause, format!("the slot {id} {why}"));

        let slot = timetable.slots.get_mut(id).ok_or_else(|| refuse("unknown_slot", "does not exist"))?;
        if slot.hub_id != order.hub_id {
            return Err(refuse("slot_of_another_hub", "belongs to another hub"));
        }
        if now >= slot.window.ends_at {
            return Err(refuse("slot_ended", "is over"));
        }
        // By when the order was placed, so that a short outage here cancels no order that was in time.
        if order.created_at >= slot.cutoff_at {
            return Err(refuse("slot_closed", "no longer takes orders"));
        }
        slot.booked = slot.booked.one_more(Some(slot.capacity)).ok_or_else(|| refuse("slot_full", "is full"))?;
        Ok(DeliveryTerms { fee_cents: slot.fee, slot_id: Some(id.into()), window: Some(slot.window) })
    }

    fn shift(
        timetable: &mut Timetable,
        _: &Order,
        terms: &DeliveryTerms,
        _: HoldStage,
        to: HoldStage,
    ) -> Result<(), Anomaly> {
        if let (Some(id), HoldStage::Released) = (&terms.slot_id, to) {
            let broken = || Anomaly::new("slot_mismatch", format!("the count of the slot {id} lacks this place"));
            let slot = timetable.slots.get_mut(id).ok_or_else(broken)?;
            slot.booked = slot.booked.one_less().ok_or_else(broken)?;
        }
        Ok(())
    }

    /// A released hold is never committed, so an `order.paid` that a cancellation overtook calls no courier.
    fn announce(answer: Answer<DeliveryTerms>, order: &Order, turn: &mut Turn<!>) {
        match answer {
            Answer::Reserved(terms) => turn.answer(Event::DeliveryReserved(terms.clone())),
            Answer::Rejected(refusal) => turn.answer(Event::DeliveryRejected(refusal.clone())),
            Answer::Committed(terms) => turn.answer(Event::DispatchRequested(dispatch(order, terms))),
            Answer::Consumed => {}
            Answer::Released => {
                // First, because order-svc may have missed the request, and then stops asking once it hears the release.
                if turn.has_said(EventType::DispatchRequested) {
                    turn.answer(Event::DispatchCancelled(Empty {}));
                }
                turn.answer(Event::DeliveryReleased(Empty {}));
            }
        }
    }
}

fn dispatch(paid: &Order, terms: &DeliveryTerms) -> Dispatch {
    Dispatch {
        hub_id: paid.hub_id.clone(),
        user_id: paid.user_id.clone(),
        email: paid.email.clone(),
        delivery: paid.delivery.clone().expect("only orders with a delivery concern shipping"),
        items: paid.items.clone(),
        currency: paid.currency,
        fee_cents: terms.fee_cents,
        total_cents: paid.total_cents.expect("a paid order has a total"),
        metadata: paid.metadata.clone(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use shared_events::{Envelope, OrderId, TraceParent};
    use svc_runtime::hold::Holds;
    use svc_runtime::{Effects, Entry, Input, apply};

    use super::*;

    fn at(clock: &str) -> Time {
        format!("2030-01-05T{clock}:00Z").parse().unwrap()
    }

    fn timetable() -> Timetable {
        let slot = Slot {
            hub_id: "main".into(),
            window: Window { starts_at: at("18:00"), ends_at: at("20:00") },
            cutoff_at: at("17:00"),
            capacity: 1,
            fee: Cents(500),
            booked: Tally::default(),
        };
        Timetable { slots: [("evening".into(), slot)].into(), ..Timetable::default() }
    }

    fn placed_at(clock: &str) -> Order {
        let order = json!({
            "order_id": OrderId::MAX, "user_id": "ani", "status": "CREATED", "currency": "USD", "hub_id": "main",
            "items": [], "total_cents": 500, "payment_method": "pm_card_visa",
            "delivery": {"address": "Jl. Contoh 1", "slot_id": "evening"},
            "created_at": at(clock), "expires_at": at("23:00"),
        });
        serde_json::from_value(order).unwrap()
    }

    /// What shipping says on hearing these, and how many places are then booked.
    fn hear(events: &[fn(Order) -> Event]) -> (Vec<&'static str>, i32) {
        let (order_id, time) = (OrderId::MAX, at("12:00"));
        let (mut entry, mut pool, mut effects) = (Entry::default(), timetable(), Effects::with_room(0));
        for event in events {
            let input = Input::Event(Envelope {
                id: order_id.0,
                source: source::ORDER.into(),
                order_id,
                time,
                version: 1,
                causation_id: None,
                traceparent: TraceParent::of(order_id),
                event: event(placed_at("12:00")),
            });
            apply(&Holds(Deliveries), (order_id, &mut entry), &mut pool, (&input, None), time, &mut effects).unwrap();
        }
        (effects.events.iter().map(|said| said.event.kind().name()).collect(), pool.slots["evening"].booked.held)
    }

    #[test]
    fn the_cutoff_goes_by_when_the_order_was_placed_until_the_slot_is_over() {
        let refusal = |placed, heard| {
            Deliveries::reserve(&mut timetable(), &placed_at(placed), at(heard)).err().map(|no| no.detail.code)
        };
        assert_eq!(refusal("16:59", "19:59"), None);
        assert_eq!(refusal("17:00", "17:00").unwrap(), "slot_closed");
        assert_eq!(refusal("16:59", "20:00").unwrap(), "slot_ended");
    }

    #[test]
    fn a_payment_that_its_cancellation_overtook_calls_no_courier() {
        let (said, booked) = hear(&[Event::OrderCreated, Event::OrderCancelled, Event::OrderPaid]);
        assert_eq!((said, booked), (vec!["delivery.reserved", "delivery.released", "delivery.released"], 0));
    }

    #[test]
    fn a_payment_repeated_after_the_cancellation_only_repeats_that_the_courier_is_off() {
        let (said, booked) = hear(&[Event::OrderCreated, Event::OrderPaid, Event::OrderCancelled, Event::OrderPaid]);
        assert_eq!(said[..2], ["delivery.reserved", "dispatch.requested"]);
        assert_eq!(said[2..], ["dispatch.cancelled", "delivery.released"].repeat(2));
        assert_eq!(booked, 0);
    }

    #[test]
    fn an_order_picked_before_its_payment_is_heard_of_is_still_dispatched() {
        let (said, booked) = hear(&[Event::OrderCreated, Event::OrderFulfilled, Event::OrderPaid]);
        assert_eq!((said, booked), (vec!["delivery.reserved", "dispatch.requested"], 1));
    }
}
