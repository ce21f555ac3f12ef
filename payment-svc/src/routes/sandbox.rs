//! Offers the sandbox's control routes on kasir's own port, so that a developer needs only the admin key.

use std::time::Duration;

use axum::extract::State;
use axum::http::{Method, Uri, header};
use axum::response::{IntoResponse, Response};
use secrecy::ExposeSecret;
use svc_runtime::http::{self, Admin, Problem, RawBody};

use crate::App;

const TIMEOUT: Duration = Duration::from_secs(30);

pub async fn forward(
    _: Admin,
    app: State<App>,
    method: Method,
    uri: Uri,
    RawBody(body): RawBody,
) -> Result<Response, Problem> {
    let sandbox = app.service.sandbox.as_ref().ok_or_else(|| Problem::not_found("route outside the sandbox"))?;
    let mut url = sandbox.url.clone();
    url.set_path(uri.path());
    let exchange = async {
        let request = http::client(&url, TIMEOUT)?.request(method, url).bearer_auth(sandbox.key.expose_secret());
        let answer = request.header(header::CONTENT_TYPE, "application/json").body(body).send().await?;
        Ok((answer.status(), [(header::CONTENT_TYPE, "application/json")], answer.bytes().await?).into_response())
    };
    exchange.await.map_err(|error| Problem::unavailable(format!("the sandbox: {}", http::why_unanswered(error))))
}
