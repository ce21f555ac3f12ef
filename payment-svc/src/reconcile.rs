//! Compares kasir's books with the gateways' own.

use std::path::Path;
use std::time::Duration;

use anyhow::{Result, bail};
use futures::{StreamExt, TryStreamExt, stream};
use shared_events::facts::Violation;
use shared_events::{Cents, GatewayName, Time};
use sqlx::PgPool;
use svc_runtime::{backoff, db, now};

use crate::gateway::{Gateways, Stripe};
use crate::ledger::{self, PaymentFilter};
use crate::rules::call::{Call, Job, Outage, Outcome, RefundStanding, Seen, Standing};
use crate::rules::{Charge, Payment, RefundStage, amount};
use crate::{PaymentSettings, sandbox};

const PAGE: i64 = 500;
const CALLS_AT_ONCE: usize = 16;
const TRIES: u32 = 8;

/// Checks every payment of an order placed since `since`, but for those that kasir is still pursuing.
///
/// `report` is called with the number of payments in each step. Returns how many were compared, and what differs.
pub async fn compare(
    pool: &PgPool,
    settings: &PaymentSettings,
    data_dir: &Path,
    since: Option<Time>,
    report: impl Fn(usize),
) -> Result<(usize, Vec<Violation>)> {
    let sandbox = match settings.shared_sandbox() {
        None if db::pinned(pool, "mode").await? == "sandbox" => Some(sandbox::find(data_dir)?),
        shared => shared,
    };
    let gateways = settings.gateways(sandbox.as_ref())?;
    let mut filter = PaymentFilter { from: since.map(|since| since.to_rfc3339()), ..PaymentFilter::default() };
    let (mut compared, mut violations, mut first_at_stripe) = (0, Vec::new(), None);
    loop {
        let page = ledger::list(pool, &filter, PAGE).await?;
        let Some(last) = page.last() else { break };
        filter.after = Some(last.order_id);
        report(page.len());
        let at_stripe = page.iter().find(|payment| payment.gateway == Some(GatewayName::Stripe));
        first_at_stripe = first_at_stripe.or(at_stripe.map(|payment| payment.created_at));

        let at_rest: Vec<Payment> = page.into_iter().filter(is_at_rest).collect();
        compared += at_rest.len();
        let checks = stream::iter(at_rest).map(|payment| check(pool, &gateways, payment)).buffered(CALLS_AT_ONCE);
        violations.extend(checks.try_collect::<Vec<_>>().await?.into_iter().flatten());
    }
    if let (Some(stripe), Some(first)) = (&gateways.stripe, first_at_stripe) {
        violations.extend(stray_charges(pool, stripe, first - Duration::from_hours(1)).await?);
    }
    Ok((compared, violations))
}

fn is_at_rest(payment: &Payment) -> bool {
    let has_ended = matches!(payment.charge, Charge::Succeeded | Charge::Closed) && payment.flight.is_none();
    let is_open = |stage| matches!(stage, RefundStage::Unsent | RefundStage::Sent | RefundStage::Pending);
    let is_refunding = payment.refunds.iter().any(|refund| is_open(refund.stage));
    let reached_gateway = payment.reference.is_some() || payment.gateway == Some(GatewayName::Midtrans);
    has_ended && !is_refunding && !payment.recheck && reached_gateway && payment.mismatch.is_none()
}

async fn check(pool: &PgPool, gateways: &Gateways, payment: Payment) -> Result<Option<Violation>> {
    let Some(gateway) = payment.gateway else { return Ok(None) };
    if !gateways.names().contains(&gateway) {
        bail!("there are payments at {gateway}, but its key is not set");
    }
    let Some(problem) = difference(gateways, gateway, &payment).await? else { return Ok(None) };
    // On a live system, the payment may simply have moved on meanwhile.
    let is_unchanged = ledger::read(pool, payment.order_id).await?.is_some_and(|now| now == payment);
    Ok(is_unchanged.then(|| Violation::new("P3", payment.order_id, problem)))
}

async fn difference(gateways: &Gateways, gateway: GatewayName, payment: &Payment) -> Result<Option<String>> {
    let units = |cents: Cents| amount::at_gateway(gateway, cents, payment.currency).unwrap_or_default();
    let ask = async |call| {
        let job = || Job { start_by: now() + Duration::from_mins(1), ..payment.job(gateway, call) };
        patiently(|| async {
            match gateways.perform(payment.order_id, &job()).await {
                Outcome::Outage(outage) => Err(outage),
                outcome => Ok(outcome),
            }
        })
        .await
    };
    let standing = match ask(Call::Look).await? {
        Outcome::Seen(Seen { standing, .. }) => standing,
        _ => return Ok(Some(format!("{gateway} does not know the payment"))),
    };
    let (total, is_charged) = (payment.currency.show(payment.amount), payment.charge == Charge::Succeeded);
    match standing {
        Standing::Absent | Standing::Ended(_) if !is_charged => return Ok(None),
        Standing::Paid { .. } if !is_charged => {
            return Ok(Some(format!("{gateway} took money that kasir has no record of")));
        }
        Standing::Paid { amount, currency } if !payment.is_total(amount, &currency) => {
            return Ok(Some(format!("{gateway} charged {amount} {currency} (in its own unit), not {total}")));
        }
        Standing::Paid { .. } => {}
        _ if is_charged => return Ok(Some(format!("kasir has {total} as charged, and {gateway} has not"))),
        _ => return Ok(Some(format!("the payment has ended, but can still be paid at {gateway}"))),
    }
    let Outcome::Refunds(seen) = ask(Call::ListRefunds).await? else { bail!("{gateway} would not list refunds") };
    let theirs: i64 =
        seen.iter().filter(|seen| !matches!(seen.standing, RefundStanding::Failed(_))).map(|seen| seen.amount).sum();
    let ours = payment.total_of(|refund| refund.stage == RefundStage::Succeeded);
    // A refund that was recorded as paid by hand may have been made in the gateway's dashboard.
    let by_hand = payment.total_of(|refund| refund.stage == RefundStage::PaidByHand);
    let agrees = (units(ours)..=units(ours) + units(by_hand)).contains(&theirs);
    Ok((!agrees).then(|| {
        format!("{gateway} has refunded {theirs} (in its own unit), and kasir {}", payment.currency.show(ours))
    }))
}

/// Paid intents that name one of kasir's orders, but are not its payment. Only a list of the account can show them.
async fn stray_charges(pool: &PgPool, stripe: &Stripe, since: Time) -> Result<Vec<Violation>> {
    let (mut violations, mut after) = (Vec::new(), None::<String>);
    loop {
        let (intents, has_more) = patiently(|| stripe.list_intents(after.as_deref())).await?;
        let paid = || intents.iter().filter(|intent| intent.is_paid()).filter_map(|it| Some((it.order_id()?, &it.id)));
        let ours = ledger::read_many(pool, &paid().map(|(order_id, _)| order_id.0).collect::<Vec<_>>()).await?;
        for (order_id, intent) in paid() {
            if ours.iter().any(|payment| payment.order_id == order_id && payment.reference.as_ref() != Some(intent)) {
                violations.push(Violation::new("P3", order_id, format!("stripe also charged it under {intent}")));
            }
        }
        after = intents.last().filter(|last| has_more && last.created >= since.timestamp()).map(|last| last.id.clone());
        if after.is_none() {
            return Ok(violations);
        }
    }
}

async fn patiently<T, F: Future<Output = Result<T, Outage>>>(call: impl Fn() -> F) -> Result<T> {
    let mut tries = 0;
    loop {
        tries += 1;
        match call().await {
            Ok(answer) => return Ok(answer),
            Err(outage) if tries == TRIES => bail!("cannot compare with the gateway: {}", outage.reason),
            Err(outage) => {
                let wait = backoff(tries, Duration::from_millis(100), Duration::from_secs(5));
                tokio::time::sleep(wait.max(outage.retry_after)).await;
            }
        }
    }
}
