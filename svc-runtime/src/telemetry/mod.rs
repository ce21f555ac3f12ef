//! Metrics and traces. Counters are bumped through handles that are made once, gauges are read only when somebody
//! scrapes, and spans are built only when there is a collector to send them to.

mod export;
mod gauges;
mod meters;
pub(crate) mod scrape;
mod spans;

pub(crate) use export::collector_url;
pub use gauges::{Gauge, Reading, seconds_since};
pub(crate) use meters::BatchMeter;
pub use meters::{SECONDS, counter, histogram};
pub(crate) use spans::Tracer;
