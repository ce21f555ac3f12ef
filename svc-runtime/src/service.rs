//! The edges of a service: its SQL and its outside calls.

use shared_events::{Envelope, EventType, OrderId, Step, Time};
use sqlx::PgConnection;

use crate::db::{Rows, Writes};
use crate::{Input, Rules};

pub type StateOf<S> = <<S as Service>::Rules as Rules>::State;
pub type SharedOf<S> = <<S as Service>::Rules as Rules>::Shared;
pub type CommandOf<S> = <<S as Service>::Rules as Rules>::Command;
pub type ReplyOf<S> = <<S as Service>::Rules as Rules>::Reply;
pub type JobOf<S> = <<S as Service>::Rules as Rules>::Job;

pub trait Service: Send + Sync + Sized + 'static {
    type Rules: Rules;

    /// The table of per-order rows, which the runtime loads, locks and saves. It needs the columns
    /// `order_id uuid PRIMARY KEY`, `state text`, `book text` and `due_at timestamptz`, and an index on `due_at`.
    const TABLE: &'static str;

    fn rules(&self) -> &Self::Rules;

    /// Adds that table's other columns, which are for lookups and reports. `is_new` tells an insert from an update.
    fn columns(_rows: &mut Rows<Change<StateOf<Self>>>, _is_new: bool) {}

    /// Loads the shared rows that a batch needs. Lock them in key order, so that replicas queue and do not deadlock.
    fn load(
        &self,
        _tx: &mut PgConnection,
        _inputs: &[&Input<CommandOf<Self>>],
    ) -> impl Future<Output = sqlx::Result<SharedOf<Self>>> + Send {
        async { Ok(Default::default()) }
    }

    /// Reads the shared rows without locks, if [`Service::save`] can tell that they have changed since. A batch then
    /// takes one statement and not four.
    fn peek(
        &self,
        _db: &mut PgConnection,
        _inputs: &[&Input<CommandOf<Self>>],
    ) -> impl Future<Output = sqlx::Result<Option<SharedOf<Self>>>> + Send {
        async { Ok((size_of::<SharedOf<Self>>() == 0).then(Default::default)) }
    }

    /// Whether this input is nearly always an order's first, and makes its row if that matters. That saves looking for one.
    fn opens(_input: &Input<CommandOf<Self>>) -> bool {
        false
    }

    /// Whether a row with no timer is still worth keeping in memory, because its next input comes soon.
    fn expects_more(_state: &StateOf<Self>) -> bool {
        false
    }

    /// Adds what else the batch writes.
    fn save(&self, _commit: &Commit<Self::Rules>, _writes: &mut Writes) {}

    /// Called after each commit. It must not block.
    fn committed(&self, _commit: &Commit<Self::Rules>) {}

    /// How many jobs may be in flight.
    fn workers(&self) -> usize {
        usize::MAX
    }

    /// Makes an outside call, with a time limit of its own. The result goes back to the rules.
    fn work(&self, _order_id: OrderId, _job: JobOf<Self>) -> impl Future<Output = Option<CommandOf<Self>>> + Send {
        async { None }
    }

    /// The name of a job's span.
    fn job_name(_job: &JobOf<Self>) -> String {
        "call".into()
    }

    /// Why a job failed, for its span. It must hold no secret and nothing about the shopper.
    fn job_failure(_result: &CommandOf<Self>) -> Option<&str> {
        None
    }

    /// The command that records a parked step as done by a person, for a step that a person can do.
    fn done_by_hand(_step: Step, _note: String) -> Option<CommandOf<Self>> {
        None
    }
}

/// The net effect of a batch.
pub struct Commit<'a, R: Rules> {
    pub changes: Vec<Change<'a, R::State>>,
    pub shared_before: &'a R::Shared,
    pub shared_after: &'a R::Shared,
    pub heard: Vec<&'a Envelope>,
    pub said: &'a [Envelope],
    /// Nothing is locked, and any failure only has the batch decided again. So a write may assume the usual case.
    pub may_fail: bool,
}

pub struct Change<'a, State> {
    pub order_id: OrderId,
    pub before: Option<&'a State>,
    pub after: &'a State,
    pub(crate) book: &'a crate::Book,
    pub(crate) due_at: Option<Time>,
}

impl<State> Change<'_, State> {
    /// When the service first announced an event of this type about the order.
    pub fn first_said(&self, kind: EventType) -> Option<Time> {
        self.book.first_said(kind)
    }
}
