//! The one path into a service's state: load, decide, write, commit, and only then tell the world.
//!
//! A batch is whatever has arrived, so a quiet service never waits to fill one.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use shared_events::OrderId;
use sqlx::PgConnection;
use tokio::sync::mpsc::Receiver;

use super::memory::Memory;
use super::transaction::{Attempt, Committed};
use super::work::{Origin, Task, Work};
use super::{App, BATCH};
use crate::broker::Relay;
use crate::db::Failure;
use crate::telemetry::{BatchMeter, Tracer};
use crate::{Anomaly, Input, Rules, Service, StateOf, backoff};

/// How long HTTP callers are kept waiting through an outage.
pub const CALLER_PATIENCE: Duration = Duration::from_secs(3);
/// The server gives up sooner. This is for a connection that has gone silent.
const TRANSACTION_TIMEOUT: Duration = Duration::from_secs(8);
/// How long an order whose rows somebody keeps locked is left alone.
const BLOCKED_FOR: Duration = Duration::from_secs(4);
/// A race that is lost this often is no race, but a row in the way.
const MOST_RACES: u32 = 20;

type Queue<S> = Receiver<Box<Work<<S as Service>::Rules>>>;

struct Engine<S: Service> {
    app: App<S>,
    queue: Queue<S>,
    intake: Queue<S>,
    relay: Relay,
    meter: BatchMeter,
    tracer: Option<Tracer>,
    connection: Option<PgConnection>,
    memory: Memory<StateOf<S>>,
    /// The orders whose work was left for later, and when that is.
    blocked: HashMap<OrderId, Instant>,
    /// Whether a lock has lately been in the way.
    is_wary: bool,
}

pub async fn run<S: Service>(app: App<S>, queue: Queue<S>, intake: Queue<S>, relay: Relay, tracer: Option<Tracer>) {
    let mut engine = Engine {
        app,
        queue,
        intake,
        relay,
        meter: BatchMeter::new(S::Rules::SOURCE),
        tracer,
        connection: None,
        memory: Memory::new(),
        blocked: HashMap::new(),
        is_wary: false,
    };
    while let Some(works) = engine.gather().await {
        // A stack, so that the parts of a split batch keep their order.
        let mut batches = engine.set_aside_blocked(works);
        while let Some(works) = batches.pop() {
            batches.extend(engine.commit_or_split(works).await.into_iter().rev());
        }
    }
}

impl<S: Service> Engine<S> {
    /// None once the service is stopping and has nothing left in hand.
    async fn gather(&mut self) -> Option<Vec<Work<S::Rules>>> {
        let drained = async {
            self.app.context.stopping().await;
            while self.app.workers.running() > 0 {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
        };
        let first = tokio::select! {
            biased;
            work = self.queue.recv() => work?,
            work = self.intake.recv() => work?,
            () = drained => return None,
        };
        // Tasks that are ready to run may be about to add to the batch.
        tokio::task::yield_now().await;
        let mut works = Vec::with_capacity((1 + self.queue.len() + self.intake.len()).min(BATCH));
        works.push(*first);
        for queue in [&mut self.queue, &mut self.intake] {
            let room = BATCH - works.len();
            works.extend(std::iter::from_fn(|| queue.try_recv().ok().map(|work| *work)).take(room));
        }
        Some(works)
    }

    /// Keeps the orders that met a lock from holding up the others again.
    fn set_aside_blocked(&mut self, mut works: Vec<Work<S::Rules>>) -> Vec<Vec<Work<S::Rules>>> {
        self.blocked.retain(|_, until| until.elapsed() < BLOCKED_FOR);
        self.is_wary = !self.blocked.is_empty();
        vec![works.extract_if(.., |work| self.blocked.contains_key(&work.order_id)).collect(), works]
    }

    fn is_wanted(&self, work: &Work<S::Rules>) -> bool {
        !work.is_abandoned() && self.blocked.get(&work.order_id).is_none_or(|until| *until <= Instant::now())
    }

    /// Commits the batch, waiting out any outage, or returns the smaller batches to try instead.
    async fn commit_or_split(&mut self, mut works: Vec<Work<S::Rules>>) -> Vec<Vec<Work<S::Rules>>> {
        let (started, mut outages, mut races) = (Instant::now(), 0, 0);
        let mut is_guess = self.memory.is_trusted() && !self.is_wary;
        loop {
            works.retain(|work| self.is_wanted(work));
            if works.is_empty() {
                break;
            }
            let attempt = tokio::time::timeout(TRANSACTION_TIMEOUT, self.commit(&mut works, is_guess, started)).await;
            let failure = match attempt {
                Ok(Ok(committed)) => {
                    self.finish(works, committed);
                    break;
                }
                Ok(Err(error)) => Failure::from(error),
                // Either the connection is dead or the batch is too large, and trying less tells which.
                Err(elapsed) => {
                    self.connection = None;
                    let error = sqlx::Error::Io(elapsed.into());
                    if works.len() > 1 { Failure::Slow(error) } else { Failure::Outage(error) }
                }
            };
            let was_guess = std::mem::take(&mut is_guess);
            if was_guess {
                self.memory.distrust();
            }
            self.is_wary |= matches!(failure, Failure::Slow(_));
            match failure {
                Failure::Race(_) | Failure::Slow(_) | Failure::Own(_) if was_guess => {}
                Failure::Race(_) if races < MOST_RACES => races += 1,
                Failure::Outage(error) => {
                    tracing::warn!(service = S::Rules::SOURCE, %error, "waiting for the database");
                    self.connection = None;
                    self.meter.outages.inc();
                    if started.elapsed() > CALLER_PATIENCE {
                        works.retain(|work| !work.has_caller());
                        while self.intake.try_recv().is_ok() {}
                    }
                    outages += 1;
                    tokio::time::sleep(backoff(outages, Duration::from_millis(20), Duration::from_secs(1))).await;
                }
                _ if works.len() > 1 => {
                    let second_half = works.split_off(works.len() / 2);
                    return vec![works, second_half];
                }
                Failure::Own(anomaly) if works[0].input().is_some() => works[0].task = Task::Park(anomaly),
                Failure::Race(error) if works[0].input().is_some() => {
                    works[0].task = Task::Park(Anomaly::new("database", error));
                }
                // Nothing is lost: an event is delivered again, a timer stays due, and a caller is told to retry.
                failure => {
                    tracing::warn!(service = S::Rules::SOURCE, order_id = %works[0].order_id, %failure, "left for later");
                    self.blocked.insert(works[0].order_id, Instant::now() + BLOCKED_FOR);
                    break;
                }
            }
        }
        Vec::new()
    }

    async fn commit(
        &mut self,
        works: &mut [Work<S::Rules>],
        is_guess: bool,
        started: Instant,
    ) -> sqlx::Result<Committed<S>> {
        let connection = match &mut self.connection {
            Some(connection) => connection,
            none => none.insert(self.app.context.database.connect_for_batches().await?),
        };
        let mut attempt = Attempt {
            app: &self.app,
            relay: &self.relay,
            meter: &self.meter,
            tracer: self.tracer.as_ref(),
            started,
            works,
        };
        if is_guess && let Some(committed) = attempt.without_locks(connection, &mut self.memory).await? {
            return Ok(committed);
        }
        attempt.with_locks(connection, self.is_wary).await
    }

    fn finish(&mut self, works: Vec<Work<S::Rules>>, committed: Committed<S>) {
        let mut traces = committed.traces.into_iter();
        for (order_id, job, cause) in committed.effects.jobs {
            let (app, origin) = (self.app.clone(), Origin::Worker { _slot: self.app.workers.occupy() });
            let span = (self.tracer.as_ref())
                .and_then(|tracer| tracer.call(S::job_name(&job), order_id, traces.next()?, cause));
            tokio::spawn(async move {
                let result = app.service.work(order_id, job).await;
                if let Some(span) = span {
                    span.end(result.as_ref().and_then(S::job_failure));
                }
                if let Some(result) = result {
                    let work = Work { cause, ..Work::new(order_id, Task::Decide(Input::Command(result)), origin) };
                    _ = app.queue.send(Box::new(work)).await;
                }
            });
        }
        for (work, reply) in works.into_iter().zip(committed.replies) {
            match (work.origin, work.task, reply) {
                (Origin::Broker { ack }, ..) => self.relay.acks.send(ack),
                (Origin::Caller(caller), Task::Park(anomaly), _) => _ = caller.send(Err(anomaly)),
                (Origin::Caller(caller), _, Some(reply)) => _ = caller.send(Ok(reply)),
                (Origin::Clock(clock), task, _) => _ = clock.send(!matches!(task, Task::Park(_))),
                (Origin::Caller(_) | Origin::Worker { .. }, ..) => {}
            }
        }
    }
}
