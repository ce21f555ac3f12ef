//! One attempt to commit a batch: without locks if nothing seems to be in the way, and otherwise with them.

use std::collections::{BTreeSet, HashMap};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use shared_events::{OrderId, TraceParent};
use sqlx::{Connection, PgConnection};

use super::fold::{Folded, Loaded, fold, try_fold};
use super::memory::Memory;
use super::work::Work;
use super::{App, clock, parking};
use crate::broker::Relay;
use crate::db::entries::{self, Found};
use crate::db::{Stamp, Writes};
use crate::telemetry::{BatchMeter, Tracer};
use crate::{Commit, Effects, Entry, JobOf, ReplyOf, Service, SharedOf, StateOf, journal};

/// While something is known to be in the way, finding out whose it is must not take seconds a try.
const WARY_BEGIN: &str = "BEGIN; SET LOCAL lock_timeout = '100ms'";

/// What is left to do once a batch is committed.
pub struct Committed<S: Service> {
    pub effects: Effects<JobOf<S>>,
    /// One for each job, if spans are exported.
    pub traces: Vec<TraceParent>,
    /// One for each work.
    pub replies: Vec<Option<ReplyOf<S>>>,
}

pub struct Attempt<'a, S: Service> {
    pub app: &'a App<S>,
    pub relay: &'a Relay,
    pub meter: &'a BatchMeter,
    pub tracer: Option<&'a Tracer>,
    /// When the batch was first tried.
    pub started: Instant,
    pub works: &'a mut [Work<S::Rules>],
}

impl<S: Service> Attempt<'_, S> {
    /// Locks the batch's rows, in key order, before it decides.
    pub async fn with_locks(&mut self, connection: &mut PgConnection, is_wary: bool) -> sqlx::Result<Committed<S>> {
        let mut tx = connection.begin_with(if is_wary { WARY_BEGIN } else { "BEGIN" }).await?;
        let ids: BTreeSet<OrderId> =
            self.works.iter().filter(|work| work.input().is_some()).map(|work| work.order_id).collect();
        let Found { entries, stamps } = entries::load::<S>(&mut tx, ids, true).await?;
        parking::claim_requests(&mut tx, self.works).await?;
        let shared =
            self.app.service.load(&mut tx, &self.works.iter().filter_map(Work::input).collect::<Vec<_>>()).await?;
        let loaded = self.loaded(entries, shared);
        let mut folded = fold(self.app.service.rules(), &loaded, self.works);

        let writes = self.parking(&mut tx, &loaded, &mut folded).await?;
        let commit = self.commit(&loaded, &folded, false);
        let (pages, _) = self.write(&mut tx, &commit, &stamps, writes).await?;
        tx.commit().await?;
        let traces = self.announce(pages, &commit, &loaded, &folded);
        Ok(Committed { effects: folded.effects, traces, replies: folded.replies })
    }

    /// Decides from memory and plain reads, and writes with one statement that checks them. None if it cannot.
    pub async fn without_locks(
        &mut self,
        connection: &mut PgConnection,
        memory: &mut Memory<StateOf<S>>,
    ) -> sqlx::Result<Option<Committed<S>>> {
        if self.works.iter().any(|work| work.request.is_some()) {
            return Ok(None);
        }
        let inputs: Vec<_> = self.works.iter().filter_map(Work::input).collect();
        let Some(shared) = self.app.service.peek(connection, &inputs).await? else { return Ok(None) };

        let decided = || self.works.iter().filter_map(|work| Some((work.order_id, work.input()?)));
        // If an order that seems new exists after all, inserting it fails.
        let unknown = decided().filter(|(order_id, input)| !memory.has(*order_id) && !S::opens(input));
        let unknown = unknown.map(|(order_id, _)| order_id).collect();
        let Found { mut entries, mut stamps } = entries::load::<S>(connection, unknown, false).await?;
        entries.reserve(inputs.len());
        stamps.reserve(inputs.len());
        for (order_id, _) in decided() {
            if let Some((entry, stamp)) = memory.take(order_id) {
                entries.insert(order_id, Ok(entry));
                stamps.insert(order_id, stamp);
            }
        }
        let loaded = self.loaded(entries, shared);
        // Nothing is parked on a guess.
        let Ok(mut folded) = try_fold(self.app.service.rules(), &loaded, self.works) else { return Ok(None) };

        let writes = self.parking(connection, &loaded, &mut folded).await?;
        let commit = self.commit(&loaded, &folded, true);
        let (pages, stamp) = self.write(connection, &commit, &stamps, writes).await?;
        let traces = self.announce(pages, &commit, &loaded, &folded);

        stamps.extend(commit.changes.iter().filter_map(|change| Some((change.order_id, stamp?))));
        let is_live = |entry: &Entry<_>| entry.due_at.is_some() || entry.state.as_ref().is_some_and(S::expects_more);
        let live = folded.entries.into_iter().filter(|(_, entry)| is_live(entry));
        memory.keep(live.filter_map(|(order_id, entry)| Some((order_id, entry, *stamps.get(&order_id)?))));
        Ok(Some(Committed { effects: folded.effects, traces, replies: folded.replies }))
    }

    fn loaded(&self, entries: entries::Entries<StateOf<S>>, shared: SharedOf<S>) -> Loaded<S::Rules> {
        let workers = &self.app.workers;
        Loaded { entries, shared, now: crate::now(), room: workers.room(), queued: workers.queued.load(Relaxed) }
    }

    async fn parking(
        &self,
        db: &mut PgConnection,
        loaded: &Loaded<S::Rules>,
        folded: &mut Folded<S::Rules>,
    ) -> sqlx::Result<Writes> {
        let (mut writes, any_parked) = (Writes::default(), self.app.any_parked.load(Relaxed));
        if parking::record(db, self.works, &mut folded.effects, any_parked, loaded, &mut writes).await? {
            self.app.any_parked.store(true, Relaxed);
        }
        Ok(writes)
    }

    fn commit<'c>(
        &'c self,
        loaded: &'c Loaded<S::Rules>,
        folded: &'c Folded<S::Rules>,
        may_fail: bool,
    ) -> Commit<'c, S::Rules> {
        Commit {
            changes: folded.changes(loaded),
            shared_before: &loaded.shared,
            shared_after: &folded.shared,
            heard: self.works.iter().filter_map(|work| work.input()?.event()).collect(),
            said: &folded.effects.events,
            may_fail,
        }
    }

    async fn write(
        &self,
        db: &mut PgConnection,
        commit: &Commit<'_, S::Rules>,
        stamps: &HashMap<OrderId, Stamp>,
        mut writes: Writes,
    ) -> sqlx::Result<(Vec<journal::Page>, Option<Stamp>)> {
        entries::save::<S>(&commit.changes, stamps, &mut writes);
        if commit.may_fail {
            entries::check_unchanged::<S>(&commit.changes, stamps, &mut writes);
        }
        self.app.service.save(commit, &mut writes);
        let pages = journal::append(commit.said, &mut writes);
        Ok((pages, writes.execute(db).await?))
    }

    fn announce(
        &self,
        pages: Vec<journal::Page>,
        commit: &Commit<S::Rules>,
        loaded: &Loaded<S::Rules>,
        folded: &Folded<S::Rules>,
    ) -> Vec<TraceParent> {
        self.relay.publish(pages, commit.said);
        self.app.service.committed(commit);
        if commit.changes.iter().any(|change| change.due_at.is_some_and(|due| due < loaded.now + clock::TICK)) {
            self.app.timer_set.notify_one();
        }
        self.meter.committed(self.works.len(), self.started.elapsed(), commit.said, loaded.now);
        let Some(tracer) = self.tracer else { return Vec::new() };
        tracer.events(&commit.heard, commit.said, loaded.now, |order_id| folded.trace(order_id));
        folded.effects.jobs.iter().map(|(order_id, ..)| folded.trace(*order_id)).collect()
    }
}
