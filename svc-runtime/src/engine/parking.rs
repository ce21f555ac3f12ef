//! Opens and closes parked rows within a batch's transaction, and tells the saga's readers.

use std::collections::BTreeMap;

use shared_events::{Envelope, Event, OrderId, Step, StepReport};
use sqlx::PgConnection;
use uuid::Uuid;

use super::fold::Loaded;
use super::work::{Task, Work};
use crate::db::{self, Writes};
use crate::{Anomaly, Attention, Effects, Rules};

/// The label of what the rules themselves asked a person for.
const RAISED: &str = "raised";

#[derive(Clone, Copy)]
enum Verdict<'a> {
    Failed { anomaly: &'a Anomaly, retrying: bool, message: Option<&'a [u8]> },
    Passed,
}

#[derive(sqlx::FromRow)]
struct OpenRow {
    id: Uuid,
    order_id: Uuid,
    step: String,
    input: String,
    attempts: i32,
}

/// Takes the operators' requests that the works carry out. Every replica sees a request, and only one may act on it.
pub async fn claim_requests<R: Rules>(tx: &mut PgConnection, works: &mut [Work<R>]) -> sqlx::Result<()> {
    let (ids, requests): (Vec<_>, Vec<_>) = works.iter().filter_map(|work| work.request.clone()).unzip();
    if ids.is_empty() {
        return Ok(());
    }
    let sql =
        "UPDATE parked SET request = NULL WHERE id = ANY($1) AND request = $2[array_position($1, id)] RETURNING id";
    let claimed: Vec<Uuid> = sqlx::query_scalar(sql).bind(ids).bind(requests).fetch_all(tx).await?;
    for work in works.iter_mut().filter(|work| work.request.as_ref().is_some_and(|(id, _)| !claimed.contains(id))) {
        work.task = Task::Nothing;
    }
    Ok(())
}

/// Returns whether anything was parked. Work that passes closes its parked row, whether a person retried it or it came
/// again by itself; that lookup is skipped unless `any_open`.
pub async fn record<R: Rules>(
    tx: &mut PgConnection,
    works: &[Work<R>],
    effects: &mut Effects<R::Job>,
    any_open: bool,
    loaded: &Loaded<R>,
    writes: &mut Writes,
) -> sqlx::Result<bool> {
    if !any_open && effects.attention.is_empty() && works.iter().all(|work| work.input().is_some()) {
        return Ok(false);
    }
    let mut verdicts = verdicts(works, &effects.attention);
    let sql = "SELECT id, order_id, step, input, attempts FROM parked
               WHERE order_id = ANY($1) AND closed_at IS NULL ORDER BY order_id, step, input FOR UPDATE";
    let order_ids: Vec<Uuid> = works.iter().map(|work| work.order_id.0).collect();
    let open: Vec<OpenRow> = sqlx::query_as(sql).bind(order_ids).fetch_all(tx).await?;

    let (mut closed, mut failed_again) = (Vec::new(), Vec::new());
    for row in &open {
        let (order_id, step) = (OrderId(row.order_id), db::parse(&row.step)?);
        let is_dismissed = works.iter().any(|work| matches!(work.task, Task::Dismiss(id) if id == row.id));
        let outcome = match verdicts.remove(&(order_id, step, row.input.as_str())) {
            _ if is_dismissed => "dismissed",
            Some(Verdict::Passed) => "done",
            Some(Verdict::Failed { anomaly, retrying, .. }) => {
                failed_again.push((row.id, anomaly, retrying));
                continue;
            }
            None => continue,
        };
        closed.push((row.id, outcome));
        let report = StepReport { step, reason: outcome.into(), attempts: row.attempts as u32 };
        effects.events.extend(announcement(order_id, &row.input, loaded, works, Event::StepResumed(report)));
    }

    let mut opened = Vec::new();
    for ((order_id, step, label), verdict) in verdicts {
        let Verdict::Failed { anomaly, retrying, message } = verdict else { continue };
        tracing::warn!(service = R::SOURCE, %order_id, %step, anomaly.cause, anomaly.reason, "needs a person");
        opened.push((order_id, step, label, anomaly, retrying, message));
        let report = StepReport { step, reason: anomaly.reason.clone(), attempts: 1 };
        effects.events.extend(announcement(order_id, label, loaded, works, Event::StepParked(report)));
    }

    writes
        .rows(&opened)
        .column("order_id", |row| row.0.0)
        .column("step", |row| <&str>::from(row.1))
        .column("input", |row| row.2)
        .column("cause", |row| row.3.cause)
        .column("reason", |row| &row.3.reason)
        .column("retrying", |row| row.4)
        .column("message", |row| row.5)
        .write("INSERT INTO parked ({columns}) SELECT * FROM {rows}");
    writes
        .rows(&failed_again)
        .column("id", |row| row.0)
        .column("cause", |row| row.1.cause)
        .column("reason", |row| &row.1.reason)
        .column("retrying", |row| row.2)
        .write("UPDATE parked SET {assignments}, attempts = attempts + 1, failed_at = now() FROM {rows} WHERE parked.id = new.id");
    writes
        .rows(&closed)
        .column("id", |row| row.0)
        .column("outcome", |row| row.1)
        .write("UPDATE parked SET {assignments}, closed_at = now() FROM {rows} WHERE parked.id = new.id");
    Ok(!opened.is_empty())
}

/// The last word on each order, step and label.
fn verdicts<'a, R: Rules>(
    works: &'a [Work<R>],
    attention: &'a [(OrderId, Step, Attention)],
) -> BTreeMap<(OrderId, Step, &'a str), Verdict<'a>> {
    let handled = works.iter().filter(|work| !work.has_caller()).filter_map(|work| {
        let verdict = match &work.task {
            Task::Decide(_) => Verdict::Passed,
            Task::Park(anomaly) => Verdict::Failed { anomaly, retrying: false, message: work.message.as_deref() },
            Task::Dismiss(_) | Task::Nothing => return None,
        };
        Some(((work.order_id, work.step, work.label), verdict))
    });
    let raised = attention.iter().map(|(order_id, step, attention)| {
        let verdict = match attention {
            Attention::Needed { anomaly, retrying } => Verdict::Failed { anomaly, retrying: *retrying, message: None },
            Attention::Cleared => Verdict::Passed,
        };
        ((*order_id, *step, RAISED), verdict)
    });
    handled.chain(raised).collect()
}

/// A report has no version, because the order's row, which counts them, may be the very thing that cannot be written.
fn announcement<R: Rules>(
    order_id: OrderId,
    label: &str,
    loaded: &Loaded<R>,
    works: &[Work<R>],
    event: Event,
) -> Option<Envelope> {
    // Reporting that a report failed could go on for ever.
    if order_id == OrderId::MIN || label.starts_with("step.") {
        return None;
    }
    let (id, source, time) = (Uuid::now_v7(), R::SOURCE.into(), loaded.now);
    let traceparent = loaded.trace(order_id, works).span_for(id);
    Some(Envelope { id, source, order_id, time, version: 0, causation_id: None, traceparent, event })
}
