//! One order, explained.

use maud::{Markup, html};
use order_svc::progress;
use order_svc::report;
use order_svc::rules::Answer;
use payment_svc::ledger::{self, RefundStatus, RefundView};
use payment_svc::rules::{Payment, PaymentStatus};
use shared_events::{Cents, Order, Status, Time};
use svc_runtime::http::{OrderPath, Problem};

use super::frame::Tab;
use super::parked::Survey;
use super::story::Story;
use super::visit::Visit;
use super::{Reply, actions, diagram, link, shop, show};
use crate::commands::trace::nats_command;

/// Seconds. A page that has been still for longer is reloaded less often, up to this.
const SLOWEST_REFRESH: i64 = 15;
/// Seconds. A settled order may still be about to hear of a refund, or of its failure.
const AFTERMATH: i64 = 5;

pub async fn page(visit: Visit, OrderPath(order_id): OrderPath) -> Reply {
    let ids = [order_id.0];
    let (saga, progress, payment, parked) = tokio::join!(
        report::sagas(visit.orders(), &ids),
        progress::read(visit.orders(), order_id),
        ledger::read(visit.payments(), order_id),
        Survey::take(&visit, Some(order_id.0)),
    );
    let (saga, (_, progress)) = saga?.pop().zip(progress?).ok_or_else(|| Problem::not_found("order"))?;
    let (order, awaited, now) = (&saga.order, saga.awaited(), svc_runtime::now());
    // If payment-svc's database is away, the survey says so.
    let payment = payment.ok().flatten();
    let story = Story::new(order, &progress.log, &awaited, payment.as_ref(), now);

    let last_event = progress.log.last().map_or(order.created_at, |entry| entry.created_at);
    let refund_changes = payment.iter().flat_map(|payment| &payment.refunds).map(|refund| refund.updated_at);
    let still_for = (now - refund_changes.fold(last_event, Time::max)).num_seconds();
    let is_refunding = payment.as_ref().is_some_and(|payment| !payment.fact().refunding.is_zero());
    let is_moving = !awaited.is_empty() || is_refunding || !parked.items.is_empty() || still_for < AFTERMATH;

    let path = show::order_path(order_id);
    let body = html! {
        div.heading {
            div {
                h1 { "Order " span.id { (order_id) } " " (show::status(order)) }
                p.verdict.text { (verdict(order, &awaited, last_event, now)) }
            }
            div.actions {
                @if payment.as_ref().is_some_and(|payment| !actions::refundable(payment).is_zero()) {
                    a.button href={ (path) "/refund" } { "Refund…" }
                }
                @if order.status != Status::Cancelled && order.fulfilled_at.is_none() {
                    a.button href={ (path) "/cancel" } { "Cancel order…" }
                }
            }
        }
        (parked.gaps())
        @if !parked.items.is_empty() {
            section.card.alarm {
                h2 { "Needs a person" }
                // order-svc goes last: a service's own reason says more than the complaint that it is silent.
                @for item in parked.items.iter().rev() { (item.row(&visit, true)) }
            }
        }
        @if visit.sandbox && order.next_action.is_some() { (shop::shopper_controls(&visit, order)) }
        section.card {
            div.heading { h2 { "What happened" } (diagram::legend(&story)) }
            (diagram::lanes(&story))
            (diagram::log(&story))
        }
        div.thirds { (basket(order)) (money(order, payment.as_ref())) (particulars(order)) }
        section.card {
            h2 { "The same events, from the broker" }
            pre.command { (nats_command(&visit.settings, order_id)) }
        }
    };
    // In the sandbox, the operator is the shopper, and wants to see at once what paying did.
    let slowest = if visit.sandbox && order.next_action.is_some() { 2 } else { SLOWEST_REFRESH };
    let refresh = is_moving.then(|| (still_for / 10).clamp(1, slowest));
    Ok(visit.live_page(Tab::Orders, &format!("Order {}", show::short_id(order_id)), refresh, body))
}

/// Where the order stands, in a sentence or two.
fn verdict(order: &Order, awaited: &[Answer], last_event: Time, now: Time) -> String {
    let after = |time: Option<Time>| show::between(order.created_at, time.unwrap_or(now));
    let fate = match (order.status, &order.cancel_detail) {
        (Status::Paid, _) => format!("Paid {} after checkout.", after(order.paid_at)),
        (Status::Cancelled, detail) => {
            let why = detail.as_ref().map(|detail| show::sentence(&detail.message)).unwrap_or_default();
            format!("Cancelled {} after checkout. {why}", after(order.cancelled_at))
        }
        _ if now < order.expires_at => format!("Not paid yet; it expires in {}.", show::between(now, order.expires_at)),
        _ => "Not paid, and past its deadline.".into(),
    };
    let mut silent: Vec<_> = awaited.iter().map(|answer| answer.kind().source()).collect();
    silent.sort_unstable();
    silent.dedup();
    let who = if order.next_action.is_some() { "the shopper".into() } else { silent.join(", ") };
    match awaited {
        [] => format!("{fate} Every service has answered."),
        _ => format!("{fate} Waiting for {who}; the last event was {} ago.", show::between(last_event, now)),
    }
}

fn amount_row(name: &str, order: &Order, sign: &str, amount: Option<Cents>) -> Markup {
    html! {
        @if let Some(amount) = amount.filter(|amount| !amount.is_zero()) {
            tr { th.text scope="row" { (name) } td.number { (sign) (show::money(order.currency, amount)) } }
        }
    }
}

fn basket(order: &Order) -> Markup {
    let coupon = format!("Coupon {}", order.coupon_code.as_deref().unwrap_or_default());
    let faults = order.cancel_detail.iter().flat_map(|detail| &detail.lines);
    html! {
        section.card {
            h2 { "Basket" }
            table.figures {
                @for line in &order.items {
                    tr {
                        th.text scope="row" {
                            (line.quantity) " × " (line.name.as_deref().unwrap_or(&line.product_id))
                            @if let Some(picked) = line.picked.filter(|picked| *picked < line.quantity) {
                                " " span.badge.retried { (line.quantity - picked) " missing" }
                            }
                            @for fault in faults.clone().filter(|fault| fault.product_id == line.product_id) {
                                " " span.badge.bad {
                                    (show::words(&fault.code))
                                    @if let Some(short) = fault.short_by { ", short by " (short) }
                                }
                            }
                        }
                        td.number {
                            @if let Some(amount) = line.price_cents.and(line.amount().ok()) {
                                (show::money(order.currency, amount))
                            }
                        }
                    }
                }
                (amount_row(&coupon, order, "−", order.discount_cents))
                (amount_row("Delivery", order, "", order.delivery_cents))
                @if let Some(total) = order.total_cents {
                    tr.total { th scope="row" { "Total" } td.number { (show::money(order.currency, total)) } }
                }
            }
        }
    }
}

fn money(order: &Order, payment: Option<&Payment>) -> Markup {
    let Some(payment) = payment else {
        let why = if order.was_confirmed() { "No payment is on record yet." } else { "Payment was not asked for." };
        return html! { section.card { h2 { "Money" } p.note { (why) } } };
    };
    let tone = match payment.status() {
        PaymentStatus::Pending => "waiting",
        PaymentStatus::PendingReconciliation => "retried",
        PaymentStatus::Succeeded => "good",
        PaymentStatus::Failed => "bad",
        PaymentStatus::Voided | PaymentStatus::Refunded => "undone",
    };
    let (charged, amount) = (payment.fact().charged.unwrap_or_default(), |cents| show::money(order.currency, cents));
    html! {
        section.card {
            div.heading { h2 { "Money" } span.badge.(tone) { (show::words(<&str>::from(payment.status()))) } }
            table.figures {
                tr { th scope="row" { "Charged" } td.number { (amount(charged)) } }
                @for refund in payment.refunds.iter().cloned().map(RefundView::from) {
                    tr {
                        th.text scope="row" {
                            "Refund " (refund.id) " "
                            @match refund.status {
                                RefundStatus::Succeeded => {}
                                RefundStatus::Failed => span.badge.bad { "Failed" },
                                status => span.badge.waiting { (show::words(status)) },
                            }
                            p.note {
                                (refund.reason.unwrap_or_else(|| show::words(refund.cause)))
                                @if let Some(note) = &refund.note { " · " (note) }
                            }
                        }
                        @let size = amount(refund.amount_cents);
                        @match refund.status {
                            RefundStatus::Succeeded | RefundStatus::PaidByHand => td.number { "−" (size) },
                            RefundStatus::Pending | RefundStatus::Failed => td.number.note { "(" (size) ")" },
                        }
                    }
                }
                tr.total { th scope="row" { "Net" } td.number { (amount(Cents(charged.0 - payment.returned().0))) } }
            }
            p.note.text {
                @if let Some(gateway) = payment.gateway { (show::words(gateway)) " · " }
                (payment.method)
                @if let Some(reference) = &payment.reference { " · " span.id { (reference) } }
                @if let Some(code) = payment.failure.as_ref().and_then(|no| no.detail.decline_code.as_ref()) {
                    " · " (code)
                }
            }
            @if let Some(trouble) = &payment.trouble { p.notice.text { "The gateway: " (trouble.reason) } }
        }
    }
}

fn particulars(order: &Order) -> Markup {
    html! {
        section.card {
            h2 { "Details" }
            dl.text {
                dt { "Shopper" }
                dd { a href=(link("/console/orders", &[("q", &order.user_id)])) { (order.user_id) } }
                @if let Some(email) = &order.email { dt { "E-mail" } dd { (email) } }
                dt { "Placed" } dd { (show::moment(order.created_at)) }
                dt { "Hub" } dd { (order.hub_id) }
                dt { "Delivery" }
                dd { (order.delivery.as_ref().map_or("Pick-up", |delivery| &delivery.address)) }
                @if let Some(slot) = order.delivery.as_ref().and_then(|delivery| delivery.slot_id.as_ref()) {
                    dt { "Slot" } dd { (slot) }
                }
                @if let Some(metadata) = &order.metadata {
                    dt { "Metadata" } dd { code { (serde_json::to_string(metadata).unwrap_or_default()) } }
                }
            }
        }
    }
}
