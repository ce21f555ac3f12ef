//! payment-svc's metrics: how the gateways answer, and the money that is not yet where it belongs.

use std::time::Duration;

use prometheus::{Histogram, IntCounter};
use shared_events::{GatewayName, Time};
use sqlx::PgPool;
use svc_runtime::telemetry::{Gauge, Reading, SECONDS, counter, histogram, seconds_since};

use crate::rules::call::{Call, Job, Outage, Outcome, Reach};

/// The most payments that one scrape reads.
const MOST_READ: i64 = 50_000;

const IN_DOUBT: Gauge = Gauge::new("kasir_unreconciled_payments", "Payments that the gateway may have charged");
const IN_DOUBT_CENTS: Gauge = Gauge::new("kasir_unreconciled_cents", "The money that awaits reconciliation");
const OWED: Gauge = Gauge::new("kasir_refunds_owed", "Payments with a refund that has yet to go back");
const OWED_CENTS: Gauge = Gauge::new("kasir_refunds_owed_cents", "The money that has yet to go back");
const OWED_AGE: Gauge = Gauge::new("kasir_refunds_owed_age_seconds", "The longest that an owed refund has stood still");

pub struct Meter(Vec<(GatewayName, Calls)>);

struct Calls {
    /// By [`Call::index`].
    seconds: [Histogram; Call::NAMES.len()],
    answered: IntCounter,
    refused: IntCounter,
    failed: IntCounter,
    held_back: IntCounter,
}

impl Meter {
    pub fn new(gateways: &[GatewayName]) -> Self {
        Self(gateways.iter().map(|&gateway| (gateway, Calls::new(gateway.into()))).collect())
    }

    pub fn called(&self, job: &Job, outcome: &Outcome, took: Duration) {
        let Some((_, calls)) = self.0.iter().find(|(gateway, _)| *gateway == job.gateway) else { return };
        match outcome {
            Outcome::Outage(Outage { reach: Reach::NotTried, .. }) => return calls.held_back.inc(),
            Outcome::Outage(_) => calls.failed.inc(),
            Outcome::Refused(_) => calls.refused.inc(),
            Outcome::Seen(_) | Outcome::Refunds(_) => calls.answered.inc(),
        }
        calls.seconds[job.call.index()].observe(took.as_secs_f64());
    }
}

impl Calls {
    fn new(gateway: &str) -> Self {
        let seconds = Call::NAMES.map(|call| {
            let labels = [("gateway", gateway), ("call", call)];
            histogram("kasir_gateway_call_seconds", "Time that a gateway call took", &labels, SECONDS)
        });
        let [answered, refused, failed, held_back] = ["answered", "refused", "failed", "held_back"].map(|outcome| {
            counter("kasir_gateway_calls_total", "Gateway calls", &[("gateway", gateway), ("outcome", outcome)])
        });
        Self { seconds, answered, refused, failed, held_back }
    }
}

pub async fn gauges(pool: &PgPool) -> sqlx::Result<Vec<Reading>> {
    let (in_doubt, in_doubt_cents, owed, owed_cents, owed_since): (i64, f64, i64, f64, Option<Time>) = sqlx::query_as(
        "SELECT count(*) FILTER (WHERE in_doubt), coalesce(sum(amount_cents) FILTER (WHERE in_doubt), 0)::float8,
                count(*) FILTER (WHERE owed_cents > 0), coalesce(sum(owed_cents), 0)::float8,
                min(refunds_at) FILTER (WHERE owed_cents > 0)
         FROM (SELECT * FROM payments WHERE in_doubt OR owed_cents > 0 LIMIT $1) open",
    )
    .bind(MOST_READ)
    .fetch_one(pool)
    .await?;
    Ok(vec![
        IN_DOUBT.is(in_doubt as f64),
        IN_DOUBT_CENTS.is(in_doubt_cents),
        OWED.is(owed as f64),
        OWED_CENTS.is(owed_cents),
        OWED_AGE.is(seconds_since(owed_since)),
    ])
}
