//! Carries out the attempts that the rules decide on.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::{Mutex, MutexGuard};
use std::task::Poll;

use shared_events::{EventType, OrderId, Time};
use sqlx::PgConnection;
use svc_runtime::{Commit, Input, Service, now};

use crate::email::Mailer;
use crate::rules::{Attempt, Channel, InFlight, Notification, Outcome, Policy, Report};
use crate::webhook::Webhook;

pub struct Channels {
    pub mailer: Option<Mailer>,
    pub webhook: Option<Webhook>,
}

pub struct Notifier {
    policy: Policy,
    channels: Channels,
    in_flight: Mutex<InFlight>,
}

impl Notifier {
    pub fn new(policy: Policy, channels: Channels) -> Self {
        Self { policy, channels, in_flight: Mutex::default() }
    }

    fn in_flight(&self) -> MutexGuard<'_, InFlight> {
        self.in_flight.lock().expect("nothing panics with the lock")
    }

    async fn deliver(&self, channel: Channel, mut notification: Notification) -> Outcome {
        match (channel, &self.channels, notification.order.take()) {
            (Channel::Email, Channels { mailer: Some(mailer), .. }, Some(order)) => {
                mailer.send(notification, order).await
            }
            (Channel::Webhook, Channels { webhook: Some(webhook), .. }, Some(order)) => {
                webhook.send(&notification, &order).await
            }
            (_, _, None) => Outcome::Refused("its order is not stored".into()),
            (Channel::Email, ..) => Outcome::Refused("KASIR_SMTP_URL is no longer set".into()),
            (Channel::Webhook, ..) => Outcome::Refused("KASIR_WEBHOOK_URL is no longer set".into()),
        }
    }
}

impl Service for Notifier {
    type Rules = Policy;

    const TABLE: &'static str = "notifications";

    fn rules(&self) -> &Policy {
        &self.policy
    }

    async fn load(&self, _: &mut PgConnection, _: &[&Input<Report>]) -> sqlx::Result<InFlight> {
        Ok(*self.in_flight())
    }

    async fn peek(&self, _: &mut PgConnection, _: &[&Input<Report>]) -> sqlx::Result<Option<InFlight>> {
        Ok(Some(*self.in_flight()))
    }

    fn opens(input: &Input<Report>) -> bool {
        input.event().is_some_and(|heard| heard.event.kind() == EventType::OrderPaid)
    }

    fn committed(&self, commit: &Commit<Policy>) {
        let mut in_flight = self.in_flight();
        for channel in Channel::ALL {
            in_flight[channel] += commit.shared_after[channel] - commit.shared_before[channel];
        }
    }

    /// A channel that is not set up gets one, to park what was queued while it was.
    fn workers(&self) -> usize {
        Channel::ALL.iter().map(|channel| self.policy.limits[*channel].unwrap_or(1)).sum()
    }

    async fn work(&self, order_id: OrderId, Attempt { ticket, notification }: Attempt) -> Option<Report> {
        let outcome = until(ticket.deadline, self.deliver(ticket.channel, notification)).await;
        self.in_flight()[ticket.channel] -= 1;
        let outcome = outcome.unwrap_or_else(|| Outcome::outage("no answer in time"));
        if let Outcome::Outage { reason, .. } = &outcome {
            tracing::warn!(%order_id, channel = ?ticket.channel, reason, "cannot deliver a notification yet");
        }
        Some(Report { ticket, outcome })
    }

    fn job_name(attempt: &Attempt) -> String {
        format!("send {:?}", attempt.ticket.channel).to_lowercase()
    }

    /// Not the reason itself, in which a mail server may quote the shopper's address.
    fn job_failure(report: &Report) -> Option<&str> {
        match report.outcome {
            Outcome::Delivered(_) => None,
            Outcome::Outage { .. } => Some("not delivered yet"),
            Outcome::Refused(_) => Some("refused"),
        }
    }
}

/// Unlike a timeout, this reads the clock before each step. So a process that was frozen past the deadline, while
/// another replica said "cancelled", does not wake up to finish saying "paid".
async fn until<T>(deadline: Time, work: impl Future<Output = T>) -> Option<T> {
    let mut work = pin!(work);
    let guarded =
        poll_fn(|context| if now() < deadline { work.as_mut().poll(context).map(Some) } else { Poll::Ready(None) });
    tokio::time::timeout((deadline - now()).to_std().ok()?, guarded).await.ok()?
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[tokio::test]
    async fn an_attempt_that_was_frozen_past_its_deadline_takes_no_further_step() {
        let deadline = now() + Duration::from_millis(20);
        let frozen = async {
            std::thread::sleep(Duration::from_millis(21));
            tokio::task::yield_now().await;
            "sent"
        };
        assert_eq!(until(deadline, frozen).await, None);
    }
}
