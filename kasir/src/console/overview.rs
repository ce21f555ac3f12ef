//! The shop at a glance. Each part that cannot be read says so, and the others are still shown.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use axum::response::Response;
use chrono::{DurationRound, TimeDelta};
use maud::{Markup, html};
use order_svc::report::{self, MOST_SCANNED, Sample, StepTime, Unsettled};
use serde::Deserialize;
use shared_events::{Cents, Currency, Time};
use svc_runtime::http::{Problem, Query};
use svc_runtime::journal::time_of;

use super::frame::Tab;
use super::lag::Reading;
use super::parked::Survey;
use super::show::tile;
use super::visit::Visit;
use super::{PATH, link, show};

const REFRESH_SECONDS: i64 = 3;
const ORDERS_TIMED: usize = 200;

#[derive(Clone, Copy, Default, Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
enum Period {
    #[default]
    Hour,
    Day,
}

impl Period {
    /// How many bars its chart has, and how long each is.
    fn bars(self) -> (i32, TimeDelta) {
        match self {
            Self::Hour => (60, TimeDelta::minutes(1)),
            Self::Day => (48, TimeDelta::minutes(30)),
        }
    }
}

#[derive(Deserialize)]
pub struct Choice {
    #[serde(default)]
    period: Period,
}

#[derive(Clone, Copy, Default)]
struct Tally {
    paid: f64,
    cancelled: f64,
    open: f64,
}

impl Tally {
    fn all(self) -> f64 {
        self.paid + self.cancelled + self.open
    }
}

/// A period's orders, summed. They are estimates if `weight` is above 1.
struct Figures {
    from: Time,
    bar: TimeDelta,
    bars: Vec<Tally>,
    total: Tally,
    last_minute: f64,
    revenue: f64,
    reasons: BTreeMap<String, f64>,
    weight: f64,
    read: usize,
}

impl Figures {
    fn new(sample: &Sample, from: Time, period: Period, now: Time) -> Self {
        let ((count, bar), weight) = (period.bars(), sample.weight);
        let (mut bars, mut total) = (vec![Tally::default(); count as usize], Tally::default());
        let (mut last_minute, mut revenue, mut reasons) = (0.0, 0.0, BTreeMap::new());
        for order in &sample.orders {
            let place = ((order.placed_at() - from).num_seconds() / bar.num_seconds()) as usize;
            for tally in bars.get_mut(place).into_iter().chain([&mut total]) {
                match order.cancel_reason {
                    Some(_) => tally.cancelled += weight,
                    None if order.is_paid => tally.paid += weight,
                    None => tally.open += weight,
                }
            }
            if let Some(reason) = &order.cancel_reason {
                *reasons.entry(reason.clone()).or_default() += weight;
            }
            if order.is_paid {
                revenue += order.total_cents.unwrap_or_default() as f64 * weight;
            }
            if now - order.placed_at() <= TimeDelta::minutes(1) {
                last_minute += weight;
            }
        }
        Self { from, bar, bars, total, last_minute, revenue, reasons, weight, read: sample.orders.len() }
    }

    fn is_estimate(&self) -> bool {
        self.weight > 1.0
    }

    /// An estimate keeps three digits, so as not to look exact.
    fn rounded(&self, figure: f64) -> (&'static str, i64) {
        let step = 10_f64.powf((figure.max(1.0).log10().floor() - 2.0).max(0.0));
        if self.is_estimate() { ("≈\u{a0}", ((figure / step).round() * step) as i64) } else { ("", figure as i64) }
    }

    fn count(&self, figure: f64) -> String {
        let (sign, count) = self.rounded(figure);
        format!("{sign}{}", show::count(count))
    }

    fn revenue(&self, currency: Currency) -> String {
        let (sign, cents) = self.rounded(self.revenue);
        format!("{sign}{}", show::money(currency, Cents(cents)))
    }
}

pub async fn page(visit: Visit, Query(Choice { period }): Query<Choice>) -> Response {
    let (now, (count, bar)) = (svc_runtime::now(), period.bars());
    let from = now.duration_trunc(bar).unwrap_or(now) - bar * (count - 1);
    let activity = async {
        let sample = report::sample(visit.orders(), from, bar * count).await?;
        let every = sample.orders.len().div_ceil(ORDERS_TIMED).max(1);
        let timed: Vec<_> = sample.orders.iter().step_by(every).map(|order| order.order_id).collect();
        let times = report::step_times(visit.orders(), &timed).await?;
        Ok::<_, Problem>((Figures::new(&sample, from, period, now), times, timed.len()))
    };
    let (activity, unsettled, parked, lag) =
        tokio::join!(activity, report::unsettled(visit.orders()), Survey::take(&visit, None), visit.lag.read());

    let body = html! {
        div.heading {
            h1 { "Overview" }
            nav.chips aria-label="Period" {
                @for (each, name, value) in [(Period::Hour, "Last hour", ""), (Period::Day, "Last 24 hours", "day")] {
                    (show::chip(name, link(PATH, &[("period", value)]), each == period))
                }
            }
        }
        (parked.gaps())
        @if let Err(problem) = &activity { (show::problem(problem)) }
        div.tiles {
            @if let Ok((figures, ..)) = &activity {
                // A day's sample is too coarse to tell of its last minute.
                @match period {
                    Period::Hour => (tile("Orders a minute", figures.count(figures.last_minute), html! {
                        "in the last 60 seconds"
                    })),
                    Period::Day => (tile("Orders", figures.count(figures.total.all()), html! { "in the period" })),
                }
                (tile("Revenue", figures.revenue(visit.currency), html! {
                    (figures.count(figures.total.paid)) " paid, before partial refunds"
                }))
            }
            @if let Ok(unsettled) = &unsettled { (oldest_unsettled(unsettled, now)) }
            a.card.tile.alarm[!parked.items.is_empty()] href="/console/parked" {
                h2 { "Needs a person" }
                strong { (parked.count()) }
                p.note { @match parked.groups().as_slice() {
                    [] => "nothing is parked",
                    [only] => (show::words(only.cause).to_lowercase()),
                    [largest, ..] => { (show::words(largest.cause).to_lowercase()) ", and more" }
                } }
            }
        }
        @if let Ok((figures, ..)) = &activity { (chart(figures)) }
        div.thirds {
            @if let Ok((figures, times, timed)) = &activity { (outcomes(figures)) (step_times(times, *timed)) }
            (consumers(lag))
        }
    };
    visit.live_page(Tab::Overview, "Overview", Some(REFRESH_SECONDS), body)
}

fn oldest_unsettled(unsettled: &Unsettled, now: Time) -> Markup {
    let Some(oldest) = unsettled.oldest else {
        return tile("Oldest unsettled", "None".into(), html! { "every order is settled" });
    };
    let note = html! {
        (show::order_link(oldest)) ", of "
        @if unsettled.count == MOST_SCANNED { "a sample of " }
        a href="/console/orders?view=unsettled" { (show::count(unsettled.count)) }
    };
    tile("Oldest unsettled", show::between(time_of(oldest.0), now), note)
}

fn chart(figures: &Figures) -> Markup {
    let minutes = figures.bar.num_minutes() as f64;
    let tallest = figures.bars.iter().map(|tally| tally.all()).fold(0.0, f64::max);
    let start_of = |place: usize| (figures.from + figures.bar * place as i32).format("%R").to_string();
    let stack = |tally: &Tally| {
        let [paid, cancelled, open] = [tally.paid, tally.cancelled, tally.open].map(|part| part / tallest * 100.0);
        [("good", paid, paid), ("undone", paid + cancelled, cancelled), ("waiting", paid + cancelled + open, open)]
    };
    let count = figures.bars.len();
    html! {
        section.card {
            div.heading {
                h2 { "Orders a minute" }
                p.legend { span.good { "Paid" } span.undone { "Cancelled" } span.waiting { "In progress" } }
            }
            p.note.peak {
                @if tallest == 0.0 { "No orders in this period" }
                @else if tallest < 10.0 * minutes && minutes > 1.0 { (format!("peak {:.2}", tallest / minutes)) }
                @else { "peak " (figures.count(tallest / minutes)) }
            }
            svg.chart viewBox={ "0 0 " (count * 10) " 100" } preserveAspectRatio="none"
                role="img" aria-label="Orders over time" {
                @for (place, tally) in figures.bars.iter().enumerate().filter(|(_, tally)| tally.all() > 0.0) {
                    g {
                        title {
                            (start_of(place)) " UTC: " (figures.count(tally.paid)) " paid, "
                            (figures.count(tally.cancelled)) " cancelled, " (figures.count(tally.open)) " in progress"
                        }
                        @for (tone, top, height) in stack(tally) {
                            rect.(tone) x=(place * 10 + 1) width="8"
                                y=(format!("{:.2}", 100.0 - top)) height=(format!("{height:.2}")) {}
                        }
                    }
                }
            }
            p.note.axis {
                @for quarter in 0..4 { span { (start_of(quarter * count / 4)) } }
                span { (start_of(count)) " UTC" }
            }
            @if figures.is_estimate() {
                p.note {
                    "Figures marked ≈ are estimates from a sample of " (show::count(figures.read as i64))
                    (format!(" orders, about 1 in {:.0}, spread evenly over the period.", figures.weight))
                }
            }
        }
    }
}

fn outcomes(figures: &Figures) -> Markup {
    let mut reasons: Vec<_> = figures.reasons.iter().collect();
    reasons.sort_by_key(|(_, count)| Reverse(**count as i64));
    let row = |name: &str, count: f64, tone, view, reason: &str| {
        let share = count / figures.total.all().max(1.0);
        html! {
            tr.minor[!reason.is_empty()] {
                th scope="row" { a href=(link("/console/orders", &[("view", view), ("reason", reason)])) { (name) } }
                td.gauge { (show::bar(share, tone)) }
                td.number { (figures.count(count)) }
                td.number.note { (format!("{:.0}%", share * 100.0)) }
            }
        }
    };
    html! {
        section.card {
            h2 { "Outcomes" }
            table.figures {
                (row("Paid", figures.total.paid, "good", "paid", ""))
                (row("In progress", figures.total.open, "waiting", "unsettled", ""))
                (row("Cancelled", figures.total.cancelled, "undone", "cancelled", ""))
                @for (reason, count) in reasons { (row(&show::words(reason), *count, "undone", "cancelled", reason)) }
            }
        }
    }
}

fn step_times(times: &[StepTime], timed: usize) -> Markup {
    html! {
        section.card {
            h2 { "Time per step" }
            @if times.is_empty() { p.note { "No step has finished in this period." } } @else {
                table.figures {
                    tr { td {} th.number scope="col" { "Median" } th.number scope="col" { "95%" } }
                    @for time in times {
                        tr {
                            th scope="row" { (show::words(time.step)) }
                            td.number { (show::duration(time.median)) }
                            td.number { (show::duration(time.p95)) }
                        }
                    }
                }
                p.note { "From cause to success, in a sample of " (crate::output::plural(timed, "order")) "." }
            }
        }
    }
}

fn consumers(lag: Option<Reading>) -> Markup {
    html! {
        section.card {
            h2 { "Consumer lag" }
            @if let Some(lag) = lag {
                @let longest = lag.values().copied().fold(100, u64::max);
                table.figures {
                    @for (consumer, events) in &lag {
                        tr {
                            th scope="row" { (consumer) }
                            td.gauge { (show::bar(*events as f64 / longest as f64, "waiting")) }
                            td.number { (show::count(*events as i64)) }
                        }
                    }
                }
                p.note { "Events that each has yet to acknowledge." }
            } @else {
                p.notice.bad { "The broker has not answered." }
            }
        }
    }
}
