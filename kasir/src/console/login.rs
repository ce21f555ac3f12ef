//! Logging in with the admin key, and out.

use std::sync::Arc;

use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{AppendHeaders, IntoResponse, Redirect, Response};
use maud::html;
use serde::Deserialize;
use serde::de::IgnoredAny;
use svc_runtime::http::{Query, RawBody, is_loopback};

use super::session::{LIFE, Session};
use super::visit::{COOKIE, Posted, read_form};
use super::{Console, PATH, Reply, frame};

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Login {
    key: String,
    /// The page that was wanted.
    next: String,
}

pub async fn page(Query(login): Query<Login>) -> Response {
    form(&login.next, None)
}

pub async fn enter(console: State<Arc<Console>>, headers: HeaderMap, RawBody(body): RawBody) -> Reply {
    let Login { key, next } = read_form(&body)?;
    if !console.keys.is_admin(key.trim()) {
        tracing::warn!("a console login was refused");
        return Ok((StatusCode::FORBIDDEN, form(&next, Some("That is not the admin key."))).into_response());
    }
    let is_ours = next.starts_with(PATH) && next.bytes().all(|byte| byte.is_ascii_graphic());
    let cookie = Session::issue(key.trim(), svc_runtime::now());
    Ok(set_cookie(&headers, &cookie, LIFE.num_seconds(), if is_ours { &next } else { PATH }))
}

pub async fn leave(headers: HeaderMap, _: Posted<IgnoredAny>) -> Response {
    set_cookie(&headers, "", 0, "/console/login")
}

fn set_cookie(request: &HeaderMap, value: &str, seconds: i64, next: &str) -> Response {
    let cookie = format!("{COOKIE}={value}; Path={PATH}; Max-Age={seconds}; HttpOnly; SameSite=Strict");
    // Safari drops a Secure cookie even on loopback, so there a plain one goes first. Other browsers replace it.
    let origin = request.get(header::ORIGIN).and_then(|origin| origin.to_str().ok()?.parse::<url::Url>().ok());
    let plain = origin.filter(|origin| origin.scheme() == "http" && is_loopback(origin)).map(|_| cookie.clone());
    let cookies = plain.into_iter().chain([cookie + "; Secure"]).map(|cookie| (header::SET_COOKIE, cookie));
    (AppendHeaders(cookies), Redirect::to(next)).into_response()
}

fn form(next: &str, refusal: Option<&str>) -> Response {
    let body = html! {
        h1 { "Log in" }
        @if let Some(refusal) = refusal { p.notice.bad role="alert" { (refusal) } }
        form method="post" action="/console/login" {
            input type="hidden" name="next" value=(next);
            label { "Admin key" input type="password" name="key" autocomplete="current-password" required autofocus; }
            button.primary { "Log in" }
        }
        p.note {
            "The key is " code { "KASIR_ADMIN_KEY" } ", or else in the data folder: " code { "cat .kasir/admin-key" }
            ". Except on 127.0.0.1, the login needs HTTPS."
        }
    };
    frame::bare("Log in", body)
}
