//! A paid order earns points, and a cancelled one keeps none.

use serde::{Deserialize, Serialize};
use shared_events::{Event, EventType, Order};
use svc_runtime::{Anomaly, Input, Rules, Turn};

const CENTS_A_POINT: i64 = 100;

pub struct Loyalty;

/// What one order is worth to its shopper.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Award {
    pub user_id: String,
    pub points: i64,
}

impl Rules for Loyalty {
    const SOURCE: &'static str = "loyalty-svc";

    type State = Award;
    type Shared = ();
    type Command = !;
    type Reply = ();
    type Job = !;

    fn hears(kind: EventType) -> bool {
        matches!(kind, EventType::OrderPaid | EventType::OrderCancelled)
    }

    fn decide(&self, state: &mut Option<Award>, _: &mut (), input: &Input<!>, _: &mut Turn<!>) -> Result<(), Anomaly> {
        let award = |order: &Order, points| Some(Award { user_id: order.user_id.clone(), points });
        match input.event().map(|heard| &heard.event) {
            Some(Event::OrderPaid(order)) if state.is_none() => {
                *state = award(order, order.total_cents.unwrap_or_default().0 / CENTS_A_POINT);
            }
            // It leaves a row even if nothing was earned, so that an `order.paid` that it overtook earns nothing.
            Some(Event::OrderCancelled(order)) => *state = award(order, 0),
            _ => {}
        }
        Ok(())
    }
}
