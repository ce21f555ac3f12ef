//! Numbers, times and states, as the pages write them.

use maud::{Markup, html};
use shared_events::{Cents, Currency, Order, OrderId, Status, Time};
use svc_runtime::http::Problem;

/// Groups the whole part of a decimal number in thousands.
fn grouped(number: &str) -> String {
    let digits = number.trim_start_matches('-');
    let (whole, fraction) = digits.split_at(digits.find('.').unwrap_or(digits.len()));
    let groups: Vec<_> = whole.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
    format!("{}{}{fraction}", if number.starts_with('-') { "−" } else { "" }, groups.join(","))
}

pub fn count(count: i64) -> String {
    grouped(&count.to_string())
}

pub fn money(currency: Currency, amount: Cents) -> String {
    format!("{currency}\u{a0}{}", grouped(&currency.decimal(amount)))
}

pub fn duration(seconds: f64) -> String {
    match seconds.max(0.0) {
        seconds @ ..0.00995 => format!("{:.1} ms", seconds * 1e3),
        seconds @ ..0.9995 => format!("{:.0} ms", seconds * 1e3),
        seconds @ ..9.95 => format!("{seconds:.1} s"),
        seconds @ ..120.0 => format!("{seconds:.0} s"),
        seconds @ ..7200.0 => format!("{:.0} min", seconds / 60.0),
        seconds @ ..172_800.0 => format!("{:.1} h", seconds / 3600.0),
        seconds => format!("{:.0} days", seconds / 86_400.0),
    }
}

pub fn between(from: Time, to: Time) -> String {
    duration((to - from).as_seconds_f64())
}

pub fn moment(time: Time) -> String {
    time.format("%-d %b %Y, %T UTC").to_string()
}

pub fn ago(time: Time) -> Markup {
    html! { time datetime=(time.to_rfc3339()) title=(moment(time)) { (between(time, svc_runtime::now())) " ago" } }
}

/// `out_of_stock` and `RESERVE_STOCK` become `Out of stock` and `Reserve stock`.
pub fn words(name: impl ToString) -> String {
    capitalised(&name.to_string().to_lowercase().replace('_', " "))
}

pub fn sentence(text: &str) -> String {
    format!("{}.", capitalised(text.trim_end_matches('.')))
}

fn capitalised(text: &str) -> String {
    let mut letters = text.chars();
    letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).collect()
}

pub fn order_path(order_id: OrderId) -> String {
    format!("/console/orders/{order_id}")
}

/// Ids begin with the time, so it is their ends that tell them apart.
pub fn short_id(order_id: OrderId) -> String {
    format!("…{}", &order_id.to_string()[24..])
}

pub fn order_link(order_id: OrderId) -> Markup {
    html! { a.id href=(order_path(order_id)) title=(order_id) { (short_id(order_id)) } }
}

pub fn status(order: &Order) -> Markup {
    let tone = match order.status {
        Status::Created | Status::Confirmed => "waiting",
        Status::Paid => "good",
        Status::Cancelled => "undone",
    };
    html! { span.badge.(tone) { (words(order.status)) @if order.fulfilled_at.is_some() { ", fulfilled" } } }
}

/// One of a row of links, of which one is chosen.
pub fn chip(name: &str, path: String, is_chosen: bool) -> Markup {
    html! { a href=(path) aria-current=[is_chosen.then_some("true")] { (name) } }
}

/// The link to a list's next page. A page that is not full has stopped after `scanned` rows.
pub fn more(path: String, is_full: bool, scanned: i64, things: &str) -> Markup {
    html! {
        p.more {
            @if !is_full { span.note { "Looked through " (count(scanned)) " " (things) "." } }
            a.button href=(path) { "More " (things) }
        }
    }
}

/// A radio button with a name and an explanation.
pub fn choice(field: &str, value: &str, is_chosen: bool, name: &str, note: &str) -> Markup {
    html! {
        label.choice {
            input type="radio" name=(field) value=(value) checked[is_chosen];
            span.text { strong { (name) } span.note { (note) } }
        }
    }
}

pub fn tile(name: &str, figure: String, note: Markup) -> Markup {
    let is_long = figure.chars().count() > 13;
    html! { section.card.tile { h2 { (name) } strong.long[is_long] { (figure) } p.note { (note) } } }
}

/// Why a form was refused, or why a part of a page is missing.
pub fn problem(problem: &Problem) -> Markup {
    html! { p.notice.bad role="alert" { (sentence(&problem.detail)) } }
}

/// A bar that fills `share` of its box. It is SVG because the content security policy forbids inline styles.
pub fn bar(share: f64, tone: &str) -> Markup {
    let width = format!("{:.1}%", share * 100.0);
    html! { svg.bar.(tone) aria-hidden="true" { rect width=(width) height="100%" rx="3" {} } }
}

#[test]
fn amounts_are_grouped_in_thousands() {
    assert_eq!(money(Currency::IDR, Cents(123_456_700)), "IDR\u{a0}1,234,567");
    assert_eq!(money(Currency::USD, Cents(100_005)), "USD\u{a0}1,000.05");
    assert_eq!([count(0), count(999), count(-123_000)], ["0", "999", "−123,000"]);
}
