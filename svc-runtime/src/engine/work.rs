//! One input on its way through a service.

use async_nats::Subject;
use bytes::Bytes;
use shared_events::{Envelope, EventType, OrderId, Step};
use tokio::sync::oneshot;
use uuid::Uuid;

use super::workers::Slot;
use crate::{Anomaly, Input, Rules};

/// The label of a timer, a worker's result, and a person's retry of either.
const WORK: &str = "work";

pub struct Work<R: Rules> {
    pub order_id: OrderId,
    pub task: Task<R::Command>,
    /// The event that led to a worker's result.
    pub cause: Option<Uuid>,
    /// With the order and the step, this identifies the work among parked rows.
    pub label: &'static str,
    pub step: Step,
    /// An event as it arrived, kept in case it must be parked.
    pub message: Option<Bytes>,
    pub origin: Origin<R::Reply>,
    /// The parked row, and the operator's request in it, that this carries out.
    pub request: Option<(Uuid, String)>,
}

#[expect(clippy::large_enum_variant, reason = "nearly every task is to decide")]
pub enum Task<Command> {
    Decide(Input<Command>),
    /// It failed by its own fault.
    Park(Anomaly),
    /// A person has closed this parked row.
    Dismiss(Uuid),
    /// An operator's request that is already carried out, or has nothing left to act on.
    Nothing,
}

/// Who is told once the work is committed.
pub enum Origin<Reply> {
    Broker {
        ack: Subject,
    },
    Caller(oneshot::Sender<Result<Reply, Anomaly>>),
    Worker {
        _slot: Slot,
    },
    /// The clock, which is told whether the rules took it.
    Clock(oneshot::Sender<bool>),
}

impl<R: Rules> Work<R> {
    pub fn new(order_id: OrderId, task: Task<R::Command>, origin: Origin<R::Reply>) -> Self {
        Self { order_id, task, cause: None, label: WORK, step: R::step(None), message: None, origin, request: None }
    }

    /// The work that a message asks for, or the origin back if it asks for none. `subject` names an unreadable one.
    pub fn from_message(subject: &str, message: Bytes, origin: Origin<R::Reply>) -> Result<Self, Origin<R::Reply>> {
        if !R::MARK.is_empty() && str::from_utf8(&message).is_ok_and(|text| !text.contains(R::MARK)) {
            return Err(origin);
        }
        let (order_id, kind, task) = match Envelope::read(&message) {
            Ok(Some(envelope)) if R::hears(envelope.event.kind()) && R::concerns(&envelope.event) => {
                (envelope.order_id, Some(envelope.event.kind()), Task::Decide(Input::Event(envelope)))
            }
            Ok(_) => return Err(origin),
            Err(error) => {
                let (kind, id) = subject.trim_start_matches("checkout.").rsplit_once('.').unwrap_or_default();
                let task = Task::Park(Anomaly::new("unreadable_event", error));
                (id.parse().unwrap_or(OrderId::MIN), EventType::from_name(kind), task)
            }
        };
        let label = kind.map_or("unknown", EventType::name);
        Ok(Self {
            order_id,
            task,
            cause: None,
            label,
            step: R::step(kind),
            message: Some(message),
            origin,
            request: None,
        })
    }

    pub fn input(&self) -> Option<&Input<R::Command>> {
        match &self.task {
            Task::Decide(input) => Some(input),
            Task::Park(_) | Task::Dismiss(_) | Task::Nothing => None,
        }
    }

    pub fn is_urgent(&self) -> bool {
        self.input().and_then(Input::event).is_none_or(|heard| R::is_urgent(heard.event.kind()))
    }

    /// A caller is there to be told of a failure, so their work is never parked.
    pub fn has_caller(&self) -> bool {
        matches!(self.origin, Origin::Caller(_))
    }

    /// Its caller has hung up or been told to try again, and would not expect it to take effect much later.
    pub fn is_abandoned(&self) -> bool {
        matches!(&self.origin, Origin::Caller(caller) if caller.is_closed())
    }
}
