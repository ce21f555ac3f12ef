//! What the shoppers saw.

use std::fmt;
use std::time::Instant;

use serde::Serialize;

pub enum Outcome {
    Paid,
    Cancelled,
    /// Answered before its outcome.
    Accepted,
    Shed,
    Error(String),
}

#[derive(Default, Serialize)]
pub struct Report {
    /// Every checkout that made an order.
    orders: usize,
    paid: u64,
    cancelled: u64,
    shed: u64,
    pub errors: u64,
    first_error: Option<String>,
    /// Until the last order was settled.
    seconds: f64,
    orders_per_s: f64,
    /// The rate at which each tenth of the orders was answered.
    orders_per_s_by_tenth: Vec<f64>,
    p50_ms: f64,
    p99_ms: f64,
    max_ms: f64,
}

pub struct Tally {
    started: Instant,
    report: Report,
    /// For each order, when it was answered and how long that took, in seconds.
    answers: Vec<(f64, f64)>,
}

impl Tally {
    pub fn new(started: Instant) -> Self {
        Self { started, report: Report::default(), answers: Vec::new() }
    }

    pub fn add(&mut self, outcome: Outcome, due: Instant) {
        let report = &mut self.report;
        match outcome {
            Outcome::Paid => report.paid += 1,
            Outcome::Cancelled => report.cancelled += 1,
            Outcome::Accepted => {}
            Outcome::Shed => return report.shed += 1,
            Outcome::Error(error) => {
                report.first_error.get_or_insert(error);
                return report.errors += 1;
            }
        }
        self.answers.push((self.started.elapsed().as_secs_f64(), due.elapsed().as_secs_f64()));
    }

    pub fn report(mut self) -> Report {
        let (orders, seconds) = (self.answers.len(), self.started.elapsed().as_secs_f64());
        let ends = (1..=10).filter(|_| orders >= 100).map(|tenth| self.answers[orders * tenth / 10 - 1].0);
        let tenths = ends
            .scan(0.0, |start, end| Some((orders as f64 / 10.0 / (end - std::mem::replace(start, end))).round()))
            .collect();
        self.answers.sort_by(|a, b| a.1.total_cmp(&b.1));
        let ms = |percent: usize| {
            self.answers.get((orders * percent).div_ceil(100).saturating_sub(1)).map_or(0.0, |answer| answer.1 * 1e3)
        };
        let (p50_ms, p99_ms, max_ms, orders_per_s) = (ms(50), ms(99), ms(100), orders as f64 / seconds);
        Report { orders, seconds, orders_per_s, orders_per_s_by_tenth: tenths, p50_ms, p99_ms, max_ms, ..self.report }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { orders, paid, cancelled, shed, errors, seconds, orders_per_s, p50_ms, p99_ms, max_ms, .. } = self;
        writeln!(f, "{orders} orders settled in {seconds:.1} s: {orders_per_s:.0} a second")?;
        writeln!(f, "Latency: median {p50_ms:.1} ms, p99 {p99_ms:.1} ms, worst {max_ms:.1} ms")?;
        writeln!(f, "By tenth: {:.0?}", self.orders_per_s_by_tenth)?;
        write!(f, "Answers: {paid} paid, {cancelled} cancelled, {shed} shed, {errors} errors")?;
        self.first_error.iter().try_for_each(|error| write!(f, "\nThe first error: {error}"))
    }
}
