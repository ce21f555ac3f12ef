//! The gateways' adapters. Each turns a [`Job`] into HTTP calls, and their answers into an [`Outcome`].

mod midtrans;
mod stripe;
#[cfg(test)]
mod tests;
mod throttle;
mod wire;

use std::time::Duration;

use secrecy::{ExposeSecret, SecretString};
use shared_events::{CancelDetail, GatewayName, OrderId};

pub use self::midtrans::Midtrans;
pub use self::stripe::Stripe;
use crate::rules::call::{Call, Job, Outage, Outcome, Reach, RefundKey};
use crate::rules::{Command, amount};

pub struct Gateways {
    pub stripe: Option<Stripe>,
    pub midtrans: Option<Midtrans>,
}

/// What a verified webhook asks for, if it is about one of kasir's orders.
pub type Hint = Option<(OrderId, Command)>;

impl Gateways {
    pub fn names(&self) -> Vec<GatewayName> {
        let stripe = self.stripe.as_ref().map(|_| GatewayName::Stripe);
        stripe.into_iter().chain(self.midtrans.as_ref().map(|_| GatewayName::Midtrans)).collect()
    }

    pub async fn perform(&self, order_id: OrderId, job: &Job) -> Outcome {
        let outcome = self.call(order_id, job).await;
        let (Call::Refund(key), Outcome::Refused(_)) = (job.call, &outcome) else { return outcome };
        // An earlier sending may have landed since it was looked for, and be the very thing that the gateway objects to.
        match Box::pin(self.call(order_id, &Job { call: Call::ListRefunds, ..job.clone() })).await {
            Outcome::Refunds(seen) if seen.iter().any(|seen| seen.key == Some(key) || seen.stands_for(key.id)) => {
                Outcome::Refunds(seen)
            }
            Outcome::Outage(outage) => Outcome::Outage(Outage { reach: Reach::Unknown, ..outage }),
            _ => outcome,
        }
    }

    async fn call(&self, order_id: OrderId, job: &Job) -> Outcome {
        let amount = match amount::at_gateway(job.gateway, job.amount, job.currency) {
            Ok(amount) => amount,
            Err(why) => return Outcome::Refused(CancelDetail::new("amount_not_chargeable", why)),
        };
        let outcome = match (job.gateway, &self.stripe, &self.midtrans) {
            _ if svc_runtime::now() > job.start_by => Err(outage("the call could not start in time", Reach::NotTried)),
            (GatewayName::Stripe, Some(stripe), _) => stripe.perform(order_id, job, amount).await,
            (GatewayName::Midtrans, _, Some(midtrans)) => Box::pin(midtrans.perform(order_id, job, amount)).await,
            (gateway, ..) => Err(outage(format!("{gateway} is no longer set up"), Reach::NotTried)),
        };
        outcome.unwrap_or_else(Outcome::Outage)
    }
}

fn outage(reason: impl Into<String>, reach: Reach) -> Outage {
    Outage { reason: reason.into(), reach, retry_after: Duration::ZERO }
}

/// A gateway's words, cut to what is safe to store and show.
fn quoted(text: &str) -> String {
    text.chars().filter(|c| !c.is_control()).take(300).collect()
}

/// The secrets in a setting that takes several, with commas.
fn secrets(list: &SecretString) -> Vec<SecretString> {
    list.expose_secret().split(',').map(str::trim).filter(|secret| !secret.is_empty()).map(SecretString::from).collect()
}

/// What stops the gateway from making a refund twice, and what finds it there again.
fn refund_label(order_id: OrderId, key: RefundKey, round: u32) -> String {
    format!("{}-r{}-{}-{round}", order_id.0.simple(), key.id, key.attempt)
}

fn refund_key(label: &str) -> Option<RefundKey> {
    let mut numbers = label.split_once("-r")?.1.split('-').map(|number| number.parse().ok());
    Some(RefundKey { id: numbers.next()??, attempt: numbers.next()?? })
}
