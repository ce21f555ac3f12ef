//! `POST /checkout`: take a basket once, and wait a while for its outcome.

use std::time::Duration;

use axum::extract::{FromRequestParts, State};
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use shared_events::{Order, OrderId, Status, TraceParent};
use svc_runtime::http::{Api, IdempotencyKey, Json, Problem};
use tokio::time::{Instant, sleep_until};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::App;
use crate::desk::{Interest, Place, Watch};
use crate::rules::{Checkout, CheckoutRequest, Command, Reply};

const USUAL_WAIT: Duration = Duration::from_secs(5);
const LONGEST_WAIT: Duration = Duration::from_mins(1);
/// In case another replica's hint is lost.
const READ_AGAIN_AFTER: Duration = Duration::from_secs(2);

pub fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new().routes(routes!(checkout))
}

/// The optional headers. One that cannot be read is ignored, as their standards ask.
struct Wishes {
    wait: Duration,
    trace: Option<TraceParent>,
}

impl<S: Sync> FromRequestParts<S> for Wishes {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Problem> {
        let values = |name| parts.headers.get_all(name).iter().filter_map(|value| value.to_str().ok());
        Ok(Self { wait: wait(values("prefer")), trace: values("traceparent").find_map(|value| value.parse().ok()) })
    }
}

fn wait<'a>(prefer: impl Iterator<Item = &'a str>) -> Duration {
    let mut wait = USUAL_WAIT;
    for preference in prefer.flat_map(|value| value.split([',', ';'])) {
        let (name, value) = preference.split_once('=').unwrap_or((preference, ""));
        match value.trim().trim_matches('"').parse() {
            Ok(seconds) if name.trim().eq_ignore_ascii_case("wait") => {
                return LONGEST_WAIT.min(Duration::from_secs(seconds));
            }
            _ if name.trim().eq_ignore_ascii_case("respond-async") => wait = Duration::ZERO,
            _ => {}
        }
    }
    wait
}

/// Check a basket out
///
/// The same key and body always give the same order, as it stands now.
#[utoipa::path(post, path = "/checkout", security(("api" = [])), request_body = CheckoutRequest,
    params(
        ("Idempotency-Key" = String, Header),
        ("Prefer" = Option<String>, Header, nullable = false, description = "`wait=N` seconds, up to 60, or `respond-async`"),
        ("traceparent" = Option<String>, Header, nullable = false)),
    responses(
        (status = 200, description = "Paid", body = Order),
        (status = 202, description = "Not decided yet, or the shopper must act", body = Order,
            headers(("Location" = String, description = "The order's path"))),
        (status = 409, description = "Cancelled", body = Order)))]
async fn checkout(
    _: Api,
    State(app): State<App>,
    IdempotencyKey(key): IdempotencyKey,
    wishes: Wishes,
    Json(request): Json<CheckoutRequest>,
) -> Result<Response, Problem> {
    let request = request.checked(app.service.policy.currency)?;
    let (desk, order_id, deadline) = (&app.service.desk, OrderId::generate(), Instant::now() + wishes.wait);
    let shed = &app.service.meter.shed;
    let is_stream_full = app.service.backlog.borrow().nearly_full;
    let place = if is_stream_full { None } else { desk.admit(order_id) };
    let mut watch = desk.watch(order_id, Interest::Outcome);

    let checkout = Box::new(Checkout { key, fingerprint: request.fingerprint(), request, trace: wishes.trace });
    let reply =
        app.admit(order_id, if place.is_some() { Command::Checkout(checkout) } else { Command::Shed(checkout) }).await;
    if reply.as_ref().is_err_and(|problem| problem.status == StatusCode::SERVICE_UNAVAILABLE) {
        shed.not_stored.inc();
    }
    let order = match reply? {
        Some(Reply::Order(order)) => {
            place.into_iter().for_each(Place::keep);
            order
        }
        Some(Reply::Existing(order_id)) => {
            drop(place);
            watch = desk.watch(order_id, Interest::Outcome);
            app.read(order_id).await?.ok_or_else(|| Problem::internal("a key's order is missing"))?.order
        }
        Some(Reply::Refused(problem)) => return Err(problem),
        None if is_stream_full => {
            shed.stream_full.inc();
            return Err(Problem::unavailable("the event stream is nearly full, because a consumer has stalled"));
        }
        None => {
            shed.too_many.inc();
            return Err(Problem::overloaded());
        }
    };

    let order = outcome(&app, order, watch, deadline).await;
    Ok(match order.status {
        Status::Paid => Json(order).into_response(),
        Status::Cancelled => (StatusCode::CONFLICT, Json(order)).into_response(),
        Status::Created | Status::Confirmed => {
            let location = [(header::LOCATION, format!("/orders/{}", order.order_id))];
            (StatusCode::ACCEPTED, location, Json(order)).into_response()
        }
    })
}

/// The order once it has an outcome, or as it stands at the deadline. The order exists, so this cannot fail.
async fn outcome<'a>(app: &'a App, mut order: Order, mut watch: Watch<'a>, deadline: Instant) -> Order {
    let mut is_closing = false;
    while !order.has_outcome() && Instant::now() < deadline && !is_closing {
        tokio::select! {
            biased;
            news = watch.news() => if let Some(order) = news {
                return order;
            },
            () = sleep_until(deadline.min(Instant::now() + READ_AGAIN_AFTER)) => {}
            () = app.context.closing() => is_closing = true,
        }
        watch = app.service.desk.watch(order.order_id, Interest::Outcome);
        if let Ok(Ok(Some(saga))) = tokio::time::timeout(READ_AGAIN_AFTER / 2, Box::pin(app.read(order.order_id))).await
        {
            order = saga.order;
        }
    }
    order
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn prefer_sets_the_wait() {
        let seconds = |values: &[&str]| wait(values.iter().copied()).as_secs();
        assert_eq!(seconds(&[]), 5);
        assert_eq!(seconds(&["respond-async"]), 0);
        assert_eq!(seconds(&["respond-async, Wait = \"7\""]), 7);
        assert_eq!(seconds(&["handling=lenient", "wait=900"]), 60);
        assert_eq!(seconds(&["wait=soon"]), 5);
    }
}
