//! Who is asking. Every page takes a [`Visit`] and every form a [`Posted`], so none is served without a login.

use std::ops::Deref;
use std::sync::Arc;

use axum::extract::{FromRequest, FromRequestParts, Request};
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode, Uri, header};
use axum::response::{IntoResponse, Redirect, Response};
use maud::{Markup, html};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use svc_runtime::http::{Problem, RawBody};

use super::session::Session;
use super::{Console, link};

pub const COOKIE: &str = "kasir_console";

/// A request from an operator who has logged in. It dereferences to the console.
pub struct Visit {
    console: Arc<Console>,
    session: Session,
    pub uri: Uri,
}

impl Visit {
    /// A form that posts to `action`, with the token that [`Posted`] demands.
    pub fn form(&self, action: &str, fields: Markup) -> Markup {
        html! {
            form method="post" action=(action) {
                input type="hidden" name="token" value=(self.session.form_token);
                (fields)
            }
        }
    }

    pub fn parameters(&self) -> impl Iterator<Item = (String, String)> {
        url::form_urlencoded::parse(self.uri.query().unwrap_or_default().as_bytes()).into_owned()
    }
}

impl Deref for Visit {
    type Target = Console;

    fn deref(&self) -> &Console {
        &self.console
    }
}

impl FromRequestParts<Arc<Console>> for Visit {
    type Rejection = Redirect;

    async fn from_request_parts(parts: &mut Parts, console: &Arc<Console>) -> Result<Self, Redirect> {
        let lines =
            parts.headers.get_all(header::COOKIE).into_iter().map(|line| String::from_utf8_lossy(line.as_bytes()));
        let session = Vec::from_iter(lines).iter().flat_map(|line| line.split(';')).find_map(|cookie| {
            let value = cookie.trim().strip_prefix(COOKIE)?.strip_prefix('=')?;
            Session::verify(value, console.keys.admin_keys(), svc_runtime::now())
        });
        let Some(session) = session else {
            let wanted = parts.uri.path_and_query().filter(|_| parts.method.is_safe());
            return Err(Redirect::to(&link("/console/login", &[("next", wanted.map_or("", |path| path.as_str()))])));
        };
        Ok(Self { console: console.clone(), session, uri: parts.uri.clone() })
    }
}

/// A form that came from one of this login's own pages.
pub struct Posted<T>(pub Visit, pub T);

impl<T: DeserializeOwned> FromRequest<Arc<Console>> for Posted<T> {
    type Rejection = Response;

    async fn from_request(request: Request, console: &Arc<Console>) -> Result<Self, Response> {
        #[derive(Deserialize)]
        struct Token {
            token: String,
        }
        let (mut parts, body) = request.into_parts();
        let visit = Visit::from_request_parts(&mut parts, console).await.map_err(IntoResponse::into_response)?;
        let body = RawBody::from_request(Request::from_parts(parts, body), console).await;
        let RawBody(body) = body.map_err(IntoResponse::into_response)?;
        if !read_form(&body).is_ok_and(|Token { token }| visit.session.accepts(&token)) {
            let why = "this form is not from your current login: go back, reload the page and send it again";
            return Err(Problem::new(StatusCode::FORBIDDEN, why).into_response());
        }
        read_form(&body).map(|form| Self(visit, form)).map_err(IntoResponse::into_response)
    }
}

pub fn read_form<T: DeserializeOwned>(body: &[u8]) -> Result<T, Problem> {
    serde_urlencoded::from_bytes(body).map_err(|error| Problem::malformed("form", error))
}

/// `SameSite` alone would let another port or a sibling domain post. A request with neither header is not a browser's.
pub fn is_same_origin(headers: &HeaderMap) -> bool {
    let text = |name| headers.get(name).map(|value| value.to_str().unwrap_or_default());
    match (text("sec-fetch-site"), text("origin")) {
        (Some(site), _) => site == "same-origin",
        (None, Some(origin)) => origin.split_once("://").is_some_and(|(_, host)| Some(host) == text("host")),
        (None, None) => true,
    }
}
