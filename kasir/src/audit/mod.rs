//! Checks the promises on a live system, from each service's own rows.
//!
//! The databases share no snapshot. So orders are read a page at a time, before the other services' rows, and an order
//! that looks wrong is reported only if it still does when read again, with its own row unchanged throughout.

mod checks;

use std::collections::BTreeMap;
use std::fmt;
use std::ops::RangeInclusive;
use std::time::Duration;

use anyhow::Result;
use futures::future::try_join_all;
use serde::Serialize;
use shared_events::facts::Violation;
use shared_events::{OrderId, Status};
use svc_runtime::journal::first_id_at;
use svc_runtime::{now, parked};
use uuid::Uuid;

use self::checks::Books;
use crate::instance::Instance;
use crate::output::{plural, progress};

const PAGE: u32 = 2000;
const MOST_LISTED: usize = 10_000;
/// Beyond `KASIR_ALERT_AFTER`, how long order-svc may take to notice a silence.
const NOTICE_WITHIN: Duration = Duration::from_mins(2);

#[derive(Default, Serialize)]
pub struct Report {
    pub ok: bool,
    pub orders: u64,
    pub paid: u64,
    pub cancelled: u64,
    pub unsettled: u64,
    pub waiting_for_a_person: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub compared_with_gateway: Option<usize>,
    pub violation_count: u64,
    /// The first ten thousand.
    pub violations: Vec<Violation>,
}

pub async fn run(instance: &Instance, alert_after: Duration) -> Result<Report> {
    let own_checks = try_join_all(instance.services.iter().map(|(service, pool)| (service.audit)(pool)));
    let own_checks = async { Ok(own_checks.await?) };
    let (mut report, own_violations) = tokio::try_join!(check_orders(instance, alert_after), own_checks)?;
    own_violations.into_iter().flatten().for_each(|violation| report.add(violation));
    report.waiting_for_a_person =
        crate::commands::parked::causes(instance).await?.iter().map(|group| group.it.count).sum();
    Ok(report)
}

async fn check_orders(instance: &Instance, alert_after: Duration) -> Result<Report> {
    let (mut report, bar) = (Report { ok: true, ..Report::default() }, progress("Orders checked", None));
    // Orders placed during the audit are left to the next. Ids from the far future are not such orders.
    let (started, future) = (now() + Duration::from_millis(1), now() + Duration::from_hours(24));
    for (mut from, to) in [(Uuid::nil(), first_id_at(started)), (first_id_at(future), Uuid::max())] {
        loop {
            let (page, reached) = read_page(instance, OrderId(from)..=OrderId(to)).await?;
            for (order_id, books) in page {
                report.count(&books);
                if !books.violations(order_id, now()).is_empty() || books.is_silent(now() - alert_after - NOTICE_WITHIN)
                {
                    confirm(instance, order_id, alert_after)
                        .await?
                        .into_iter()
                        .for_each(|violation| report.add(violation));
                }
            }
            bar.set_position(report.orders);
            if reached.0 == to {
                break;
            }
            from = Uuid::from_u128(reached.0.as_u128() + 1);
        }
    }
    Ok(report)
}

/// Every service's facts from the start of the range, and the id up to which they are complete.
async fn read_page(instance: &Instance, range: RangeInclusive<OrderId>) -> Result<(BTreeMap<OrderId, Books>, OrderId)> {
    let end_of = |facts: &[(OrderId, _)], end| facts.get(PAGE as usize - 1).map_or(end, |last| last.0);
    let ((orders, pool), others) = instance.services.split_first().expect("there are services");
    let own = (orders.facts)(pool, range.clone(), PAGE).await?;
    let range = *range.start()..=end_of(&own, *range.end());
    let mut facts =
        try_join_all(others.iter().map(|(service, pool)| (service.facts)(pool, range.clone(), PAGE))).await?;
    let reached = facts.iter().map(|facts| end_of(facts, *range.end())).min().unwrap_or(*range.end());
    facts.insert(0, own);

    let mut page = BTreeMap::<OrderId, Books>::new();
    for ((service, _), facts) in instance.services.iter().zip(facts) {
        for (order_id, fact) in facts.into_iter().take_while(|(order_id, _)| *order_id <= reached) {
            page.entry(order_id).or_default().enter(service.source, fact);
        }
    }
    Ok((page, reached))
}

async fn confirm(instance: &Instance, order_id: OrderId, alert_after: Duration) -> Result<Vec<Violation>> {
    let read =
        async || anyhow::Ok(read_page(instance, order_id..=order_id).await?.0.remove(&order_id).unwrap_or_default());
    let mut books = read().await?;
    loop {
        let again = read().await?;
        if again.order == books.order {
            break;
        }
        books = again; // An order changes only so many times.
    }
    let mut violations = books.violations(order_id, now());
    if books.is_silent(now() - alert_after - NOTICE_WITHIN) {
        let shown = try_join_all(instance.services.iter().map(|(_, pool)| parked::is_open_for(pool, order_id))).await?;
        if !shown.contains(&true) {
            violations.push(Violation::new("P6", order_id, "it has long been unsettled, and no person has been asked"));
        }
    }
    Ok(violations)
}

impl Report {
    pub fn add(&mut self, violation: Violation) {
        (self.ok, self.violation_count) = (false, self.violation_count + 1);
        if self.violations.len() < MOST_LISTED {
            self.violations.push(violation);
        }
    }

    fn count(&mut self, books: &Books) {
        let Some(fact) = &books.order else { return };
        self.orders += 1;
        self.paid += u64::from(fact.order.status == Status::Paid);
        self.cancelled += u64::from(fact.order.status == Status::Cancelled);
        self.unsettled += u64::from(!fact.settled);
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for Violation { promise, subject, problem } in &self.violations {
            writeln!(f, "{promise}  {subject}: {problem}")?;
        }
        let Self { paid, cancelled, unsettled, .. } = self;
        writeln!(
            f,
            "Checked {}: {paid} paid, {cancelled} cancelled, {unsettled} not settled yet.",
            plural(self.orders, "order")
        )?;
        if let Some(compared) = self.compared_with_gateway {
            writeln!(f, "Compared {} with the gateway's records.", plural(compared, "payment"))?;
        }
        if self.waiting_for_a_person > 0 {
            writeln!(f, "Waiting for a person: {} (see `kasir parked list`).", self.waiting_for_a_person)?;
        }
        match self.violation_count {
            0 => write!(f, "Every promise holds."),
            count => write!(f, "Found {}.", plural(count, "violation")),
        }
    }
}
