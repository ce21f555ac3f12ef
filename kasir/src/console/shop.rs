//! The sandbox's shop: place an order with a chosen fate, and play its shopper.

use axum::http::Method;
use inventory_svc::report;
use maud::{Markup, html};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::json;
use shared_events::{Cents, Currency, DEFAULT_HUB, NextAction, Order};
use svc_runtime::http::{OrderPath, Problem};
use uuid::Uuid;

use super::frame::Tab;
use super::visit::{Posted, Visit};
use super::{Reply, see, show};
use crate::demo;

const PRODUCTS_SHOWN: usize = 6;

/// Each is a payment method that the sandbox gateway knows, a name, and what to expect.
const FATES: [(&str, &str, &str); 6] = [
    ("pm_card_visa", "Paid", "A good card."),
    ("pm_card_visa_chargeDeclined", "Declined", "The order is cancelled, and its stock goes back."),
    ("qris", "QRIS", "The order waits until you pay the code or walk away."),
    ("pm_card_threeDSecure2Required", "3-D Secure", "The order waits until you pass the check or fail it."),
    ("pm_sandbox_lostReply", "Lost reply", "The gateway charges and never says so. kasir asks, and charges once."),
    ("pm_card_refundFail", "Refunds fail", "Paid. Cancel it, and its refund ends up needing a person."),
];

pub async fn page(visit: Visit) -> Reply {
    let shelves = report::shelves(visit.inventory(), DEFAULT_HUB, "", "", PRODUCTS_SHOWN).await?.data;
    let first_in_stock = shelves.iter().position(|shelf| shelf.available > 0).unwrap_or_default();
    // Midtrans takes only rupiah.
    let fates = FATES.into_iter().filter(|(method, ..)| *method != "qris" || visit.currency == Currency::IDR);
    let offer = |shelf: &report::Shelf| {
        let left = if shelf.available > 0 { show::count(shelf.available) + " left" } else { "sold out".into() };
        format!("{} · {left}", show::money(visit.currency, Cents(shelf.price_cents)))
    };
    let basket = html! {
        input type="hidden" name="key" value=(Uuid::new_v4());
        div.halves {
            fieldset.card {
                legend { "What to buy" }
                @for (index, shelf) in shelves.iter().enumerate() {
                    (show::choice("product", &shelf.product_id, index == first_in_stock, &shelf.name, &offer(shelf)))
                }
                label { "How many" input type="number" name="quantity" value="1" min="1" required; }
            }
            fieldset.card {
                legend { "Its fate" }
                @for (index, (method, name, story)) in fates.enumerate() {
                    (show::choice("method", method, index == 0, name, story))
                }
                button.primary { "Place the order" }
            }
        }
    };
    let body = html! {
        div { h1 { "Sandbox shop" } p.note { "Real orders, through every service, with pretend money." } }
        @if shelves.is_empty() {
            section.card.narrow {
                p { "The shelves are empty." }
                (visit.form("/console/shop/samples", html! { button.primary { "Stock some groceries" } }))
            }
        } @else {
            (visit.form("/console/shop", basket))
        }
    };
    Ok(visit.page(Tab::Shop, "Sandbox shop", body))
}

pub async fn stock_samples(Posted(visit, _): Posted<IgnoredAny>) -> Reply {
    let stage = demo::Stage { client: visit.api.clone(), instance: visit.instance.clone(), currency: visit.currency };
    stage.stock_the_shop().await.map_err(Problem::internal)?;
    see("/console/shop")
}

#[derive(Deserialize)]
pub struct Purchase {
    key: Uuid,
    product: String,
    quantity: u32,
    method: String,
}

pub async fn buy(Posted(visit, Purchase { key, product, quantity, method }): Posted<Purchase>) -> Reply {
    let items = [json!({"product_id": product, "quantity": quantity})];
    let basket = json!({"user_id": "console-shopper", "items": items, "payment_method": method});
    let order = visit.api.call(Method::POST, "/checkout", Some(key), Some(basket)).await?;
    see(&show::order_path(serde_json::from_value(order["order_id"].clone()).map_err(Problem::internal)?))
}

pub fn shopper_controls(visit: &Visit, order: &Order) -> Markup {
    let (task, pay) = match order.next_action {
        Some(NextAction::Scan { .. }) => ("a code to scan", "Pay the code"),
        _ => ("their bank's 3-D Secure check", "Pass the check"),
    };
    let buttons = html! {
        div.actions {
            button.primary name="act" value="pay" { (pay) }
            button name="act" value="abandon" { "Walk away" }
        }
    };
    html! {
        section.card.prompt {
            p { "The shopper is looking at " (task) ". In the sandbox, that is you." }
            (visit.form(&format!("{}/shopper", show::order_path(order.order_id)), buttons))
        }
    }
}

#[derive(Deserialize)]
#[serde(tag = "act", rename_all = "lowercase")]
pub enum Act {
    Pay,
    Abandon,
}

pub async fn act_as_shopper(OrderPath(order_id): OrderPath, Posted(visit, act): Posted<Act>) -> Reply {
    let verb = match act {
        Act::Pay => "pay",
        Act::Abandon => "abandon",
    };
    visit.api.call(Method::POST, &format!("/sandbox/payments/{order_id}/{verb}"), None, Some(json!({}))).await?;
    see(&show::order_path(order_id))
}
