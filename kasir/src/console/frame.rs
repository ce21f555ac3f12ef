//! What surrounds every page, and the two files that pages load.

use std::sync::{Arc, LazyLock};

use axum::Router;
use axum::http::header;
use axum::response::{AppendHeaders, Html, IntoResponse, Response};
use axum::routing::get;
use maud::{DOCTYPE, Markup, html};
use serde_json::Value;
use sha2::{Digest, Sha256};
use svc_runtime::http::Problem;

use super::visit::Visit;
use super::{Console, PATH, link, show};

const STYLE: &str = include_str!("console.css");
const ICON: &str = include_str!("icon.svg");
/// In the files' addresses, so that browsers can keep them for good.
static VERSION: LazyLock<String> = LazyLock::new(|| hex::encode(&Sha256::digest([STYLE, ICON].concat())[..6]));

pub fn assets() -> Router<Arc<Console>> {
    let file = |kind, body| {
        let headers = [(header::CONTENT_TYPE, kind), (header::CACHE_CONTROL, "max-age=31536000, immutable")];
        get(async move || (headers, body))
    };
    Router::new()
        .route("/console/console.css", file("text/css; charset=utf-8", STYLE))
        .route("/console/icon.svg", file("image/svg+xml", ICON))
}

#[derive(Clone, Copy, PartialEq)]
pub enum Tab {
    Overview,
    Orders,
    Parked,
    Stock,
    Shop,
}

const TABS: [(Tab, &str, &str); 5] = [
    (Tab::Overview, "Overview", PATH),
    (Tab::Orders, "Orders", "/console/orders"),
    (Tab::Parked, "Parked", "/console/parked"),
    (Tab::Stock, "Stock", "/console/stock"),
    (Tab::Shop, "Shop", "/console/shop"),
];

impl Visit {
    pub fn page(&self, tab: Tab, title: &str, body: Markup) -> Response {
        self.live_page(tab, title, None, body)
    }

    /// The browser loads it again after so many seconds, unless the operator has paused it. So it has no text fields.
    pub fn live_page(&self, tab: Tab, title: &str, seconds: Option<i64>, body: Markup) -> Response {
        let (paused, others): (Vec<_>, Vec<_>) = self.parameters().partition(|(name, _)| name == "paused");
        let is_paused = !paused.is_empty();
        let mut switched: Vec<_> = others.iter().map(|(name, value)| (name.as_str(), value.as_str())).collect();
        switched.push(("paused", if is_paused { "" } else { "1" }));
        let tabs = TABS.into_iter().filter(|(each, ..)| *each != Tab::Shop || self.sandbox);
        let body = html! {
            header.top {
                (brand())
                @if self.sandbox { span.badge.waiting title="Pretend money" { "Sandbox" } }
                nav aria-label="Console" {
                    @for (each, name, path) in tabs {
                        a href=(path) aria-current=[(each == tab).then_some("page")] { (name) }
                    }
                }
                div.session {
                    @if seconds.is_some() {
                        a.live.paused[is_paused] href=(link(self.uri.path(), &switched)) {
                            @if is_paused { "Paused · resume" } @else { "Live · pause" }
                        }
                    }
                    (self.form("/console/logout", html! { button.quiet { "Log out" } }))
                }
            }
            main { (body) }
        };
        let refresh = seconds.filter(|_| !is_paused).map(|seconds| (header::REFRESH, seconds.to_string()));
        (AppendHeaders(refresh), document(title, body)).into_response()
    }
}

/// A page for someone who may not have logged in.
pub fn bare(title: &str, body: Markup) -> Response {
    document(title, html! { main.bare { (brand()) section.card { (body) } } }).into_response()
}

/// The page for a response that is an RFC 9457 problem.
pub async fn problem(response: Response) -> Response {
    let status = response.status();
    let body = axum::body::to_bytes(response.into_body(), usize::MAX).await.unwrap_or_default();
    let problem: Value = serde_json::from_slice(&body).unwrap_or_default();
    let title = status.canonical_reason().unwrap_or_default();
    let body = html! {
        h1 { (title) }
        p role="alert" { (show::sentence(problem["detail"].as_str().unwrap_or_default())) }
        p { a href=(PATH) { "Back to the overview" } }
    };
    (status, bare(title, body)).into_response()
}

/// A form's page, with the status of the refusal that it shows.
pub fn refused(mut page: Response, refusal: Option<Problem>) -> Response {
    if let Some(refusal) = refusal {
        *page.status_mut() = refusal.into_response().status();
    }
    page
}

fn brand() -> Markup {
    html! { a.brand href=(PATH) { img src={ "/console/icon.svg?" (*VERSION) } alt="" width="24" height="24"; "kasir" } }
}

fn document(title: &str, body: Markup) -> Html<String> {
    let document = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) " · kasir" }
                link rel="stylesheet" href={ "/console/console.css?" (*VERSION) };
                link rel="icon" href={ "/console/icon.svg?" (*VERSION) };
            }
            body { (body) }
        }
    };
    Html(document.into_string())
}
