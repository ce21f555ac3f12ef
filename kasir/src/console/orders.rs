//! Finding orders.

use maud::{Markup, html};
use order_svc::report::{self, MOST_SCANNED, Search};
use order_svc::rules::Saga;
use payment_svc::ledger::{self, PaymentFilter};
use serde::Deserialize;
use shared_events::{CancelReason, OrderId, Status};
use svc_runtime::http::{Problem, Query, check};

use super::frame::Tab;
use super::visit::Visit;
use super::{Reply, link, see, show};

const PATH: &str = "/console/orders";
const PAGE_SIZE: usize = 50;
const VIEWS: [(&str, Option<Status>); 6] = [
    ("all", None),
    ("unsettled", None),
    ("created", Some(Status::Created)),
    ("confirmed", Some(Status::Confirmed)),
    ("paid", Some(Status::Paid)),
    ("cancelled", Some(Status::Cancelled)),
];

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Wanted {
    /// An order's id, a shopper's, or a gateway's reference.
    q: String,
    view: Option<String>,
    reason: Option<CancelReason>,
    before: Option<OrderId>,
}

pub async fn page(visit: Visit, Query(wanted): Query<Wanted>) -> Reply {
    let (text, view) = (wanted.q.trim(), wanted.view.as_deref().unwrap_or("all"));
    check::printable("q", text)?;
    let known = VIEWS.into_iter().find(|(name, _)| *name == view);
    let (_, status) = known.ok_or_else(|| Problem::not_found("view of the orders"))?;
    let search = Search {
        user_id: Some(text).filter(|text| !text.is_empty()),
        status,
        cancel_reason: wanted.reason,
        only_unsettled: view == "unsettled",
        before: wanted.before,
    };
    let found = search.run(visit.orders(), PAGE_SIZE).await?;
    if found.sagas.is_empty()
        && let Some(order_id) = identified(&visit, text).await?
    {
        return see(&show::order_path(order_id));
    }
    let is_sample = search.is_among_unsettled() && report::unsettled(visit.orders()).await?.count == MOST_SCANNED;

    let reason = wanted.reason.map_or("", <&str>::from);
    let body = html! {
        div.heading {
            h1 { "Orders" @if !reason.is_empty() { ": " (show::words(reason).to_lowercase()) } }
            form.search role="search" action=(PATH) {
                input type="search" name="q" value=(text) aria-label="Search"
                    placeholder="Order id, shopper or gateway reference";
                button { "Search" }
            }
        }
        nav.chips aria-label="Status" {
            @for (name, _) in VIEWS {
                (show::chip(&show::words(name), link(PATH, &[("q", text), ("view", name)]), name == view))
            }
        }
        @if is_sample {
            p.notice { "Very many orders are unsettled. These are from a sample of " (show::count(MOST_SCANNED)) "." }
        }
        section.card.flush {
            @if found.sagas.is_empty() { p.empty { "No order matches." } } @else { (table(&found.sagas)) }
        }
        @if let Some(next) = found.next {
            @let path = link(PATH, &[("q", text), ("view", view), ("reason", reason), ("before", &next.to_string())]);
            (show::more(path, found.sagas.len() == PAGE_SIZE, MOST_SCANNED, "orders"))
        }
    };
    Ok(visit.page(Tab::Orders, "Orders", body))
}

/// The order that has this id, or whose payment has this reference.
async fn identified(visit: &Visit, text: &str) -> Result<Option<OrderId>, Problem> {
    if let Some(order_id) = report::identify(visit.orders(), text).await? {
        return Ok(Some(order_id));
    }
    if text.is_empty() {
        return Ok(None);
    }
    let filter = PaymentFilter { reference: Some(text.into()), ..PaymentFilter::default() };
    Ok(ledger::list(visit.payments(), &filter, 1).await?.first().map(|payment| payment.order_id))
}

fn table(sagas: &[Saga]) -> Markup {
    html! {
        table.list.orders {
            thead { tr { th { "Order" } th { "Placed" } th { "Shopper" } th { "Status" } th.number { "Total" } } }
            tbody {
                @for saga in sagas {
                    @let order = &saga.order;
                    tr {
                        td { (show::order_link(order.order_id)) }
                        td.note { (show::ago(order.created_at)) }
                        td.text { a href=(link(PATH, &[("q", &order.user_id)])) { (order.user_id) } }
                        td {
                            (show::status(order)) " "
                            span.note {
                                @if let Some(answer) = saga.awaited().first() { "awaits " (answer.kind().source()) }
                                @else if let Some(reason) = order.cancel_reason { (show::words(reason).to_lowercase()) }
                            }
                        }
                        td.number { @if let Some(total) = order.total_cents { (show::money(order.currency, total)) } }
                    }
                }
            }
        }
    }
}
