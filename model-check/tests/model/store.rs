//! A service's database, in memory, written through the runtime's own fold.

use std::collections::BTreeMap;

use proptest::test_runner::Config;
use shared_events::{Envelope, OrderId, Step, Time};
use svc_runtime::{Attention, Entry, Input, Loaded, Rules, fold_inputs};

/// A failure prints its smallest input, and `PROPTEST_RNG_SEED` fixes the seed.
pub fn cases(cases: u32) -> Config {
    Config { cases, failure_persistence: None, ..Config::default() }
}

pub struct Store<R: Rules> {
    pub entries: BTreeMap<OrderId, Entry<R::State>>,
    pub shared: R::Shared,
}

/// All that leaves a service after its commits.
pub struct Output<R: Rules> {
    pub events: Vec<Envelope>,
    pub jobs: Vec<(OrderId, R::Job)>,
    pub attention: Vec<(OrderId, Step, Attention)>,
    /// None for an input that was parked, or a timer that was not due.
    pub replies: Vec<Option<R::Reply>>,
}

impl<R: Rules> Store<R> {
    pub fn new(shared: R::Shared) -> Self {
        Self { entries: BTreeMap::new(), shared }
    }

    pub fn state(&self, order_id: OrderId) -> &R::State {
        self.entries[&order_id].state.as_ref().unwrap()
    }

    /// Commits each batch in turn. As in PostgreSQL, only the fold's changes are stored, and as JSON.
    pub fn commit(
        &mut self,
        rules: &R,
        now: Time,
        batches: impl IntoIterator<Item = Vec<(OrderId, Input<R::Command>)>>,
    ) -> Output<R> {
        let mut output = Output { events: Vec::new(), jobs: Vec::new(), attention: Vec::new(), replies: Vec::new() };
        for batch in batches {
            let entries = batch.iter().filter_map(|(id, _)| Some((*id, Ok(self.entries.get(id)?.clone())))).collect();
            let loaded = Loaded { entries, shared: self.shared.clone(), now, room: usize::MAX, queued: false };
            let folded = fold_inputs(rules, &loaded, batch);
            for change in folded.changes(&loaded) {
                let Entry { book, due_at, .. } = &folded.entries[&change.order_id];
                let (state, book) =
                    serde_json::from_slice(&serde_json::to_vec(&(change.after, book)).unwrap()).unwrap();
                let stored = Entry { state: Some(state), book, due_at: *due_at };
                assert_eq!(stored, folded.entries[&change.order_id], "a row reads back as it was written");
                self.entries.insert(change.order_id, stored);
            }
            self.shared = folded.shared;
            output.events.extend(folded.effects.events);
            output.jobs.extend(folded.effects.jobs.into_iter().map(|(order_id, job, _)| (order_id, job)));
            output.attention.extend(folded.effects.attention);
            output.replies.extend(folded.replies);
        }
        output
    }
}
