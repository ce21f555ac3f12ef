//! The projector: one `saga_log` row for each event.
//!
//! order-svc hears every other service's events anyway, and has its own in hand. So the rows are written in the
//! transaction that handles or emits the event, and the log needs no consumer of its own.

use std::borrow::Cow;
use std::collections::HashSet;

use shared_events::{Envelope, Event, RefundCause};
use sqlx::PgPool;
use svc_runtime::db::{Rows, Writes};
use svc_runtime::{Change, Commit, journal};
use uuid::Uuid;

use crate::rules::{Policy, Saga};

const PAGES_A_STEP: i64 = 16;
const DEADLOCK_RETRIES: usize = 5;

pub(crate) fn project(commit: &Commit<Policy>, writes: &mut Writes) {
    let events = in_key_order(commit.heard.iter().copied().chain(commit.said));
    // Being ready for a conflict costs time, and the events that move an order are nearly always new.
    let has_moved = |change: &&Change<Saga>| change.before != Some(change.after);
    let moved: HashSet<_> = commit.changes.iter().filter(has_moved).map(|change| change.order_id).collect();
    let is_moved = |event: &Envelope| moved.contains(&event.order_id) && event.version > 0;
    let on_conflict =
        if commit.may_fail && events.iter().all(|event| is_moved(event)) { "" } else { "ON CONFLICT DO NOTHING" };
    columns(&mut writes.rows(&events))
        .write(&format!("INSERT INTO saga_log ({{columns}}) SELECT * FROM {{rows}} {on_conflict}"));
}

/// Projects one service's journal again, beside live traffic. It adds and corrects rows, and deletes none.
///
/// `report` is called with the pages and the events of each step.
pub async fn rebuild(orders: &PgPool, service: &PgPool, report: impl Fn(usize, usize)) -> sqlx::Result<()> {
    let (mut after, end) = (Uuid::nil(), Uuid::now_v7());
    // One step at a time: a repeat has its original's id and another cause, and the row is the original's.
    while after < end {
        let pages = journal::read(service, after, PAGES_A_STEP).await?;
        let Some(last) = pages.last() else { break };
        after = last.id;
        let events = pages.iter().flat_map(|page| &page.events);
        let events: Vec<_> = events.filter_map(|json| Envelope::read(json.as_bytes()).ok().flatten()).collect();
        upsert(orders, &in_key_order(events.iter())).await?;
        report(pages.len(), events.len());
    }
    Ok(())
}

async fn upsert(orders: &PgPool, events: &[&Envelope]) -> sqlx::Result<()> {
    let mut retries = 0..DEADLOCK_RETRIES;
    loop {
        let mut writes = Writes::default();
        // Rows that are already right are left out, since even a no-op upsert would lock and log each.
        columns(&mut writes.rows(events)).write(
            "INSERT INTO saga_log ({columns}) SELECT * FROM {rows}
             WHERE NOT EXISTS (SELECT FROM saga_log old WHERE (old.order_id, old.id) = (new.order_id, new.id)
                 AND (old.step, old.status, old.created_at, old.detail)
                     IS NOT DISTINCT FROM (new.step, new.status, new.created_at, new.detail) OFFSET 0)
             ON CONFLICT (order_id, id) DO UPDATE SET
                 step = excluded.step, status = excluded.status, created_at = excluded.created_at, detail = excluded.detail",
        );
        match writes.execute(&mut *orders.acquire().await?).await {
            Err(sqlx::Error::Database(error))
                if error.code().as_deref() == Some("40P01") && retries.next().is_some() => {}
            result => return result.map(drop),
        }
    }
}

/// Without repeats, and in the order in which concurrent writers must insert.
fn in_key_order<'a>(events: impl Iterator<Item = &'a Envelope>) -> Vec<&'a Envelope> {
    let mut events: Vec<_> = events.collect();
    events.sort_by_key(|event| (event.order_id, event.id));
    events.dedup_by_key(|event| (event.order_id, event.id));
    events
}

fn columns<'a, 'e, 'r>(rows: &'r mut Rows<'a, &'e Envelope>) -> &'r mut Rows<'a, &'e Envelope> {
    rows.column("id", |event| event.id)
        .column("order_id", |event| event.order_id.0)
        .column("created_at", |event| event.time)
        .column("version", |event| event.version as i32)
        .column("attempts", |event| event.event.report().map(|report| report.attempts as i32))
        .column("causation_id", |event| event.causation_id)
        .column("step", |event| <&str>::from(event.event.progress().0))
        .column("status", |event| <&str>::from(event.event.progress().1))
        .column("source", |event| &*event.source)
        .column("type", |event| event.event.kind().name())
        .column("detail", |event| detail(&event.event))
}

/// A few words for a person, where the type does not say it all. Never the shopper's own details.
fn detail(event: &Event) -> Option<Cow<'_, str>> {
    Some(match event {
        Event::OrderConfirmed(order) => format!("total {}", order.currency.show(order.total_cents?)).into(),
        Event::OrderCancelled(order) => <&str>::from(order.cancel_reason?).into(),
        Event::OrderFulfilled(order) if !order.missing_cents.is_zero() => {
            format!("{} missing", order.currency.show(order.missing_cents)).into()
        }
        Event::StockRejected(no)
        | Event::CouponRejected(no)
        | Event::DeliveryRejected(no)
        | Event::PaymentFailed(no) => no.detail.message.as_str().into(),
        Event::CouponReserved(terms) => terms.code.as_str().into(),
        Event::DeliveryReserved(terms) => terms.slot_id.as_deref().unwrap_or("as soon as possible").into(),
        Event::PaymentPending(_) => "waiting for the shopper".into(),
        Event::PaymentSucceeded(receipt) => receipt.reference.as_deref().unwrap_or("nothing to charge").into(),
        Event::PaymentRefunded(refund) => {
            let why = match refund.cause {
                RefundCause::Cancelled => "the order was cancelled",
                RefundCause::MissingItems => "items were missing",
                RefundCause::Operator => "an operator asked",
            };
            format!(
                "{}{}: {why}",
                refund.currency.show(refund.amount_cents),
                if refund.by_hand { " by hand" } else { "" }
            )
            .into()
        }
        Event::RefundFailed(failure) => failure.reason.as_str().into(),
        Event::NotificationQueued(told) => told.kind.as_str().into(),
        _ => event.report()?.reason.as_str().into(),
    })
}
