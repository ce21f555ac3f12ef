//! Cancelling and refunding. Each is confirmed on a page that says what will happen.

use axum::http::Method;
use maud::{Markup, html};
use order_svc::report;
use payment_svc::ledger;
use payment_svc::rules::{Payment, Refund};
use serde::Deserialize;
use serde_json::json;
use shared_events::{Cents, Currency, Order, OrderId, Status};
use svc_runtime::http::{OrderPath, Problem};
use uuid::Uuid;

use super::frame::{self, Tab};
use super::visit::{Posted, Visit};
use super::{Reply, see, show};

#[derive(Default, Deserialize)]
pub struct Cancellation {
    reason: String,
}

pub async fn confirm_cancel(visit: Visit, OrderPath(order_id): OrderPath) -> Reply {
    cancel_page(&visit, order_id, &Cancellation::default(), None).await
}

pub async fn cancel(OrderPath(order_id): OrderPath, Posted(visit, form): Posted<Cancellation>) -> Reply {
    let body = json!({"reason": Some(form.reason.trim()).filter(|reason| !reason.is_empty())});
    match visit.api.call(Method::POST, &format!("/orders/{order_id}/cancel"), None, Some(body)).await {
        Ok(_) => see(&show::order_path(order_id)),
        Err(problem) => cancel_page(&visit, order_id, &form, Some(problem)).await,
    }
}

async fn cancel_page(visit: &Visit, order_id: OrderId, form: &Cancellation, refusal: Option<Problem>) -> Reply {
    let order = read(visit, order_id).await?;
    let fields = html! {
        p {
            "Its stock, coupon and delivery slot are given back, and the shopper is told. "
            @match order.total_cents.filter(|_| order.status == Status::Paid) {
                Some(total) => strong {
                    "All that is left of the " (show::money(order.currency, total)) " paid is refunded."
                },
                None => "Any money that still arrives is refunded.",
            }
            " This cannot be undone."
        }
        label { "Reason (optional)" input name="reason" value=(form.reason) maxlength="500" autofocus; }
    };
    Ok(confirmation(visit, &order, "cancel", "Cancel this order", fields, refusal))
}

#[derive(Deserialize)]
pub struct RefundForm {
    /// Made with the form, so that sending the form twice refunds once.
    key: Uuid,
    amount: String,
    reason: String,
}

pub async fn confirm_refund(visit: Visit, OrderPath(order_id): OrderPath) -> Reply {
    let form = RefundForm { key: Uuid::new_v4(), amount: String::new(), reason: String::new() };
    refund_page(&visit, order_id, &form, None).await
}

pub async fn refund(OrderPath(order_id): OrderPath, Posted(visit, form): Posted<RefundForm>) -> Reply {
    let refunded = async {
        let body = json!({"amount_cents": amount(&form.amount, visit.currency)?, "reason": form.reason.trim()});
        visit.api.call(Method::POST, &format!("/payments/{order_id}/refunds"), Some(form.key), Some(body)).await
    };
    match refunded.await {
        Ok(_) => see(&show::order_path(order_id)),
        // The key stays, because a refund whose answer was lost may have been made.
        Err(problem) => refund_page(&visit, order_id, &form, Some(problem)).await,
    }
}

async fn refund_page(visit: &Visit, order_id: OrderId, form: &RefundForm, refusal: Option<Problem>) -> Reply {
    let (order, currency) = (read(visit, order_id).await?, visit.currency);
    let left = ledger::read(visit.payments(), order_id).await?.as_ref().map(refundable).unwrap_or_default();
    let fields = html! {
        p {
            "Up to " strong { (show::money(currency, left)) } " can go back to the shopper. "
            "The order and its stock stay as they are. This cannot be undone."
        }
        input type="hidden" name="key" value=(form.key);
        label {
            "Amount in " (currency)
            input name="amount" value=(form.amount) inputmode="decimal" autocomplete="off"
                placeholder=(currency.decimal(left)) required autofocus;
        }
        label { "Reason" input name="reason" value=(form.reason) maxlength="500" required; }
    };
    Ok(confirmation(visit, &order, "refund", "Refund this order", fields, refusal))
}

pub fn refundable(payment: &Payment) -> Cents {
    let charged = payment.fact().charged.unwrap_or_default();
    charged.minus(payment.total_of(Refund::holds_its_amount)).unwrap_or_default()
}

/// Takes no grouping marks, since `18.500` and `18,500` each mean two things.
fn amount(text: &str, currency: Currency) -> Result<Cents, Problem> {
    let places = currency.exponent() as usize;
    let allowed = places - currency.unit().0.ilog10() as usize;
    let (whole, fraction) = text.trim().split_once('.').unwrap_or((text.trim(), ""));
    let is_plain = !whole.is_empty()
        && fraction.len() <= allowed
        && whole.chars().chain(fraction.chars()).all(|c| c.is_ascii_digit());
    let cents = format!("{whole}{fraction:0<places$}").parse().ok().filter(|_| is_plain).map(Cents);
    let example = currency.decimal(Cents(1250 * currency.unit().0));
    cents.ok_or_else(|| Problem::invalid("amount", format_args!("write it like {example}, with no thousands marks")))
}

async fn read(visit: &Visit, order_id: OrderId) -> Result<Order, Problem> {
    let saga = report::sagas(visit.orders(), &[order_id.0]).await?.pop();
    saga.map(|saga| saga.order).ok_or_else(|| Problem::not_found("order"))
}

fn confirmation(
    visit: &Visit,
    order: &Order,
    action: &str,
    title: &str,
    fields: Markup,
    refusal: Option<Problem>,
) -> axum::response::Response {
    let path = show::order_path(order.order_id);
    let body = html! {
        section.card.narrow {
            h1 { (title) "?" }
            p.text { (show::status(order)) " " (show::order_link(order.order_id)) " for " (order.user_id) }
            @if let Some(refusal) = &refusal { (show::problem(refusal)) }
            (visit.form(&format!("{path}/{action}"), html! {
                (fields)
                div.actions { button.danger { (title) } a.button href=(path) { "Go back" } }
            }))
        }
    };
    frame::refused(visit.page(Tab::Orders, title, body), refusal)
}

#[test]
fn an_amount_is_read_one_way_or_not_at_all() {
    assert_eq!(amount(" 18500 ", Currency::IDR), Ok(Cents(1_850_000)));
    assert_eq!(amount("19.5", Currency::USD), Ok(Cents(1950)));
    for unclear in ["18.500", "18,500", "18.50", "-5", "+5", "1e3", "", ".", "99999999999999999999"] {
        assert!(amount(unclear, Currency::IDR).is_err(), "{unclear}");
    }
}
