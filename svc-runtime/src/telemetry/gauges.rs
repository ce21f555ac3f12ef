//! What is read at each scrape. A gauge is kept nowhere in between, so it cannot go stale.

use std::collections::BTreeMap;

use prometheus::{GaugeVec, Opts, Registry};
use shared_events::Time;
use sqlx::{AssertSqlSafe, PgPool};
use uuid::Uuid;

use crate::{Service, journal};

/// An outage can park every order, and a scrape must stay cheap just then.
const MOST_PARKED: i64 = 50_000;

const OUTBOX_AGE: Gauge = Gauge::new("kasir_outbox_age_seconds", "Age of the oldest event that is not published");
const TIMER_DELAY: Gauge = Gauge::new("kasir_timer_delay_seconds", "How long the most overdue timer has been due");
const PARKED: Gauge = Gauge::new("kasir_parked", "Items that wait for a person");
const PARKED_AGE: Gauge = Gauge::new("kasir_parked_age_seconds", "Age of the oldest item that waits for a person");

#[derive(Clone, Copy)]
pub struct Gauge {
    name: &'static str,
    help: &'static str,
}

pub struct Reading {
    gauge: Gauge,
    labels: Vec<(&'static str, String)>,
    value: f64,
}

impl Gauge {
    pub const fn new(name: &'static str, help: &'static str) -> Self {
        Self { name, help }
    }

    pub fn is(self, value: f64) -> Reading {
        Reading { gauge: self, labels: Vec::new(), value }
    }
}

impl Reading {
    /// Every reading of a gauge must have the same labels.
    pub fn with(mut self, label: &'static str, value: impl Into<String>) -> Self {
        self.labels.push((label, value.into()));
        self
    }
}

/// Zero for no time, or one that is yet to come.
pub fn seconds_since(time: Option<Time>) -> f64 {
    time.map_or(0.0, |time| (crate::now() - time).as_seconds_f64().max(0.0))
}

/// What the tables that every service has tell.
pub(super) async fn common<S: Service>(pool: &PgPool) -> sqlx::Result<Vec<Reading>> {
    let sql = format!(
        "SELECT (SELECT id FROM outbox WHERE NOT published ORDER BY id LIMIT 1), (SELECT min(due_at) FROM {})",
        S::TABLE
    );
    let (unpublished, due_at): (Option<Uuid>, _) = sqlx::query_as(AssertSqlSafe(sql)).fetch_one(pool).await?;
    let parked: Vec<(String, i64, Time)> = sqlx::query_as(
        "SELECT cause, count(*), min(parked_at)
         FROM (SELECT cause, parked_at FROM parked WHERE closed_at IS NULL LIMIT $1) open GROUP BY cause",
    )
    .bind(MOST_PARKED)
    .fetch_all(pool)
    .await?;

    let mut readings = vec![
        OUTBOX_AGE.is(seconds_since(unpublished.map(journal::time_of))),
        TIMER_DELAY.is(seconds_since(due_at)),
        PARKED_AGE.is(seconds_since(parked.iter().map(|(.., oldest)| *oldest).min())),
    ];
    readings.extend(parked.into_iter().map(|(cause, count, _)| PARKED.is(count as f64).with("cause", cause)));
    Ok(readings)
}

pub(super) fn registry(readings: &[Reading]) -> prometheus::Result<Registry> {
    let (registry, mut families) = (Registry::new(), BTreeMap::new());
    for Reading { gauge, labels, value } in readings {
        let (names, values): (Vec<_>, Vec<_>) = labels.iter().map(|(name, value)| (*name, value.as_str())).unzip();
        if !families.contains_key(gauge.name) {
            let family = GaugeVec::new(Opts::new(gauge.name, gauge.help), &names)?;
            registry.register(Box::new(family.clone()))?;
            families.insert(gauge.name, family);
        }
        families[gauge.name].get_metric_with_label_values(&values)?.set(*value);
    }
    Ok(registry)
}
