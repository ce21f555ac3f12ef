//! The pure heart of a service. Nothing here does I/O or reads a clock, so a model checker can drive it.

use std::fmt::Debug;
use std::hash::Hash;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use shared_events::{Envelope, Event, EventType, OrderId, Overflow, Step, StepReport, Time, TraceParent};
use uuid::Uuid;

pub trait Rules: Send + Sync + Sized + 'static {
    /// The `source` of its events, and the name of its durable consumer.
    const SOURCE: &'static str;
    /// Text that is in every event that concerns it. A message without it is not even parsed.
    const MARK: &'static str = "";

    /// Its row for one order. The row is never pruned, so de-duplication never expires.
    type State: Clone + Debug + Eq + Hash + Serialize + DeserializeOwned + Send + Sync;
    /// The rows that orders compete for, as far as one batch needs them.
    type Shared: Clone + Default + Send + Sync;
    /// An HTTP caller's request, or a worker's result.
    type Command: Send + Sync;
    /// What the caller of a command is told, refusals included.
    type Reply: Send + Sync;
    /// An outside call, made once the decision to make it is committed.
    type Job: Send + Sync;

    /// Whether its consumer receives events of this type.
    fn hears(kind: EventType) -> bool;

    /// Whether a shopper may be waiting for it. Events that are not urgent gather for a moment into larger batches.
    fn is_urgent(_kind: EventType) -> bool {
        true
    }

    /// Whether an event is worth a transaction.
    fn concerns(_event: &Event) -> bool {
        true
    }

    /// The step that is held up when an event of this type, or without one a timer or a result, cannot be handled.
    fn step(_kind: Option<EventType>) -> Step {
        Step::HandleEvent
    }

    /// Inputs come in any order, any number of times. An error or a panic undoes all that the call did.
    fn decide(
        &self,
        state: &mut Option<Self::State>,
        shared: &mut Self::Shared,
        input: &Input<Self::Command>,
        turn: &mut Turn<Self::Job>,
    ) -> Result<Self::Reply, Anomaly>;
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[expect(clippy::large_enum_variant, reason = "most inputs are events")]
pub enum Input<Command> {
    Event(Envelope),
    Command(Command),
    /// The time given to [`Turn::wake_at`] has come.
    Timer,
    /// A person asks for a parked step to be tried again.
    Retry(Step),
}

impl<Command> Input<Command> {
    pub fn event(&self) -> Option<&Envelope> {
        match self {
            Self::Event(envelope) => Some(envelope),
            Self::Command(_) | Self::Timer | Self::Retry(_) => None,
        }
    }
}

/// Something that retrying cannot mend.
#[derive(Clone, Debug, PartialEq, Eq, Hash, thiserror::Error)]
#[error("{reason}")]
pub struct Anomaly {
    /// A short stable name, by which parked work is grouped.
    pub cause: &'static str,
    pub reason: String,
}

impl Anomaly {
    const LONGEST_REASON: usize = 500;

    pub fn new(cause: &'static str, reason: impl ToString) -> Self {
        // A reason may quote a bad message, and must still be safe to store and print.
        let printable = |c: char| if c.is_control() { ' ' } else { c };
        Self { cause, reason: reason.to_string().chars().take(Self::LONGEST_REASON).map(printable).collect() }
    }
}

impl From<Overflow> for Anomaly {
    fn from(overflow: Overflow) -> Self {
        Self::new("overflow", overflow)
    }
}

/// All that a service stores about one order.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Entry<State> {
    pub state: Option<State>,
    pub book: Book,
    pub due_at: Option<Time>,
}

impl<State> Default for Entry<State> {
    fn default() -> Self {
        Self { state: None, book: Book::default(), due_at: None }
    }
}

/// What the runtime remembers for the rules, so that a repeated event has its first id, version and time.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Book {
    said: Vec<Said>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    raised: Vec<Step>,
    /// Only a trace that the order's id does not imply.
    #[serde(skip_serializing_if = "Option::is_none")]
    trace: Option<TraceParent>,
}

impl Book {
    pub(crate) fn first_said(&self, kind: EventType) -> Option<Time> {
        self.said.iter().find(|said| said.0 == kind).map(|said| said.1)
    }

    /// The trace that the order joined here, or else its own.
    pub(crate) fn trace(&self, order_id: OrderId) -> TraceParent {
        self.trace.unwrap_or_else(|| TraceParent::of(order_id))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
struct Said(EventType, #[serde(with = "chrono::serde::ts_microseconds")] Time);

/// What is to happen once the new state is committed.
#[derive(Debug)]
pub struct Effects<Job> {
    pub events: Vec<Envelope>,
    /// Each with the id of the event that led to it.
    pub jobs: Vec<(OrderId, Job, Option<Uuid>)>,
    pub attention: Vec<(OrderId, Step, Attention)>,
    /// How many jobs may be started.
    pub room: usize,
    /// Whether older work already waits for that room.
    pub queued: bool,
}

impl<Job> Effects<Job> {
    pub fn with_room(room: usize) -> Self {
        Self { events: Vec::new(), jobs: Vec::new(), attention: Vec::new(), room, queued: false }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Attention {
    Needed { anomaly: Anomaly, retrying: bool },
    Cleared,
}

/// The rules' view of the world while they decide one input.
pub struct Turn<'a, Job> {
    pub order_id: OrderId,
    pub now: Time,
    source: &'static str,
    cause: Option<Uuid>,
    has_room: bool,
    book: &'a mut Book,
    due_at: &'a mut Option<Time>,
    effects: &'a mut Effects<Job>,
}

impl<Job> Turn<'_, Job> {
    /// Announces a new fact, and returns its version.
    pub fn say(&mut self, event: Event) -> u32 {
        self.book.said.push(Said(event.kind(), self.now));
        let version = self.book.said.len() as u32;
        self.repeat(version, event);
        version
    }

    /// Announces a fact that is true once per order. If it was announced before, this repeats it.
    pub fn answer(&mut self, event: Event) {
        match self.book.said.iter().position(|said| said.0 == event.kind()) {
            Some(index) => self.repeat(index as u32 + 1, event),
            None => _ = self.say(event),
        }
    }

    /// Announces again what [`Turn::say`] gave this version.
    pub fn repeat(&mut self, version: u32, event: Event) {
        let Said(kind, time) = self.book.said[version as usize - 1];
        assert_eq!(kind, event.kind(), "version {version} was another event");
        self.emit(self.order_id.event_id(self.source, version), version, time, event);
    }

    pub fn has_said(&self, kind: EventType) -> bool {
        self.book.first_said(kind).is_some()
    }

    /// Tells the saga's readers that a step met an outage. `attempts` counts those made so far, and never repeats.
    pub fn retrying(&mut self, step: Step, attempts: u32, reason: &str) {
        let id = self.order_id.event_id(&format!("{}/{step}/{}", self.source, self.now), attempts);
        self.emit(id, 0, self.now, Event::StepRetrying(StepReport { step, reason: reason.into(), attempts }));
    }

    /// Asks for a person. They can answer with [`Input::Retry`].
    pub fn park(&mut self, step: Step, anomaly: Anomaly) {
        self.ask(step, Attention::Needed { anomaly, retrying: false });
    }

    /// Shows a person an outage that has lasted too long. The retries go on.
    pub fn raise(&mut self, step: Step, anomaly: Anomaly) {
        self.ask(step, Attention::Needed { anomaly, retrying: true });
    }

    /// Withdraws what [`Turn::park`] or [`Turn::raise`] asked, if they did.
    pub fn clear(&mut self, step: Step) {
        if self.book.raised.contains(&step) {
            self.book.raised.retain(|raised| *raised != step);
            self.effects.attention.push((self.order_id, step, Attention::Cleared));
        }
    }

    /// Whether a worker is free. If not, `wake_at(now)` waits for one in the database, behind older work.
    pub fn has_room(&self) -> bool {
        self.has_room
    }

    /// Starts a job after the commit. A crash loses it, so also set a timer for when it must have ended.
    pub fn call(&mut self, job: Job) {
        self.effects.room = self.effects.room.saturating_sub(1);
        self.effects.jobs.push((self.order_id, job, self.cause));
    }

    /// Takes back a job of this order that was decided in the same batch, and so has not started.
    pub fn take_back(&mut self, is_unwanted: impl Fn(&Job) -> bool) -> Option<Job> {
        let index = self.effects.jobs.iter().position(|(id, job, _)| *id == self.order_id && is_unwanted(job))?;
        (self.effects.room, self.has_room) = (self.effects.room + 1, true);
        Some(self.effects.jobs.remove(index).1)
    }

    /// Sets the order's one timer. It is unset when it fires.
    pub fn wake_at(&mut self, time: Time) {
        *self.due_at = Some(time);
    }

    /// Sets the timer unless it will fire by then anyway. Leaving it alone spares the database an index write.
    pub fn wake_by(&mut self, time: Time) {
        *self.due_at = Some(self.due_at.map_or(time, |due| due.min(time)));
    }

    pub fn rest(&mut self) {
        *self.due_at = None;
    }

    /// Puts the order's events in the caller's trace.
    pub fn join_trace(&mut self, trace: TraceParent) {
        self.book.trace = Some(trace).filter(|trace| trace.trace_id != TraceParent::of(self.order_id).trace_id);
    }

    fn ask(&mut self, step: Step, attention: Attention) {
        if !self.book.raised.contains(&step) {
            self.book.raised.push(step);
        }
        self.effects.attention.push((self.order_id, step, attention));
    }

    fn emit(&mut self, id: Uuid, version: u32, time: Time, event: Event) {
        self.effects.events.push(Envelope {
            id,
            source: self.source.into(),
            order_id: self.order_id,
            time,
            version,
            causation_id: self.cause,
            traceparent: self.book.trace(self.order_id).span_for(id),
            event,
        });
    }
}

/// Gives one input to the rules. There is no reply to a timer that is not due, as when another replica took it.
///
/// `input` comes with the id of the event that led to it, if it is not an event itself.
pub fn apply<R: Rules>(
    rules: &R,
    (order_id, entry): (OrderId, &mut Entry<R::State>),
    shared: &mut R::Shared,
    (input, cause): (&Input<R::Command>, Option<Uuid>),
    now: Time,
    effects: &mut Effects<R::Job>,
) -> Result<Option<R::Reply>, Anomaly> {
    if matches!(input, Input::Timer) && entry.due_at.take_if(|due| *due <= now).is_none() {
        return Ok(None);
    }
    let has_room = match input {
        Input::Event(_) => effects.room > 0 && !effects.queued,
        Input::Timer | Input::Retry(_) | Input::Command(_) => effects.room > 0,
    };
    let Entry { state, book, due_at } = entry;
    let mut turn = Turn { order_id, now, source: R::SOURCE, cause, has_room, book, due_at, effects };
    if let Input::Event(envelope) = input {
        turn.cause = Some(envelope.id);
        if state.is_none() {
            turn.join_trace(envelope.traceparent);
        }
    }
    rules.decide(state, shared, input, &mut turn).map(Some)
}
