//! A run's figures.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use super::evidence::Evidence;
use super::schedule::Kind;
use super::script::Conduct;

#[derive(Default)]
struct Resumes {
    faults: u32,
    worst: Duration,
    worst_alone: Option<Duration>,
    worst_with_elections: Duration,
}

impl fmt::Display for Evidence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.write_resumes(f)?;
        let mut outcomes = BTreeMap::<&str, u32>::new();
        for order in self.orders.values() {
            *outcomes.entry(order.cancel_reason.map_or(order.status.into(), Into::into)).or_default() += 1;
        }
        let outcomes: Vec<_> = outcomes.iter().map(|(outcome, count)| format!("{count} {outcome}")).collect();
        writeln!(f, "\nOrders: {} ({})", self.orders.len(), outcomes.join(", "))?;

        let (charges, refunds) = self.ledger.values().fold((0, 0), |sum, it| (sum.0 + it.charges, sum.1 + it.refunds));
        writeln!(f, "Gateway: {charges} charges, {refunds} refunds")?;
        let retries: u32 = self.records.iter().map(|record| record.retries).sum();
        writeln!(f, "Requests sent again: {retries}; commit replies lost: {}", self.commit_replies_lost)?;

        let good = self.records.iter().filter(|record| record.script.conduct == Conduct::Pays);
        let good = good.filter_map(|record| self.orders.get(&record.order_id?));
        let waits = good.filter_map(|order| (order.paid_at? - order.created_at).to_std().ok());
        write!(f, "Longest that a good order took to be paid: {:.1?}", waits.max().unwrap_or_default())
    }
}

impl Evidence {
    fn write_resumes(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut by_kind = BTreeMap::<Kind, Resumes>::new();
        for played in &self.rounds {
            for fault in &played.round.faults {
                let resumes = by_kind.entry(fault.kind).or_default();
                (resumes.faults, resumes.worst) = (resumes.faults + 1, resumes.worst.max(played.resume()));
                resumes.worst_with_elections = resumes.worst_with_elections.max(played.resumed_after);
                if played.round.faults.len() == 1 {
                    resumes.worst_alone = resumes.worst_alone.max(Some(played.resume()));
                }
            }
        }
        let faults: u32 = by_kind.values().map(|resumes| resumes.faults).sum();
        writeln!(f, "{faults} faults in {} rounds, on {}\n", self.rounds.len(), self.broker)?;
        writeln!(
            f,
            "{:<22} {:>6} {:>13} {:>11} {:>15}",
            "Fault", "Times", "Worst resume", "When alone", "With elections"
        )?;
        let seconds = |time: Duration| format!("{:.1} s", time.as_secs_f64());
        for (kind, Resumes { faults, worst, worst_alone, worst_with_elections }) in by_kind {
            let (worst, alone) = (seconds(worst), worst_alone.map_or("-".into(), seconds));
            writeln!(f, "{kind:<22} {faults:>6} {worst:>13} {alone:>11} {:>15}", seconds(worst_with_elections))?;
        }
        Ok(())
    }
}
