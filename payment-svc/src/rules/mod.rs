//! The rules of an order's money.
//!
//! No money moves under an id that is not committed, so an unknown outcome is always one lookup away. A payment has at
//! most one gateway call in flight. Each input changes what is known, and then the next call follows from that alone.

pub mod amount;
pub mod call;
mod charge;
mod payment;
mod refund;

use std::time::Duration;

use shared_events::{Cents, Event, EventType, GatewayName, Order, Step, source};
use svc_runtime::http::Problem;
use svc_runtime::{Anomaly, Input, Rules, backoff};

use self::call::{Call, Job, Outage, Outcome, Reach, Seen};
pub use self::charge::Charge;
use self::payment::{Flight, Trouble};
pub use self::payment::{Payment, PaymentStatus};
pub use self::refund::{Refund, RefundStage};

type Turn<'a> = svc_runtime::Turn<'a, Job>;

/// How long after its commit a call may still start.
const START_WITHIN: Duration = Duration::from_secs(2);
const FIRST_RETRY: Duration = Duration::from_millis(200);
/// The wait between retries and polls stays near the first of these, and nears the second as the matter ages.
const WAITS: (Duration, Duration) = (Duration::from_secs(3), Duration::from_mins(1));
/// Later attempts are reported ever more rarely.
const ATTEMPTS_ALL_REPORTED: u32 = 8;

#[derive(Clone, Debug)]
pub struct Policy {
    /// Those that are set up.
    pub gateways: Vec<GatewayName>,
    pub call_timeout: Duration,
    pub alert_after: Duration,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Command {
    Result {
        ticket: u32,
        call: Call,
        outcome: Outcome,
    },
    /// A webhook. It is a reason to look, and is believed only if it is signed and says that the total is paid.
    Hint {
        gateway: GatewayName,
        reference: Option<String>,
        paid: Option<Seen>,
    },
    Refund {
        key: String,
        amount: Cents,
        reason: String,
    },
    /// For one refund, or else every one that waits for a person.
    RetryRefund {
        id: Option<u32>,
    },
    RefundedByHand {
        id: Option<u32>,
        note: String,
    },
}

/// The refund that an operator's command was about.
pub type Reply = Result<Option<Refund>, Problem>;

impl Rules for Policy {
    const SOURCE: &'static str = source::PAYMENT;

    type State = Payment;
    type Shared = ();
    type Command = Command;
    type Reply = Reply;
    type Job = Job;

    fn hears(kind: EventType) -> bool {
        matches!(kind, EventType::OrderConfirmed | EventType::OrderCancelled | EventType::OrderFulfilled)
    }

    fn concerns(event: &Event) -> bool {
        match event {
            Event::OrderFulfilled(order) => !order.missing_cents.is_zero(),
            _ => event.order().is_some_and(Order::was_confirmed),
        }
    }

    fn step(kind: Option<EventType>) -> Step {
        if kind == Some(EventType::OrderFulfilled) { Step::RefundPayment } else { Step::CreatePayment }
    }

    fn decide(
        &self,
        state: &mut Option<Payment>,
        (): &mut (),
        input: &Input<Command>,
        turn: &mut Turn,
    ) -> Result<Reply, Anomaly> {
        let payment = match (state, input.event().and_then(|heard| heard.event.order())) {
            (Some(payment), _) => payment,
            (state, Some(order)) => state.insert(Payment::new(order, &self.gateways)),
            (None, None) => return Ok(Err(Problem::not_found("payment"))),
        };
        let mut refund_id = Ok(None);
        match input {
            Input::Event(heard) => payment.hear(&heard.event, turn)?,
            Input::Command(Command::Result { ticket, call, outcome }) => {
                take_result(payment, *ticket, *call, outcome, turn)
            }
            Input::Command(Command::Hint { gateway, reference, paid }) => {
                payment.take_hint(*gateway, reference, paid, turn.now)
            }
            Input::Command(Command::Refund { key, amount, reason }) => {
                refund_id = payment.refund_on_request(key, *amount, reason, turn.now).map(Some);
            }
            Input::Command(Command::RetryRefund { id }) => refund_id = payment.retry_refunds(*id, turn.now),
            Input::Command(Command::RefundedByHand { id: None, .. }) if payment.open_mismatch().is_some() => {
                payment.mismatch_returned_by_hand()
            }
            Input::Command(Command::RefundedByHand { id, note }) => {
                refund_id = payment.refunded_by_hand(*id, note, turn)
            }
            Input::Timer => {
                if let Some(Flight { ticket, call, .. }) = payment.flight.filter(|flight| flight.until <= turn.now) {
                    let lost = pause("the call's result was lost", Reach::Unknown);
                    take_result(payment, ticket, call, &Outcome::Outage(lost), turn);
                }
            }
            Input::Retry(_) => payment.retry(turn.now),
        }
        payment.end_if_nothing_is_open();
        payment.claim_refunds_owed(turn.now);
        payment.announce(input.event().map(|heard| heard.event.kind()), turn);
        self.go_on(payment, turn);
        self.ask_for_a_person(payment, turn);
        Ok(refund_id.map(|id| payment.refunds.iter().find(|refund| Some(refund.id) == id).cloned()))
    }
}

impl Policy {
    /// Starts the next call, or sets the timer for when it can start.
    fn go_on(&self, payment: &mut Payment, turn: &mut Turn) {
        if let Some(flight) = payment.flight {
            return turn.wake_by(flight.until);
        }
        let (Some(call), Some(gateway)) = (payment.next_call(turn.now), payment.gateway) else {
            (payment.trouble, payment.not_before) = (None, None);
            return turn.rest();
        };
        if let Some(later) = payment.not_before.filter(|later| *later > turn.now) {
            return turn.wake_at(later);
        }
        if !turn.has_room() {
            return turn.wake_by(turn.now);
        }
        let start_by = turn.now + START_WITHIN;
        let flight = payment.take_off(call, start_by + self.call_timeout);
        turn.wake_by(flight.until);
        let start_by = if call == Call::Charge { start_by.min(payment.expires_at) } else { start_by };
        turn.call(Job { start_by, ..payment.job(gateway, call) });
    }

    fn ask_for_a_person(&self, payment: &Payment, turn: &mut Turn) {
        let wrong_amount = payment.open_mismatch().map(|reason| Anomaly::new("wrong_amount", reason));
        let stuck_refund = payment.stuck_refund_reason().map(|reason| Anomaly::new("refund_failed", reason));
        let old_trouble = payment.trouble.as_ref().filter(|trouble| turn.now >= trouble.since + self.alert_after);
        for (step, stuck) in [(Step::CreatePayment, wrong_amount), (Step::RefundPayment, stuck_refund)] {
            match (stuck, old_trouble.filter(|_| step == payment.step())) {
                (Some(anomaly), _) => turn.park(step, anomaly),
                (None, Some(trouble)) => turn.raise(step, Anomaly::new("gateway_unanswered", &trouble.reason)),
                (None, None) => turn.clear(step),
            }
        }
    }
}

fn take_result(payment: &mut Payment, ticket: u32, call: Call, outcome: &Outcome, turn: &mut Turn) {
    if payment.flight.take_if(|flight| flight.ticket == ticket).is_none() {
        // A call that was given up on did run, at some unknown time. Only "paid" cannot be out of date.
        if let (Some(gateway), Outcome::Seen(_) | Outcome::Refunds(_)) = (payment.gateway, outcome) {
            let seen = if let Outcome::Seen(seen) = outcome { Some(seen.clone()) } else { None };
            payment.take_hint(gateway, &seen.as_ref().and_then(|seen| seen.reference.clone()), &seen, turn.now);
        }
        return;
    }
    let failed_refunds = payment.failed_attempts();
    match (call, outcome) {
        (_, Outcome::Outage(outage)) => {
            payment.after_outage(call, outage.reach);
            return wait_out(payment, outage, turn);
        }
        (_, Outcome::Seen(seen)) => payment.see(call, seen, turn.now),
        (_, Outcome::Refunds(seen)) => payment.see_refunds(call, seen, turn),
        (Call::Open | Call::Charge, Outcome::Refused(detail)) => payment.refuse_charge(detail),
        (Call::Refund(key), Outcome::Refused(detail)) => payment.fail_refund(key, &detail.message, turn),
        (Call::Look | Call::Close | Call::ListRefunds, Outcome::Refused(detail)) => {
            payment.after_outage(call, Reach::NoEffect);
            return wait_out(payment, &pause(&detail.message, Reach::NoEffect), turn);
        }
    }

    match payment.next_call(turn.now) {
        Some(Call::Look) if payment.is_awaiting_shopper() && !payment.recheck => {
            let age = (turn.now - payment.created_at).to_std().unwrap_or_default();
            (payment.trouble, payment.not_before) = (None, Some(turn.now + (age / 5).clamp(WAITS.0, WAITS.1)));
        }
        Some(Call::Refund(_)) if payment.failed_attempts() > failed_refunds => {
            wait_out(payment, &Outage { retry_after: WAITS.0, ..pause("the refund failed", Reach::NotTried) }, turn);
        }
        Some(next) if !payment.recheck && (next == call || matches!(next, Call::Look | Call::ListRefunds)) => {
            wait_out(payment, &pause("the gateway has not finished", Reach::NotTried), turn);
        }
        _ => {}
    }
}

fn pause(reason: &str, reach: Reach) -> Outage {
    Outage { reason: reason.into(), reach, retry_after: Duration::ZERO }
}

/// An outage costs nothing but time. The wait is spread by order, so that retries do not all come at once.
fn wait_out(payment: &mut Payment, outage: &Outage, turn: &mut Turn) {
    let step = payment.step();
    let trouble =
        payment.trouble.get_or_insert(Trouble { since: turn.now, waits: 0, attempts: 0, reason: String::new() });
    (trouble.waits, trouble.reason) = (trouble.waits.saturating_add(1), outage.reason.clone());
    if outage.reach != Reach::NotTried {
        trouble.attempts += 1;
        if trouble.attempts <= ATTEMPTS_ALL_REPORTED || trouble.attempts.is_power_of_two() {
            turn.retrying(step, trouble.attempts, &outage.reason);
        }
    }
    let age = (turn.now - trouble.since).to_std().unwrap_or_default();
    let wait = backoff(trouble.waits, FIRST_RETRY, (age / 20).clamp(WAITS.0, WAITS.1));
    let spread = wait * u32::from(turn.order_id.0.as_bytes()[15]) / 512;
    payment.not_before = Some(turn.now + outage.retry_after.max(wait / 2) + spread);
}
