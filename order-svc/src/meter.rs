//! order-svc's metrics. Each outcome is counted by the replica that commits it, from the row's change, and so once.

use std::sync::OnceLock;

use prometheus::{Histogram, IntCounter};
use shared_events::{CancelReason, Envelope, EventType, Order, Status};
use strum::VariantArray;
use svc_runtime::telemetry::{Gauge, Reading, SECONDS, counter, histogram, seconds_since};
use svc_runtime::{Change, Commit, journal};
use uuid::Uuid;

use crate::App;
use crate::rules::{Policy, Saga};

/// The most unsettled orders that one scrape reads.
const MOST_READ: i64 = 50_000;

const UNSETTLED: Gauge = Gauge::new("kasir_unsettled_orders", "Orders that lack some service's final answer");
const UNSETTLED_AGE: Gauge = Gauge::new("kasir_unsettled_age_seconds", "Age of the oldest unsettled order");
const LAG: Gauge = Gauge::new("kasir_consumer_lag", "Events that a durable consumer has yet to acknowledge");
const NEARLY_FULL: Gauge = Gauge::new("kasir_stream_nearly_full", "Whether a full stream has closed the checkout");

pub struct Meter {
    created: IntCounter,
    paid: IntCounter,
    paid_cents: IntCounter,
    fulfilled: IntCounter,
    /// By [`CancelReason`].
    cancelled: Vec<IntCounter>,
    time_to_pay: Histogram,
    /// By the answer's [`EventType`].
    steps: [OnceLock<Histogram>; EventType::ALL.len()],
    pub shed: Shed,
}

/// Checkouts that were answered with 503.
pub struct Shed {
    pub stream_full: IntCounter,
    pub too_many: IntCounter,
    pub not_stored: IntCounter,
}

impl Meter {
    pub fn new() -> Self {
        let cancelled =
            |reason| counter("kasir_orders_cancelled_total", "Orders cancelled", &[("reason", <&str>::from(reason))]);
        let shed = |reason| counter("kasir_checkouts_shed_total", "Checkouts answered with 503", &[("reason", reason)]);
        Self {
            created: counter("kasir_orders_created_total", "Checkouts that made an order", &[]),
            paid: counter("kasir_orders_paid_total", "Orders paid", &[]),
            paid_cents: counter("kasir_paid_cents_total", "The totals of paid orders, before refunds", &[]),
            fulfilled: counter("kasir_orders_fulfilled_total", "Orders picked", &[]),
            cancelled: CancelReason::VARIANTS.iter().map(cancelled).collect(),
            time_to_pay: histogram("kasir_time_to_paid_seconds", "Time from checkout to PAID", &[], SECONDS),
            steps: std::array::from_fn(|_| OnceLock::new()),
            shed: Shed { stream_full: shed("stream_full"), too_many: shed("too_many"), not_stored: shed("not_stored") },
        }
    }

    pub fn committed(&self, commit: &Commit<Policy>) {
        let (new, old) = commit.changes.split_at(commit.changes.partition_point(|change| change.before.is_none()));
        self.created.inc_by(new.len() as u64);
        for change in &commit.changes {
            self.count_outcome(change.before.map(|before| &before.order), &change.after.order);
        }
        for event in &commit.heard {
            if let Ok(index) = old.binary_search_by_key(&event.order_id, |change| change.order_id) {
                self.time_step(&old[index], event);
            }
        }
    }

    fn count_outcome(&self, before: Option<&Order>, order: &Order) {
        if let Some(paid_at) = order.paid_at.filter(|_| before.is_none_or(|before| before.paid_at.is_none())) {
            self.paid.inc();
            self.paid_cents.inc_by(order.total_cents.unwrap_or_default().0.unsigned_abs());
            self.time_to_pay.observe((paid_at - order.created_at).as_seconds_f64().max(0.0));
        }
        if order.fulfilled_at.is_some() && before.is_none_or(|before| before.fulfilled_at.is_none()) {
            self.fulfilled.inc();
        }
        if let Some(reason) = order.cancel_reason
            && before.is_none_or(|before| before.status != Status::Cancelled)
        {
            self.cancelled[reason as usize].inc();
        }
    }

    /// From the first time that the question was announced, so that queues, retries and outages all count.
    fn time_step(&self, change: &Change<Saga>, event: &Envelope) -> Option<()> {
        let kind = event.event.kind();
        let answer = change.before?.awaited().into_iter().find(|answer| answer.kind() == kind)?;
        let took = event.time - change.first_said(answer.question())?;
        let histogram = self.steps[kind as usize].get_or_init(|| {
            let labels = [("step", answer.step().into()), ("answer", kind.name())];
            histogram("kasir_step_seconds", "Time from an order's announcement to its answer", &labels, SECONDS)
        });
        histogram.observe(took.as_seconds_f64().max(0.0));
        Some(())
    }
}

pub async fn gauges(app: &App) -> sqlx::Result<Vec<Reading>> {
    let oldest: Option<(Uuid, i64)> = sqlx::query_as(
        "SELECT order_id, count(*) OVER ()
         FROM (SELECT order_id FROM orders WHERE due_at IS NOT NULL ORDER BY due_at LIMIT $1) unsettled
         ORDER BY order_id LIMIT 1",
    )
    .bind(MOST_READ)
    .fetch_optional(&app.context.pool)
    .await?;
    let mut readings = vec![
        UNSETTLED.is(oldest.map_or(0.0, |(_, count)| count as f64)),
        UNSETTLED_AGE.is(seconds_since(oldest.map(|(order_id, _)| journal::time_of(order_id)))),
    ];
    // Without the broker, what is known of it is old.
    if app.context.broker.is_ready() {
        let backlog = app.service.backlog.borrow();
        readings.push(NEARLY_FULL.is(backlog.nearly_full.into()));
        readings.extend(backlog.lag.iter().map(|(consumer, lag)| LAG.is(*lag as f64).with("consumer", consumer)));
    }
    Ok(readings)
}
