//! The rules of an order's life.
//!
//! Until every service concerned has answered the order's current state, a timer announces that state again. This one
//! rule repairs every lost event. The same timer is the sweeper: it cancels an order that is unpaid at its deadline.

mod checkout;
mod pricing;
mod saga;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use shared_events::{
    CancelReason, Currency, Event, EventType, Order, OrderId, Refusal, Status, Step, Time, TraceParent, source,
};
use svc_runtime::http::Problem;
use svc_runtime::{Anomaly, Input, Rules};
use uuid::Uuid;

pub use self::checkout::{CheckoutRequest, DeliveryRequest, Item, Pick};
pub use self::saga::{Answer, Saga};

type Turn<'a> = svc_runtime::Turn<'a, !>;

/// How long a silence lasts before an order is announced again. The wait then grows with the silence.
const FIRST_REMINDER: Duration = Duration::from_secs(3);
const FIRST_REMINDER_WHILE_SHOPPER_ACTS: Duration = Duration::from_secs(15);
const LONGEST_BETWEEN_REMINDERS: Duration = Duration::from_mins(1);

#[derive(Clone, Debug)]
pub struct Policy {
    pub currency: Currency,
    pub timeout: Duration,
    pub alert_after: Duration,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Command {
    Checkout(Box<Checkout>),
    /// A checkout for which there is no room. It makes no order, but its key may have one already.
    Shed(Box<Checkout>),
    Cancel {
        is_admin: bool,
        reason: Option<String>,
    },
    /// `picked` is None when everything was found. `at` tells this request's own retry from a second request.
    Fulfil {
        picked: Option<Vec<Pick>>,
        at: Time,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Checkout {
    pub key: String,
    pub fingerprint: Uuid,
    /// Already checked.
    pub request: CheckoutRequest,
    pub trace: Option<TraceParent>,
}

#[derive(Debug)]
#[expect(clippy::large_enum_variant, reason = "callers mostly get the order")]
pub enum Reply {
    /// The order as it stands now.
    Order(Order),
    /// The key already made this order.
    Existing(OrderId),
    Refused(Problem),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Shared {
    /// Of the batch's idempotency keys, those that are taken.
    pub keys: BTreeMap<String, TakenKey>,
    /// The services for which another announcement would only join a queue.
    pub behind: BTreeSet<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct TakenKey {
    pub order_id: OrderId,
    pub fingerprint: Uuid,
}

impl Shared {
    /// Whether the answer, or its question, may only be waiting its turn.
    fn may_be_queued(&self, answer: Answer) -> bool {
        self.behind.contains(source::ORDER) || self.behind.contains(answer.kind().source())
    }

    fn earlier(&self, checkout: &Checkout) -> Option<Reply> {
        let taken = self.keys.get(&checkout.key)?;
        let is_same = taken.fingerprint == checkout.fingerprint;
        Some(if is_same { Reply::Existing(taken.order_id) } else { Reply::Refused(Problem::key_reused()) })
    }
}

impl Rules for Policy {
    const SOURCE: &'static str = source::ORDER;

    type State = Saga;
    type Shared = Shared;
    type Command = Command;
    type Reply = Option<Reply>;
    type Job = !;

    fn hears(kind: EventType) -> bool {
        kind.source() != source::ORDER
    }

    fn is_urgent(kind: EventType) -> bool {
        !matches!(kind, EventType::StockCommitted | EventType::NotificationQueued | EventType::CouponRedeemed)
    }

    fn step(_: Option<EventType>) -> Step {
        Step::SettleOrder
    }

    fn decide(
        &self,
        state: &mut Option<Saga>,
        shared: &mut Shared,
        input: &Input<Command>,
        turn: &mut Turn,
    ) -> Result<Option<Reply>, Anomaly> {
        let Some(saga) = state else {
            return match input {
                Input::Command(Command::Checkout(checkout)) => Ok(Some(self.open(state, shared, checkout, turn))),
                Input::Command(Command::Shed(checkout)) => Ok(shared.earlier(checkout)),
                Input::Command(_) => Ok(Some(Reply::Refused(Problem::not_found("order")))),
                Input::Event(heard) if heard.event.report().is_none() => {
                    Err(Anomaly::new("unknown_order", format!("{} is about no known order", heard.event.kind())))
                }
                Input::Event(_) | Input::Timer | Input::Retry(_) => Ok(None),
            };
        };
        let (was_awaiting, was_due) = (saga.awaited(), matches!(input, Input::Timer | Input::Retry(_)));
        let mut reply = None;
        match input {
            Input::Event(heard) => saga.hear(&heard.event, turn)?,
            Input::Command(command) => {
                reply =
                    Some(obey(saga, command, turn)?.map_or_else(Reply::Refused, |()| Reply::Order(saga.order.clone())));
            }
            Input::Timer | Input::Retry(_) if saga.is_overdue(turn.now) => saga.time_out(turn),
            Input::Timer | Input::Retry(_) => self.remind(saga, shared, turn),
        }

        let has_moved = saga.awaited() != was_awaiting;
        if has_moved {
            saga.quiet_since = turn.now;
            turn.clear(Step::SettleOrder);
        }
        if saga.is_settled() {
            turn.rest();
        } else if has_moved || was_due {
            turn.wake_by(next_look(saga, shared, turn.now));
        }
        Ok(reply)
    }
}

impl Policy {
    fn open(&self, state: &mut Option<Saga>, shared: &mut Shared, checkout: &Checkout, turn: &mut Turn) -> Reply {
        if let Some(earlier) = shared.earlier(checkout) {
            return earlier;
        }
        shared
            .keys
            .insert(checkout.key.clone(), TakenKey { order_id: turn.order_id, fingerprint: checkout.fingerprint });
        if let Some(trace) = checkout.trace {
            turn.join_trace(trace);
        }
        let saga = state.insert(Saga::new(checkout.request.order(turn.order_id, self, turn.now)));
        turn.answer(Event::OrderCreated(saga.order.clone()));
        turn.wake_at(next_look(saga, shared, turn.now));
        Reply::Order(saga.order.clone())
    }

    fn remind(&self, saga: &Saga, shared: &Shared, turn: &mut Turn) {
        let silence = saga.silence(turn.now);
        let awaited = saga.awaited();
        if silence >= FIRST_REMINDER {
            let unanswered = awaited.iter().filter(|answer| !shared.may_be_queued(**answer));
            for question in unanswered.map(|answer| answer.question()).collect::<BTreeSet<_>>() {
                turn.answer(saga.announcement(question));
            }
        }
        if silence >= self.alert_after && saga.order.next_action.is_none() && !awaited.is_empty() {
            let silent: BTreeSet<_> = awaited.iter().map(|answer| answer.kind().source()).collect();
            let silence = humantime::format_duration(Duration::from_secs(silence.as_secs()));
            let reason = format!("no final answer from {} for {silence}", Vec::from_iter(silent).join(", "));
            turn.raise(Step::SettleOrder, Anomaly::new("unanswered", reason));
        }
    }
}

fn obey(saga: &mut Saga, command: &Command, turn: &mut Turn) -> Result<Result<(), Problem>, Anomaly> {
    let refuse = |why: &str| Ok(Err(Problem::conflict(why)));
    match (command, saga.order.status, saga.order.fulfilled_at) {
        (Command::Checkout(_) | Command::Shed(_), ..) => {} // Its first commit went through, but the reply was lost.
        (Command::Cancel { .. }, Status::Cancelled, _) => {}
        (Command::Cancel { .. }, _, Some(_)) => return refuse("the order is fulfilled; refund it instead"),
        (Command::Cancel { is_admin: false, .. }, Status::Paid, _) => {
            return refuse("the order is paid; only an operator can cancel it now");
        }
        (Command::Cancel { is_admin, reason }, ..) => {
            let code = if *is_admin { "operator" } else { "shop" };
            let message = reason.as_deref().unwrap_or("cancelled on request");
            saga.cancel(&Refusal::new(CancelReason::Requested, code, message), turn);
        }
        (Command::Fulfil { at, .. }, _, Some(fulfilled_at)) if fulfilled_at == *at => {}
        (Command::Fulfil { .. }, _, Some(_)) => return refuse("the order is already fulfilled"),
        (Command::Fulfil { picked, at }, Status::Paid, None) => match checkout::found(&saga.order, picked.as_deref()) {
            Ok(found) => saga.fulfil(&found, *at, turn)?,
            Err(problem) => return Ok(Err(problem)),
        },
        (Command::Fulfil { .. }, status, None) => return refuse(&format!("the order is {status}, not PAID")),
    }
    Ok(Ok(()))
}

fn next_look(saga: &Saga, shared: &Shared, now: Time) -> Time {
    let first = if saga.order.next_action.is_some() { FIRST_REMINDER_WHILE_SHOPPER_ACTS } else { FIRST_REMINDER };
    // A busy shop is often behind. Backing off from reminders that were never sent could use up the order's life.
    let is_held_back =
        saga.order.is_undecided() && saga.awaited().into_iter().any(|answer| shared.may_be_queued(answer));
    let wait = saga.silence(now) / if is_held_back { 10 } else { 2 };
    let reminder = now + wait.clamp(first, LONGEST_BETWEEN_REMINDERS);
    if saga.order.is_undecided() { reminder.min(saga.order.expires_at) } else { reminder }
}

#[cfg(test)]
mod tests {
    use svc_runtime::{Effects, Entry, apply};

    use super::*;

    #[test]
    fn a_reminder_that_was_held_back_follows_soon_after_the_backlog() {
        let policy = Policy { currency: Currency::IDR, timeout: Duration::from_mins(30), alert_after: Duration::MAX };
        let basket =
            r#"{"user_id": "ani", "items": [{"product_id": "milk", "quantity": 1}], "payment_method": "qris"}"#;
        let request = serde_json::from_str(basket).unwrap();
        let checkout = Checkout { key: "k".into(), fingerprint: Uuid::nil(), request, trace: None };
        let (mut entry, mut effects) = (Entry::default(), Effects::with_room(0));
        let (mut input, mut now) = (Input::Command(Command::Checkout(Box::new(checkout))), Time::UNIX_EPOCH);
        let caught_up = now + Duration::from_secs(80);
        loop {
            let behind = (now < caught_up).then(|| source::INVENTORY.into()).into_iter().collect();
            let mut shared = Shared { behind, ..Shared::default() };
            apply(&policy, (OrderId::MAX, &mut entry), &mut shared, (&input, None), now, &mut effects).unwrap();
            if effects.events.len() > 1 {
                break;
            }
            (input, now) = (Input::Timer, entry.due_at.unwrap());
        }
        assert!((caught_up..=caught_up + Duration::from_secs(8)).contains(&now), "reminded at {now}");
    }
}
