//! Which deliveries can be booked, and what a courier is told.

use std::collections::BTreeMap;
use std::convert::Infallible;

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
    fn announce(answer: Answer<DeliveryTerms>, order: &Order, turn: &mut Turn<Infallible>) {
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
