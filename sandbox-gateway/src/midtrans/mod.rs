//! Midtrans's Core API, for QRIS and GoPay.

mod objects;
mod params;
mod rules;

use std::sync::Arc;

use axum::{
    Router,
    body::Bytes,
    extract::{Path, State},
    http::{HeaderMap, Method},
    response::Response,
    routing::any,
};
use base64::prelude::{BASE64_STANDARD, Engine};
pub use objects::notification;

use crate::{
    call::{self, Reply},
    idempotency::Key,
    payment::Gateway,
    server::{App, credentials},
};

pub fn routes() -> Router<Arc<App>> {
    Router::new().route("/v2/{*path}", any(handle))
}

async fn handle(
    State(app): State<Arc<App>>,
    method: Method,
    Path(path): Path<String>,
    headers: HeaderMap,
    body: Bytes,
) -> Result<Response, Reply> {
    let login = credentials(&headers, "Basic").and_then(|encoded| BASE64_STANDARD.decode(encoded).ok());
    if !login.is_some_and(|login| app.is_key(login.strip_suffix(b":").unwrap_or(&login))) {
        return Err(objects::http_error(401, "Unknown Merchant server_key/id"));
    }
    let action = params::parse(&method, &path, &body)?;
    // A key spans every endpoint and ignores the body.
    let key = headers.get("idempotency-key").filter(|_| method == Method::POST);
    let key = key.map(|name| Key::new(Gateway::Midtrans, name.as_bytes(), []));
    let request = rules::Request { action, server_key: app.key.clone() };
    Ok(call::serve(app, request, key).await)
}
