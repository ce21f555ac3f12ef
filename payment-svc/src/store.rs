//! payment-svc's edges: its lookup columns, and the workers that call the gateways.

use std::time::Instant;

use shared_events::{EventType, OrderId, Step};
use svc_runtime::db::Rows;
use svc_runtime::{Change, Input, Service};

use crate::gateway::Gateways;
use crate::meter::Meter;
use crate::rules::call::{Job, Outcome, Reach};
use crate::rules::{Charge, Command, Payment, PaymentStatus, Policy};
use crate::sandbox::Access;

pub struct PaymentService {
    pub policy: Policy,
    pub gateways: Gateways,
    pub meter: Meter,
    pub sandbox: Option<Access>,
    pub workers: usize,
}

impl Service for PaymentService {
    type Rules = Policy;

    const TABLE: &'static str = "payments";

    fn rules(&self) -> &Policy {
        &self.policy
    }

    fn columns(rows: &mut Rows<Change<Payment>>, is_new: bool) {
        rows.column("status", |change| <&str>::from(change.after.status()))
            .column("refunded_cents", |change| change.after.returned().0)
            .column("owed_cents", |change| change.after.fact().refunding.0)
            .column("in_doubt", |change| change.after.status() == PaymentStatus::PendingReconciliation)
            // Indexed with the charge's outcome and not before, which spares the row one rewrite of its indexes.
            .column("reference", |change| {
                change.after.reference.as_ref().filter(|_| change.after.charge != Charge::Sent)
            })
            .column("refunds_at", |change| change.after.refunds.iter().map(|refund| refund.updated_at).max());
        if is_new {
            rows.column("amount_cents", |change| change.after.amount.0)
                .column("created_at", |change| change.after.created_at);
        }
    }

    fn opens(input: &Input<Command>) -> bool {
        input.event().is_some_and(|heard| heard.event.kind() == EventType::OrderConfirmed)
    }

    fn workers(&self) -> usize {
        self.workers
    }

    async fn work(&self, order_id: OrderId, job: Job) -> Option<Command> {
        let started = Instant::now();
        let outcome = self.gateways.perform(order_id, &job).await;
        self.meter.called(&job, &outcome, started.elapsed());
        if let Outcome::Outage(outage) = &outcome
            && outage.reach != Reach::NotTried
        {
            let (gateway, call) = (job.gateway, job.call.name());
            tracing::warn!(%order_id, %gateway, call, reason = outage.reason, "a gateway call failed; retrying");
        }
        Some(Command::Result { ticket: job.ticket, call: job.call, outcome })
    }

    fn job_name(job: &Job) -> String {
        format!("{} {}", job.gateway, job.call.name())
    }

    fn job_failure(result: &Command) -> Option<&str> {
        match result {
            Command::Result { outcome: Outcome::Outage(outage), .. } => Some(&outage.reason),
            Command::Result { outcome: Outcome::Refused(detail), .. } => Some(&detail.code),
            _ => None,
        }
    }

    fn done_by_hand(step: Step, note: String) -> Option<Command> {
        matches!(step, Step::CreatePayment | Step::RefundPayment).then_some(Command::RefundedByHand { id: None, note })
    }
}
