//! The operators' console: pages that read the services' databases, and forms that call the HTTP API.
//!
//! It keeps no state, so any replica serves any request. It has no script: a live page asks the browser to reload it.

mod actions;
mod diagram;
mod frame;
mod lag;
mod login;
mod order;
mod orders;
mod overview;
mod parked;
mod session;
mod shop;
mod show;
mod stock;
mod story;
mod visit;

use std::sync::Arc;

use anyhow::Result;
use axum::Router;
use axum::extract::Request;
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::{get, post};
use shared_events::Currency;
use sqlx::PgPool;
use svc_runtime::db;
use svc_runtime::http::{Keys, Problem};
use svc_runtime::settings::Settings;

use self::lag::Lag;
use crate::client::Client;
use crate::instance::Instance;

pub const PATH: &str = "/console";

const HEADERS: [(header::HeaderName, &str); 4] = [
    (
        header::CONTENT_SECURITY_POLICY,
        "default-src 'none'; style-src 'self'; img-src 'self'; form-action 'self'; \
         frame-ancestors 'none'; base-uri 'none'",
    ),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::REFERRER_POLICY, "same-origin"),
    (header::CACHE_CONTROL, "no-store"),
];

pub struct Console {
    instance: Instance,
    api: Client,
    lag: Lag,
    keys: Keys,
    settings: Settings,
    currency: Currency,
    sandbox: bool,
}

impl Console {
    fn orders(&self) -> &PgPool {
        self.instance.pool(&order_svc::DESCRIPTION)
    }

    fn payments(&self) -> &PgPool {
        self.instance.pool(&payment_svc::DESCRIPTION)
    }

    fn inventory(&self) -> &PgPool {
        self.instance.pool(&inventory_svc::DESCRIPTION)
    }
}

/// A problem is shown as a page.
type Reply = Result<Response, Problem>;

/// `api_url` is where every service's routes are served.
pub async fn routes(
    settings: Settings,
    instance: Instance,
    broker: async_nats::Client,
    api_url: &str,
) -> Result<Router> {
    let (keys, orders) = (settings.keys()?, instance.pool(&order_svc::DESCRIPTION));
    let console = Console {
        currency: db::pinned(orders, "currency").await?.parse().map_err(anyhow::Error::msg)?,
        sandbox: db::pinned(orders, "mode").await? == "sandbox",
        api: Client::at(api_url, &keys.admin_keys()[0])?,
        lag: Lag::new(broker),
        instance,
        keys,
        settings,
    };
    let mut pages = Router::new()
        .route("/", get(async || Redirect::to(PATH)))
        .route("/console", get(overview::page))
        .route("/console/", get(async || Redirect::to(PATH)))
        .route("/console/login", get(login::page).post(login::enter))
        .route("/console/logout", post(login::leave))
        .route("/console/orders", get(orders::page))
        .route("/console/orders/{order_id}", get(order::page))
        .route("/console/orders/{order_id}/cancel", get(actions::confirm_cancel).post(actions::cancel))
        .route("/console/orders/{order_id}/refund", get(actions::confirm_refund).post(actions::refund))
        .route("/console/parked", get(parked::page))
        .route("/console/parked/retry", post(parked::retry))
        .route("/console/parked/resolve", get(parked::confirm_resolve).post(parked::resolve))
        .route("/console/stock", get(stock::page))
        .route("/console/stock/shelf", get(stock::shelf).post(stock::change))
        .route("/console/{*unknown}", get(async || Problem::not_found("page")));
    if console.sandbox {
        pages = pages
            .route("/console/shop", get(shop::page).post(shop::buy))
            .route("/console/shop/samples", post(shop::stock_samples))
            .route("/console/orders/{order_id}/shopper", post(shop::act_as_shopper));
    }
    Ok(pages.layer(middleware::from_fn(guard)).merge(frame::assets()).with_state(Arc::new(console)))
}

/// Refuses posts from other sites, turns problems into pages, and sets the headers that every page has.
async fn guard(request: Request, next: Next) -> Response {
    let mut response = if request.method().is_safe() || visit::is_same_origin(request.headers()) {
        next.run(request).await
    } else {
        Problem::new(StatusCode::FORBIDDEN, "this form was sent from another site").into_response()
    };
    if response.headers().get(header::CONTENT_TYPE).is_some_and(|kind| kind == "application/problem+json") {
        response = frame::problem(response).await;
    }
    response.headers_mut().extend(HEADERS.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

/// A path with those of the parameters that have a value.
fn link(path: &str, parameters: &[(&str, &str)]) -> String {
    let given = parameters.iter().filter(|(_, value)| !value.is_empty());
    match url::form_urlencoded::Serializer::new(String::new()).extend_pairs(given).finish() {
        query if query.is_empty() => path.into(),
        query => format!("{path}?{query}"),
    }
}

fn see(path: &str) -> Reply {
    Ok(Redirect::to(path).into_response())
}
