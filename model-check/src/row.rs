//! One service's row for one order, with its own clock, all that it has said, and the world that it deals with.

use std::fmt::Debug;
use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use shared_events::{Envelope, EventType, OrderId, Time};
use svc_runtime::{Attention, Effects, Entry, Input, Rules, apply};

use crate::key::key;
use crate::moves::Move;
use crate::shop::{ORDER_LIFE, START, Wrapped};
use crate::{Promise, Scenario};

/// No two inputs share a time, so a repeat that read the clock would differ.
const TICK: Duration = Duration::from_millis(1);
/// A timer may fire early and only set itself again.
const MOST_IDLE_TIMERS: usize = 4;

type StateOf<W> = <<W as World>::Rules as Rules>::State;
pub type InputOf<W> = Input<<<W as World>::Rules as Rules>::Command>;
pub type PoolOf<W> = <<W as World>::Rules as Rules>::Shared;

/// What lies around a service, other than the broker: callers, workers, a gateway, a mailbox.
pub trait World: Clone + Debug + Default + PartialEq + Send + Sync + 'static {
    type Rules: Rules<Shared: Eq + Hash>;

    /// Whether the rules' shared rows are carried from one input to the next.
    const HAS_POOL: bool = false;

    /// What may happen next, other than an event or a timer.
    fn moves(_row: &Row<Self>, _scenario: &Scenario) -> Vec<Move> {
        Vec::new()
    }

    /// What happens next when nothing goes wrong, other than a timer.
    fn calm_move(_row: &Row<Self>) -> Option<Move> {
        None
    }

    /// Makes one of its own moves, and returns what the rules learn of it.
    fn make(_row: &mut Row<Self>, step: Move, _scenario: &Scenario) -> Option<InputOf<Self>> {
        unreachable!("{step:?} was not offered")
    }

    /// Called after each commit.
    fn start(_row: &mut Row<Self>, _jobs: Vec<<Self::Rules as Rules>::Job>) {}

    /// While a worker is out, only a stall lets the timer fire.
    fn is_working(&self) -> bool {
        false
    }

    fn has_room(&self) -> bool {
        true
    }
}

#[derive(Clone)]
pub struct Row<W: World> {
    pub order_id: OrderId,
    pub entry: Entry<StateOf<W>>,
    pub clock: Time,
    /// Each event as it was first said.
    pub said: Vec<Arc<Envelope>>,
    pub notes: Notes,
    pub world: W,
}

/// What the model has observed, whatever the rules recorded.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Notes {
    pub is_overdue: bool,
    pub knows_of_cancellation: bool,
    pub is_parked: bool,
    pub faults: u8,
    pub broken: Option<Promise>,
    pub anomaly: Option<String>,
}

impl<W: World> Row<W> {
    pub fn new(order_id: OrderId) -> Self {
        let (entry, notes, world) = Default::default();
        Self { order_id, entry, clock: START, said: Vec::new(), notes, world }
    }

    pub fn state(&self) -> Option<&StateOf<W>> {
        self.entry.state.as_ref()
    }

    pub fn has_said(&self, kind: EventType) -> bool {
        self.said.iter().any(|said| said.event.kind() == kind)
    }

    pub fn require(&mut self, promise: Promise, holds: bool) {
        if !holds {
            self.notes.broken.get_or_insert(promise);
        }
    }

    pub fn pass_deadline(&mut self) {
        (self.clock, self.notes.is_overdue) = (self.clock.max(START + ORDER_LIFE + TICK), true);
    }

    /// Gives an input to the rules, and returns the places in `said` of what they say, repeats included.
    pub fn take(&mut self, rules: &Wrapped<W::Rules>, pool: &mut PoolOf<W>, input: &InputOf<W>) -> Vec<usize> {
        let mut effects = Effects::with_room(if self.world.has_room() { usize::MAX } else { 0 });
        let before = self.entry.state.clone();
        for _ in 0..MOST_IDLE_TIMERS {
            let due = self.entry.due_at.filter(|_| matches!(input, Input::Timer));
            self.clock = (self.clock + TICK).max(due.unwrap_or(START));
            let entry = (self.order_id, &mut self.entry);
            if let Err(anomaly) = apply(rules, entry, pool, (input, None), self.clock, &mut effects) {
                self.require(Promise::NoAnomaly, false);
                self.notes.anomaly = Some(anomaly.reason);
            }
            if due.is_none()
                || !effects.events.is_empty()
                || key(&self.entry.state, self.clock) != key(&before, self.clock)
            {
                break;
            }
        }
        let mut events = input.event().into_iter().chain(&effects.events);
        self.notes.knows_of_cancellation |= events.any(|envelope| envelope.event.kind() == EventType::OrderCancelled);
        if let Some((.., attention)) = effects.attention.last() {
            self.notes.is_parked = matches!(attention, Attention::Needed { .. });
        }
        W::start(self, effects.jobs.into_iter().map(|(_, job, _)| job).collect());
        let facts = effects.events.into_iter().filter(|envelope| envelope.event.report().is_none());
        facts.map(|envelope| self.record(Envelope { causation_id: None, ..envelope })).collect()
    }

    fn record(&mut self, envelope: Envelope) -> usize {
        let (kind, is_live) = (envelope.event.kind(), !self.notes.knows_of_cancellation);
        self.require(Promise::NoDispatchOnceCancelled, is_live || kind != EventType::DispatchRequested);
        self.require(Promise::NoPaidAfterCancelled, is_live || kind != EventType::OrderPaid);

        // Two attempts at a refund can end alike. Any other event with the same data is the same fact.
        let can_recur = matches!(kind, EventType::RefundFailed | EventType::PaymentRefunded);
        let is_same_fact = |said: &Envelope| said.event == envelope.event && !can_recur;
        let Some(index) = self.said.iter().position(|said| said.id == envelope.id || is_same_fact(said)) else {
            self.said.push(envelope.into());
            return self.said.len() - 1;
        };
        self.require(Promise::RepeatsAreIdentical, *self.said[index] == envelope);
        index
    }
}
