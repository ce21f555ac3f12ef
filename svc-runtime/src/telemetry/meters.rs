//! Counters and histograms. Each is a few atomics of a fixed size, so nothing grows when nobody scrapes.

use std::collections::HashMap;
use std::time::Duration;

use prometheus::core::Collector;
use prometheus::{Histogram, HistogramOpts, IntCounter, Opts};
use shared_events::{Envelope, Time};

/// From a quiet transaction to a shopper who takes their time.
pub const SECONDS: &[f64] =
    &[0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 120.0, 600.0, 1800.0];
const SIZES: &[f64] = &[1.0, 2.0, 4.0, 8.0, 16.0, 32.0, 64.0, 128.0, 256.0, 512.0, 1024.0];

/// One series, which shows as zero from now on. Make each once in a process, and keep it.
pub fn counter(name: &str, help: &str, labels: &[(&str, &str)]) -> IntCounter {
    registered(IntCounter::with_opts(options(name, help, labels)))
}

/// Like [`counter`].
pub fn histogram(name: &str, help: &str, labels: &[(&str, &str)], buckets: &[f64]) -> Histogram {
    registered(Histogram::with_opts(HistogramOpts::from(options(name, help, labels)).buckets(buckets.into())))
}

fn options(name: &str, help: &str, labels: &[(&str, &str)]) -> Opts {
    let labels = labels.iter().map(|&(label, value)| (label.into(), value.into()));
    Opts::new(name, help).const_labels(HashMap::from_iter(labels))
}

fn registered<M: Collector + Clone + 'static>(metric: prometheus::Result<M>) -> M {
    let metric = metric.expect("a metric's name and labels are well formed");
    if let Err(error) = prometheus::register(Box::new(metric.clone())) {
        tracing::warn!(%error, metric = metric.desc()[0].fq_name, "a metric is left out");
    }
    metric
}

/// What one service's transactions add up to.
pub struct BatchMeter {
    size: Histogram,
    seconds: Histogram,
    events: IntCounter,
    repeats: IntCounter,
    pub outages: IntCounter,
}

impl BatchMeter {
    pub fn new(service: &str) -> Self {
        let labels = &[("service", service)];
        Self {
            size: histogram("kasir_batch_size", "Inputs in one transaction", labels, SIZES),
            seconds: histogram("kasir_batch_seconds", "Time from a batch's first try to its commit", labels, SECONDS),
            events: counter("kasir_events_total", "New events committed", labels),
            repeats: counter("kasir_events_repeated_total", "Events announced again", labels),
            outages: counter("kasir_database_outages_total", "Transactions that met a database outage", labels),
        }
    }

    /// A repeated event keeps its first time, which is how it is told from one decided `now`.
    pub fn committed(&self, inputs: usize, took: Duration, said: &[Envelope], now: Time) {
        let new = said.iter().filter(|event| event.time == now).count();
        self.size.observe(inputs as f64);
        self.seconds.observe(took.as_secs_f64());
        self.events.inc_by(new as u64);
        self.repeats.inc_by((said.len() - new) as u64);
    }
}
