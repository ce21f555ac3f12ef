//! The gateways' webhooks. Each is answered only once what it asks for is committed.

use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use svc_runtime::http::{Problem, RawBody};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::App;
use crate::gateway::Hint;

pub fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new().routes(routes!(stripe_webhook)).routes(routes!(midtrans_webhook))
}

/// Take an event from Stripe
#[utoipa::path(post, path = "/webhooks/stripe", params(("Stripe-Signature" = String, Header)), request_body = Object,
    responses(
        (status = 200, description = "Taken, or not about one of kasir's payments"),
        (status = 404, description = "This gateway is not set up", body = Problem)))]
async fn stripe_webhook(app: State<App>, headers: HeaderMap, RawBody(body): RawBody) -> Result<StatusCode, Problem> {
    let stripe = app.service.gateways.stripe.as_ref().ok_or_else(|| Problem::not_found("gateway set up"))?;
    let signature = headers.get("stripe-signature").and_then(|value| value.to_str().ok()).ok_or("is missing");
    let hint = signature.and_then(|signature| stripe.webhook(signature, &body, svc_runtime::now()));
    take(&app, hint.map_err(|why| Problem::malformed("Stripe-Signature", why))?).await
}

/// Take a notification from Midtrans
#[utoipa::path(post, path = "/webhooks/midtrans", request_body = Object,
    responses(
        (status = 200, description = "Taken, or not about one of kasir's payments"),
        (status = 404, description = "This gateway is not set up", body = Problem)))]
async fn midtrans_webhook(app: State<App>, RawBody(body): RawBody) -> Result<StatusCode, Problem> {
    let midtrans = app.service.gateways.midtrans.as_ref().ok_or_else(|| Problem::not_found("gateway set up"))?;
    take(&app, midtrans.webhook(&body).map_err(|why| Problem::malformed("signature_key", why))?).await
}

async fn take(app: &App, hint: Hint) -> Result<StatusCode, Problem> {
    if let Some((order_id, command)) = hint {
        // A payment is stored before any call about it, so one that is not found is somebody else's.
        let _found = app.ask(order_id, command).await?;
    }
    Ok(StatusCode::OK)
}
