//! Looks in the database for what no event announces: due timers, unpublished pages and operators' requests.
//!
//! Every replica looks. Two may pick the same timer, and the second then finds under the row's lock that it is not due.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use shared_events::{OrderId, Time};
use sqlx::AssertSqlSafe;
use tokio::sync::{Notify, oneshot};

use super::work::{Origin, Task, Work};
use super::{App, BATCH};
use crate::db::{self, entries, in_time};
use crate::parked::{self, Parked, Request};
use crate::{Input, ReplyOf, Rules, Service, broker, journal, now};

/// The longest that the clock sleeps.
pub const TICK: Duration = Duration::from_secs(1);
/// The shortest, so that timers that fall due together share a batch.
const SHORTEST_SLEEP: Duration = Duration::from_millis(20);
const FAILED_TIMER_DELAY: Duration = Duration::from_secs(30);
const TRIM_EVERY: Duration = Duration::from_mins(1);

#[derive(sqlx::FromRow)]
struct Agenda {
    next_due: Option<Time>,
    unpublished: bool,
    parked: bool,
    requests: bool,
}

pub async fn run<S: Service>(app: App<S>, sweeper: Arc<Notify>) {
    let mut trimmed = Instant::now();
    loop {
        let pause = tick(&app, &sweeper).await.unwrap_or_else(|error| {
            tracing::warn!(service = S::Rules::SOURCE, %error, "cannot look for due work");
            TICK
        });
        let retention = app.context.shop.journal_retention;
        if trimmed.elapsed() > TRIM_EVERY.min(retention) {
            trimmed = Instant::now();
            let pool = app.context.pool.clone();
            app.context.spawn(async move {
                if let Err(error) = journal::trim(&pool, now() - retention).await {
                    tracing::warn!(service = S::Rules::SOURCE, %error, "cannot trim the journal");
                }
            });
        }
        if !pause.is_zero() {
            tokio::time::sleep(SHORTEST_SLEEP).await;
            _ = tokio::time::timeout(pause.saturating_sub(SHORTEST_SLEEP), app.timer_set.notified()).await;
        }
    }
}

/// Does what is due, and returns how long to sleep.
async fn tick<S: Service>(app: &App<S>, sweeper: &Notify) -> sqlx::Result<Duration> {
    let sql = format!(
        "SELECT (SELECT min(due_at) FROM {}) AS next_due,
                EXISTS (SELECT FROM outbox WHERE NOT published AND id < $1) AS unpublished,
                EXISTS (SELECT FROM parked WHERE closed_at IS NULL) AS parked,
                EXISTS (SELECT FROM parked WHERE request IS NOT NULL) AS requests",
        S::TABLE
    );
    let query = sqlx::query_as(AssertSqlSafe(sql)).bind(journal::first_id_at(now() - broker::ABANDONED_AFTER));
    let agenda: Agenda = in_time(query.fetch_one(&app.context.pool)).await?;

    app.any_parked.store(agenda.parked, Relaxed);
    if agenda.unpublished {
        sweeper.notify_one();
    }
    if agenda.requests {
        carry_out_requests(app).await?;
    }
    match agenda.next_due.map_or(Ok(TICK), |due| (due - now()).to_std()) {
        Ok(wait) => {
            app.workers.queued.store(false, Relaxed);
            Ok(if agenda.requests { SHORTEST_SLEEP } else { wait.clamp(SHORTEST_SLEEP, TICK) })
        }
        Err(_overdue) => fire_timers(app).await,
    }
}

async fn fire_timers<S: Service>(app: &App<S>) -> sqlx::Result<Duration> {
    let room = app.workers.room();
    let due = in_time(entries::due::<S>(&app.context.pool, now(), room.min(BATCH))).await?;
    app.workers.queued.store(due.len() == room, Relaxed);
    if room == 0 {
        _ = tokio::time::timeout(TICK, app.workers.freed.notified()).await;
    }
    let timers = due.iter().map(|&id| move |origin| Work::new(OrderId(id), Task::Decide(Input::Timer), origin));
    let taken = submit(app, timers.collect()).await;
    let failed: Vec<_> =
        due.iter().zip(taken).filter_map(|(id, taken)| (taken == Some(false)).then_some(*id)).collect();
    if !failed.is_empty() {
        in_time(entries::postpone::<S>(&app.context.pool, &failed, now() + FAILED_TIMER_DELAY)).await?;
    }
    Ok(if due.len() == room.min(BATCH) { Duration::ZERO } else { SHORTEST_SLEEP })
}

async fn carry_out_requests<S: Service>(app: &App<S>) -> sqlx::Result<()> {
    let rows = in_time(parked::requested(&app.context.pool, BATCH as i64)).await?;
    let work = |row: &Parked, origin| Work {
        request: row.request.clone().map(|request| (row.id, request)),
        ..requested_work::<S>(row, origin)
    };
    submit(app, rows.iter().map(|row| move |origin| work(row, origin)).collect()).await;
    Ok(())
}

/// A retry goes through the ordinary handler, which reloads its rows.
fn requested_work<S: Service>(row: &Parked, origin: Origin<ReplyOf<S>>) -> Work<S::Rules> {
    let (order_id, step) = (OrderId(row.order_id), db::parse(&row.step).ok());
    let task = match &row.message {
        _ if row.closed_at.is_some() => None,
        _ if row.request.as_deref() == Some(Request::Dismiss.name()) => Some(Task::Dismiss(row.id)),
        _ if row.request.as_deref() == Some(Request::DoneByHand.name()) => {
            let note = row.requests.last().and_then(|asked| Some(format!("{}: {}", asked.by, asked.reason.as_ref()?)));
            step.zip(note).and_then(|(step, note)| S::done_by_hand(step, note)).map(Input::Command).map(Task::Decide)
        }
        Some(message) => {
            let subject = format!("checkout.{}.{order_id}", row.input);
            let dismissal = |origin| Work::new(order_id, Task::Dismiss(row.id), origin);
            return Work::from_message(&subject, message.clone().into(), origin).unwrap_or_else(dismissal);
        }
        None => step.map(Input::Retry).map(Task::Decide),
    };
    Work::new(order_id, task.unwrap_or(Task::Nothing), origin)
}

/// Queues the works and waits for them. For each: whether the rules took it, or None if it was left for later.
async fn submit<S: Service>(
    app: &App<S>,
    works: Vec<impl FnOnce(Origin<ReplyOf<S>>) -> Work<S::Rules>>,
) -> Vec<Option<bool>> {
    let mut outcomes = Vec::new();
    for work in works {
        let (sender, outcome) = oneshot::channel();
        outcomes.push(async { outcome.await.ok() });
        _ = app.queue.send(Box::new(work(Origin::Clock(sender)))).await;
    }
    futures::future::join_all(outcomes).await
}
