//! What waits for a person, and their answers. The services themselves carry those out.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use axum::response::Response;
use futures::future::join_all;
use maud::{Markup, html};
use serde::Deserialize;
use shared_events::OrderId;
use sqlx::PgPool;
use svc_runtime::http::{Problem, Query, check};
use svc_runtime::parked::{self, Filter, Parked, Request};
use uuid::Uuid;

use super::frame::Tab;
use super::visit::{Posted, Visit};
use super::{Reply, link, see, show};

/// From each service.
const MOST_READ: usize = 1000;
const SHOWN_OF_A_CAUSE: usize = 20;
const REFRESH_SECONDS: i64 = 5;
/// How long an answer waits for its service, so that the next page usually shows the result.
const PATIENCE: Duration = Duration::from_secs(2);
/// The one cause that a person can settle by doing the step themselves.
const REFUND_FAILED: &str = "refund_failed";

pub struct Item {
    service: &'static str,
    parked: Parked,
}

/// The open items of every service.
#[derive(Default)]
pub struct Survey {
    pub items: Vec<Item>,
    is_sample: bool,
    unreachable: Vec<&'static str>,
}

pub struct Group<'a> {
    service: &'static str,
    pub cause: &'a str,
    items: Vec<&'a Item>,
}

impl Survey {
    pub async fn take(visit: &Visit, order_id: Option<Uuid>) -> Self {
        let services = &visit.instance.services;
        let lists =
            join_all(services.iter().map(|(_, pool)| parked::some_open(pool, order_id, MOST_READ as i64))).await;
        let mut survey = Self::default();
        for ((service, _), list) in services.iter().zip(lists) {
            match list {
                Ok(list) => {
                    survey.is_sample |= list.len() == MOST_READ;
                    survey.items.extend(list.into_iter().map(|parked| Item { service: service.source, parked }));
                }
                Err(error) => {
                    tracing::warn!(service = service.source, %error, "cannot read what is parked");
                    survey.unreachable.push(service.source);
                }
            }
        }
        survey
    }

    pub fn count(&self) -> String {
        let is_short = self.is_sample || !self.unreachable.is_empty();
        show::count(self.items.len() as i64) + if is_short { "+" } else { "" }
    }

    /// Largest first.
    pub fn groups(&self) -> Vec<Group<'_>> {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for item in &self.items {
            groups.entry((item.service, item.parked.cause.as_str())).or_default().push(item);
        }
        let mut groups: Vec<_> =
            groups.into_iter().map(|((service, cause), items)| Group { service, cause, items }).collect();
        groups.sort_by_key(|group| Reverse(group.items.len()));
        groups
    }

    pub fn gaps(&self) -> Markup {
        html! {
            @if !self.unreachable.is_empty() {
                p.notice.bad role="alert" {
                    "This page is incomplete: it cannot read the database of " (self.unreachable.join(", ")) "."
                }
            }
        }
    }
}

/// One item of a service, or all of its items with one cause.
#[derive(Deserialize)]
pub struct Target {
    service: String,
    cause: String,
    id: Option<Uuid>,
    /// The order whose page to return to.
    order: Option<OrderId>,
}

impl Target {
    fn fields(&self) -> Vec<(&'static str, String)> {
        let ids = [("id", self.id), ("order", self.order.map(|order| order.0))];
        let ids = ids.into_iter().filter_map(|(name, id)| Some((name, id?.to_string())));
        [("service", self.service.clone()), ("cause", self.cause.clone())].into_iter().chain(ids).collect()
    }

    fn hidden_fields(&self) -> Markup {
        html! { @for (name, value) in self.fields() { input type="hidden" name=(name) value=(value); } }
    }

    fn buttons(&self, visit: &Visit) -> Markup {
        let (fields, all) = (self.fields(), if self.id.is_none() { " all" } else { "" });
        let parameters: Vec<_> = fields.iter().map(|(name, value)| (*name, value.as_str())).collect();
        html! {
            div.actions {
                (visit.form("/console/parked/retry", html! { (self.hidden_fields()) button { "Retry" (all) } }))
                a.button href=(link("/console/parked/resolve", &parameters)) { "Resolve" (all) "…" }
            }
        }
    }

    fn origin(&self) -> String {
        self.order.map_or("/console/parked".into(), show::order_path)
    }

    fn pool<'a>(&self, visit: &'a Visit) -> Result<&'a PgPool, Problem> {
        let found = visit.instance.services.iter().find(|(service, _)| service.source == self.service);
        found.map(|(_, pool)| pool).ok_or_else(|| Problem::not_found("service"))
    }

    async fn ask(&self, visit: &Visit, request: Request, by: &str, note: &str) -> Reply {
        check::printable("cause", &self.cause)?;
        let (pool, filter) =
            (self.pool(visit)?, Filter { ids: self.id.map(|id| vec![id]), cause: Some(self.cause.clone()) });
        let asked = parked::request(pool, &filter, request, by, note).await?;
        let carried_out = async {
            while parked::progress(pool, &asked).await.is_ok_and(|(waiting, _)| waiting > 0) {
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        };
        _ = tokio::time::timeout(PATIENCE, carried_out).await;
        see(&self.origin())
    }
}

impl Item {
    pub fn row(&self, visit: &Visit, is_on_its_order: bool) -> Markup {
        let (parked, order_id) = (&self.parked, OrderId(self.parked.order_id));
        let (service, cause) = (self.service.into(), parked.cause.clone());
        let target = Target { service, cause, id: Some(parked.id), order: is_on_its_order.then_some(order_id) };
        html! {
            div.item {
                div {
                    p.text { (show::sentence(&parked.reason)) }
                    p.note {
                        @if is_on_its_order { (self.service) }
                        @else if order_id == OrderId::MIN { "No order" }
                        @else { (show::order_link(order_id)) }
                        " · " (show::words(&parked.step)) " · parked " (show::ago(parked.parked_at))
                        @if parked.retrying { " · kasir keeps retrying" }
                        @if let Some(request) = &parked.request {
                            " " span.badge.waiting { (show::words(request)) " requested" }
                        }
                    }
                }
                (target.buttons(visit))
            }
        }
    }
}

pub async fn page(visit: Visit) -> Response {
    let survey = Survey::take(&visit, None).await;
    let body = html! {
        div.heading { h1 { "Parked work" } }
        (survey.gaps())
        @if survey.is_sample {
            p.notice { "These counts are from a sample of " (show::count(MOST_READ as i64)) " items a service." }
        }
        @if survey.items.is_empty() { section.card.flush { p.empty { "Nothing waits for a person." } } }
        @for Group { service, cause, items } in survey.groups() {
            section.card {
                div.heading {
                    h2 {
                        (show::words(cause)) " " span.badge.bad { (show::count(items.len() as i64)) }
                        " " span.note { "in " (service) }
                    }
                    @if items.len() > 1 {
                        (Target { service: service.into(), cause: cause.into(), id: None, order: None }.buttons(&visit))
                    }
                }
                @for item in items.iter().take(SHOWN_OF_A_CAUSE) { (item.row(&visit, false)) }
                @if items.len() > SHOWN_OF_A_CAUSE {
                    p.note { "For the others: " code { "kasir parked list --cause " (cause) } }
                }
            }
        }
    };
    visit.live_page(Tab::Parked, "Parked work", Some(REFRESH_SECONDS), body)
}

pub async fn retry(Posted(visit, target): Posted<Target>) -> Reply {
    target.ask(&visit, Request::Retry, "console", "").await
}

pub async fn confirm_resolve(visit: Visit, Query(target): Query<Target>) -> Reply {
    target.pool(&visit)?;
    let fields = html! {
        (target.hidden_fields())
        (show::choice("how", "dismiss", true, "Take it off the list", "A step that is still owed comes back."))
        @if target.id.is_some() && target.cause == REFUND_FAILED {
            (show::choice("how", "by_hand", false, "The refund was paid another way", "kasir records it as paid."))
        }
        label { "Reason, for the record" input name="reason" maxlength="500" required autofocus; }
        label { "Your name" input name="by" maxlength="64" autocomplete="name" required; }
        div.actions { button.danger { "Resolve" } a.button href=(target.origin()) { "Go back" } }
    };
    let body = html! {
        section.card.narrow {
            h1 { @if target.id.is_some() { "Resolve this item?" } @else { "Resolve every item with this cause?" } }
            p.text { (show::words(&target.cause)) " in " (target.service) }
            (visit.form("/console/parked/resolve", fields))
        }
    };
    Ok(visit.page(Tab::Parked, "Resolve", body))
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum How {
    Dismiss,
    ByHand,
}

#[derive(Deserialize)]
pub struct Resolution {
    #[serde(flatten)]
    target: Target,
    how: How,
    reason: String,
    by: String,
}

pub async fn resolve(Posted(visit, Resolution { target, how, reason, by }): Posted<Resolution>) -> Reply {
    check::text("reason", &reason, 500)?;
    check::text("by", &by, check::LONGEST_ID)?;
    let request = match how {
        How::Dismiss => Request::Dismiss,
        How::ByHand if target.id.is_some() => Request::DoneByHand,
        How::ByHand => return Err(Problem::invalid("how", "refunds are recorded as paid one at a time")),
    };
    target.ask(&visit, request, by.trim(), reason.trim()).await
}
