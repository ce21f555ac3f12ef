//! `GET /orders/{id}/events`: an order's progress as server-sent events.
//!
//! Each event is the whole of the progress, and its id is the length of the log. The log only grows, so any replica
//! can tell from `Last-Event-ID` alone whether the client has missed something.

use std::time::Duration;

use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use futures::stream;
use shared_events::OrderId;
use svc_runtime::http::{Api, OrderPath, Problem};
use tokio::sync::Semaphore;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::App;
use crate::desk::Interest;
use crate::progress::{self, Progress};

/// In case another replica's hint is lost.
const READ_AGAIN_AFTER: Duration = Duration::from_secs(5);

/// Far fewer than the connections that a replica takes, so that followers cannot lock out checkouts and webhooks.
static FOLLOWERS: Semaphore = Semaphore::const_new(2048);

pub fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new().routes(routes!(follow_order))
}

/// Follow an order's progress
///
/// Each message's data is what `GET /orders/{order_id}/saga` returns. The stream ends when the order is settled.
#[utoipa::path(get, path = "/orders/{order_id}/events", security(("api" = [])),
    params(("order_id" = OrderId, Path), ("Last-Event-ID" = Option<String>, Header, nullable = false)),
    responses(
        (status = 200, description = "Server-sent events", content_type = "text/event-stream", body = Progress),
        (status = 204, description = "The order is settled, and the client has seen it all")))]
async fn follow_order(
    _: Api,
    State(app): State<App>,
    OrderPath(id): OrderPath,
    headers: HeaderMap,
) -> Result<Response, Problem> {
    let place = FOLLOWERS.try_acquire().map_err(|_| Problem::overloaded())?;
    let seen: usize = headers.get("last-event-id").and_then(|id| id.to_str().ok()?.parse().ok()).unwrap_or(0);
    let (_, progress) = progress::read(&app.context.pool, id).await?.ok_or_else(|| Problem::not_found("order"))?;
    if progress.settled && progress.log.len() == seen {
        return Ok(StatusCode::NO_CONTENT.into_response()); // This stops an EventSource from reconnecting.
    }
    let events = stream::unfold(Some((app, seen, place)), move |state| async move {
        let (app, seen, place) = state?;
        let progress = next_progress(&app, id, seen).await?;
        let event = Event::default().id(progress.log.len().to_string()).json_data(&progress).ok()?;
        Some((Ok::<_, !>(event), (!progress.settled).then_some((app, progress.log.len(), place))))
    });
    Ok(Sse::new(events).keep_alive(KeepAlive::default()).into_response())
}

/// None when this replica cannot go on. The client then reconnects.
async fn next_progress(app: &App, order_id: OrderId, seen: usize) -> Option<Progress> {
    loop {
        let mut watch = app.service.desk.watch(order_id, Interest::EveryStep);
        let (_, progress) = progress::read(&app.context.pool, order_id).await.ok()??;
        if progress.log.len() != seen || progress.settled {
            return Some(progress);
        }
        tokio::select! {
            _ = tokio::time::timeout(READ_AGAIN_AFTER, watch.news()) => {}
            () = app.context.closing() => return None,
        }
    }
}
