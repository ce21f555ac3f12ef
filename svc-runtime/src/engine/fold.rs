//! Runs a batch through the rules, in memory.

use std::collections::{BTreeMap, HashMap};
use std::panic::{AssertUnwindSafe, catch_unwind};

use shared_events::{Envelope, OrderId, Time, TraceParent};
use tokio::sync::oneshot;

use super::work::{Origin, Task, Work};
use crate::{Anomaly, Change, Effects, Entry, Input, Rules, apply};

pub struct Loaded<R: Rules> {
    pub entries: HashMap<OrderId, Result<Entry<R::State>, Anomaly>>,
    pub shared: R::Shared,
    pub now: Time,
    pub room: usize,
    pub queued: bool,
}

pub struct Folded<R: Rules> {
    pub entries: BTreeMap<OrderId, Entry<R::State>>,
    pub shared: R::Shared,
    pub effects: Effects<R::Job>,
    /// One for each work.
    pub replies: Vec<Option<R::Reply>>,
}

impl<R: Rules> Loaded<R> {
    /// The trace of an order whose work may have failed. Without a row, only the message that failed can tell.
    pub(super) fn trace(&self, order_id: OrderId, works: &[Work<R>]) -> TraceParent {
        if let Some(Ok(entry)) = self.entries.get(&order_id) {
            return entry.book.trace(order_id);
        }
        let messages = works.iter().filter(|work| work.order_id == order_id).flat_map(|work| &work.message);
        let mut events = messages.filter_map(|message| Envelope::read(message).ok()?);
        events.next().map_or_else(|| TraceParent::of(order_id), |event| event.traceparent)
    }
}

/// An input that fails is marked for parking. It may have left anything half changed, so the fold starts again.
pub fn fold<R: Rules>(rules: &R, loaded: &Loaded<R>, works: &mut [Work<R>]) -> Folded<R> {
    loop {
        match try_fold(rules, loaded, works) {
            Ok(folded) => return folded,
            Err((index, anomaly)) => works[index].task = Task::Park(anomaly),
        }
    }
}

/// Folds inputs that nobody waits for, so that a batch can be decided with no broker and no database.
pub fn fold_inputs<R: Rules>(
    rules: &R,
    loaded: &Loaded<R>,
    inputs: impl IntoIterator<Item = (OrderId, Input<R::Command>)>,
) -> Folded<R> {
    let work = |(order_id, input)| Work::new(order_id, Task::Decide(input), Origin::Clock(oneshot::channel().0));
    fold(rules, loaded, &mut inputs.into_iter().map(work).collect::<Vec<_>>())
}

/// Stops at the first input that fails, and gives its index.
pub fn try_fold<R: Rules>(rules: &R, loaded: &Loaded<R>, works: &[Work<R>]) -> Result<Folded<R>, (usize, Anomaly)> {
    let mut folded = Folded {
        entries: BTreeMap::new(),
        shared: loaded.shared.clone(),
        effects: Effects { queued: loaded.queued, ..Effects::with_room(loaded.room) },
        replies: Vec::with_capacity(works.len()),
    };
    for (index, work) in works.iter().enumerate() {
        let reply = folded.take(rules, loaded, work).map_err(|anomaly| (index, anomaly))?;
        folded.replies.push(reply);
    }
    Ok(folded)
}

impl<R: Rules> Folded<R> {
    fn take(&mut self, rules: &R, loaded: &Loaded<R>, work: &Work<R>) -> Result<Option<R::Reply>, Anomaly> {
        let Some(input) = work.input() else { return Ok(None) };
        // A result frees its worker, which can go straight on to the order's next call.
        self.effects.room += usize::from(matches!(work.origin, Origin::Worker { .. }));
        let stored = loaded.entries.get(&work.order_id).map(Result::as_ref).transpose().map_err(Anomaly::clone)?;
        let entry = self.entries.entry(work.order_id).or_insert_with(|| stored.cloned().unwrap_or_default());
        let (shared, effects) = (&mut self.shared, &mut self.effects);
        let decide = || apply(rules, (work.order_id, entry), shared, (input, work.cause), loaded.now, effects);
        catch_unwind(AssertUnwindSafe(decide)).unwrap_or_else(|panic| {
            let message = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied());
            Err(Anomaly::new("panic", format!("the rules panicked: {}", message.unwrap_or("no message"))))
        })
    }

    /// The trace of an order that was decided.
    pub(super) fn trace(&self, order_id: OrderId) -> TraceParent {
        self.entries.get(&order_id).map_or_else(|| TraceParent::of(order_id), |entry| entry.book.trace(order_id))
    }

    /// The entries that differ from what was loaded: new ones first, and each kind in key order.
    pub fn changes<'a>(&'a self, loaded: &'a Loaded<R>) -> Vec<Change<'a, R::State>> {
        let change = |(&order_id, entry): (&OrderId, &'a Entry<R::State>)| {
            let stored = loaded.entries.get(&order_id).and_then(|stored| stored.as_ref().ok());
            let (before, after) = (stored.and_then(|stored| stored.state.as_ref()), entry.state.as_ref()?);
            (stored != Some(entry)).then_some(Change {
                order_id,
                before,
                after,
                book: &entry.book,
                due_at: entry.due_at,
            })
        };
        let mut changes: Vec<_> = self.entries.iter().filter_map(change).collect();
        changes.sort_by_key(|change| change.before.is_some());
        changes
    }
}
