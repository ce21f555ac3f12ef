//! Stock levels, and one shelf's counts and adjustments.

use axum::http::Method;
use inventory_svc::report::{self, MOST_SCANNED};
use maud::html;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde_json::{Value, json};
use shared_events::{Cents, DEFAULT_HUB};
use svc_runtime::http::{Problem, Query, check};
use uuid::Uuid;

use super::frame::{self, Tab};
use super::visit::{Posted, Visit};
use super::{Reply, link, see, show};

const PAGE_SIZE: usize = 50;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Wanted {
    hub: Option<String>,
    q: String,
    after: String,
}

pub async fn page(visit: Visit, Query(Wanted { hub, q, after }): Query<Wanted>) -> Reply {
    let (hub, text) = (hub.as_deref().unwrap_or(DEFAULT_HUB), q.trim());
    [("hub", hub), ("q", text), ("after", &after)]
        .into_iter()
        .try_for_each(|(name, value)| check::printable(name, value))?;
    let pool = visit.inventory();
    let (hubs, shelves) = tokio::try_join!(report::hubs(pool), report::shelves(pool, hub, text, &after, PAGE_SIZE))?;
    let body = html! {
        div.heading {
            h1 { "Stock" }
            form.search role="search" action="/console/stock" {
                input type="hidden" name="hub" value=(hub);
                input type="search" name="q" value=(text) aria-label="Search" placeholder="Product id or name";
                button { "Search" }
            }
        }
        @if hubs.iter().any(|other| other != hub) {
            nav.chips aria-label="Hub" {
                @for each in &hubs {
                    (show::chip(each, link("/console/stock", &[("hub", each), ("q", text)]), each == hub))
                }
            }
        }
        section.card.flush {
            @if shelves.data.is_empty() { p.empty { "No product matches." } } @else {
                table.list {
                    thead { tr {
                        th { "Product" } th.number.wide { "Price" } th.number { "On hand" }
                        th.number.wide { "Reserved" } th.number.wide { "Committed" } th.number { "Available" }
                    } }
                    tbody { @for shelf in &shelves.data { tr {
                        td.text {
                            a href=(Shelf { hub: hub.into(), product: shelf.product_id.clone() }.path()) {
                                (shelf.name)
                            }
                            " " span.note.id { (shelf.product_id) }
                            @if !shelf.active { " " span.badge.undone { "Delisted" } }
                        }
                        td.number.wide { (show::money(visit.currency, Cents(shelf.price_cents))) }
                        td.number { (show::count(shelf.on_hand)) }
                        td.number.wide { (show::count(shelf.reserved)) }
                        td.number.wide { (show::count(shelf.committed)) }
                        td.number { strong.bad[shelf.available <= 0] { (show::count(shelf.available)) } }
                    } } }
                }
            }
        }
        @if let Some(next) = &shelves.next {
            @let path = link("/console/stock", &[("hub", hub), ("q", text), ("after", next)]);
            (show::more(path, shelves.data.len() == PAGE_SIZE, MOST_SCANNED, "products"))
        }
    };
    Ok(visit.page(Tab::Stock, "Stock", body))
}

#[derive(Deserialize)]
pub struct Shelf {
    hub: String,
    product: String,
}

impl Shelf {
    fn path(&self) -> String {
        link("/console/stock/shelf", &[("hub", &self.hub), ("product", &self.product)])
    }

    fn api_path(&self, rest: &str) -> String {
        link(
            &format!("/stock/{}{rest}", utf8_percent_encode(&self.product, NON_ALPHANUMERIC)),
            &[("hub_id", &self.hub)],
        )
    }
}

#[derive(Clone, Copy, Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
enum Kind {
    Adjustment,
    Count,
}

#[derive(Deserialize)]
pub struct Change {
    key: Uuid,
    kind: Kind,
    units: String,
    reason: String,
}

pub async fn shelf(visit: Visit, Query(shelf): Query<Shelf>) -> Reply {
    let blank = Change { key: Uuid::new_v4(), kind: Kind::Adjustment, units: String::new(), reason: String::new() };
    shelf_page(&visit, &shelf, &blank, None).await
}

pub async fn change(Query(shelf): Query<Shelf>, Posted(visit, change): Posted<Change>) -> Reply {
    let changed = async {
        let units: i64 =
            change.units.trim().parse().map_err(|_| Problem::invalid("units", "must be a whole number"))?;
        let (method, rest, field) = match change.kind {
            Kind::Adjustment => (Method::POST, "/adjustments", "delta"),
            Kind::Count => (Method::PUT, "", "on_hand"),
        };
        let body = json!({field: units, "reason": change.reason.trim()});
        visit.api.call(method, &shelf.api_path(rest), Some(change.key), Some(body)).await
    };
    match changed.await {
        Ok(_) => see(&shelf.path()),
        Err(problem) => shelf_page(&visit, &shelf, &change, Some(problem)).await,
    }
}

async fn shelf_page(visit: &Visit, shelf: &Shelf, change: &Change, refusal: Option<Problem>) -> Reply {
    let get = async |rest| visit.api.call(Method::GET, &shelf.api_path(rest), None, None).await;
    let (level, history) = tokio::try_join!(get(""), get("/adjustments"))?;
    let (name, changes) =
        (level["name"].as_str().unwrap_or_default(), history["data"].as_array().into_iter().flatten());
    let number = |value: &Value| show::count(value.as_i64().unwrap_or_default());
    let meanings = [
        ("on_hand", "on the shelf, sold or not"),
        ("reserved", "held for unpaid orders"),
        ("committed", "paid for, and yet to be picked"),
        ("available", "left to sell"),
    ];
    let kinds = [
        (Kind::Adjustment, "adjustment", "Add or remove units", "A negative number removes them."),
        (Kind::Count, "count", "Record a shelf count", "Include sold units that are yet to be picked."),
    ];
    let fields = html! {
        input type="hidden" name="key" value=(change.key);
        @for (kind, value, name, hint) in kinds { (show::choice("kind", value, kind == change.kind, name, hint)) }
        label { "Units" input type="number" name="units" value=(change.units) required; }
        label { "Reason" input name="reason" value=(change.reason) maxlength="500" required; }
        button.primary { "Record" }
    };
    let body = html! {
        div.heading { h1.text { (name) " " span.note { (shelf.product) " in hub " (shelf.hub) } } }
        div.tiles {
            @for (field, meaning) in meanings {
                (show::tile(&show::words(field), number(&level[field]), html! { (meaning) }))
            }
        }
        div.halves {
            section.card {
                h2 { "Change the stock" }
                @if let Some(refusal) = &refusal { (show::problem(refusal)) }
                (visit.form(&shelf.path(), fields))
            }
            section.card {
                h2 { "Latest counts and adjustments" }
                table.figures {
                    tr { td {} th.number scope="col" { "Change" } th.number scope="col" { "On hand" } }
                    @for change in changes { tr {
                        th.text scope="row" {
                            (show::words(change["kind"].as_str().unwrap_or_default()))
                            @if let Some(reason) = change["reason"].as_str() { ": " (reason) }
                            @if let Ok(at) = serde_json::from_value(change["created_at"].clone()) {
                                p.note { (show::ago(at)) }
                            }
                        }
                        td.number { (number(&change["delta"])) }
                        td.number { (number(&change["on_hand"])) }
                    } }
                }
            }
        }
    };
    Ok(frame::refused(visit.page(Tab::Stock, name, body), refusal))
}
