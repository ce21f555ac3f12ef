//! Stripe's PaymentIntents and Refunds.

mod objects;
mod params;
mod rules;

use std::sync::Arc;

use axum::{
    Router,
    body::Bytes,
    extract::State,
    http::{HeaderMap, Method, Uri},
    response::Response,
    routing::any,
};
pub use objects::{event, signature};

use self::{objects::Error, params::Params};
use crate::{
    call::{self, Reply},
    idempotency::Key,
    payment::Gateway,
    server::App,
};

const MAX_KEY_LENGTH: usize = 255;

pub fn routes() -> Router<Arc<App>> {
    Router::new().route("/v1/{*path}", any(handle))
}

async fn handle(
    State(app): State<Arc<App>>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    body: Bytes,
) -> Result<Response, Reply> {
    if !app.accepts_bearer(&headers) {
        return Err(Error::invalid("Invalid API Key provided.").reply(401));
    }
    let is_post = method == Method::POST;
    let params = Params::parse(if is_post { &body } else { uri.query().unwrap_or_default().as_bytes() })?;
    let key = match headers.get("idempotency-key").filter(|_| is_post) {
        Some(name) if name.len() > MAX_KEY_LENGTH => {
            return Err(Error::invalid("An idempotency key can be at most 255 characters long.").into());
        }
        name => name.map(|name| Key::new(Gateway::Stripe, name.as_bytes(), params.words().chain([uri.path()]))),
    };
    let version = headers.get("stripe-version").and_then(|version| version.to_str().ok());
    let request = params.into_request(&method, uri.path(), version.unwrap_or(objects::API_VERSION))?;
    Ok(call::serve(app, request, key).await)
}
