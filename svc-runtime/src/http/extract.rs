//! Extractors whose every refusal is a problem that names the field.

use std::time::Duration;

use axum::extract::{FromRequest, FromRequestParts, Request};
use axum::http::request::Parts;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use serde::Serialize;
use serde::de::DeserializeOwned;
use shared_events::OrderId;

use super::{Problem, check};

pub(super) const LARGEST_BODY: usize = 128 * 1024;
const BODY_TIMEOUT: Duration = Duration::from_secs(10);
pub(super) const LONGEST_KEY: usize = 255;

/// A request's bytes, within the limits of size and time.
pub struct RawBody(pub Bytes);

impl<S: Sync> FromRequest<S> for RawBody {
    type Rejection = Problem;

    async fn from_request(request: Request, _: &S) -> Result<Self, Problem> {
        let refuse = |status, detail: String| Err(Problem::new(status, detail).field("body"));
        match tokio::time::timeout(BODY_TIMEOUT, Limited::new(request.into_body(), LARGEST_BODY).collect()).await {
            Ok(Ok(body)) => Ok(Self(body.to_bytes())),
            Ok(Err(error)) if error.is::<LengthLimitError>() => {
                refuse(StatusCode::PAYLOAD_TOO_LARGE, format!("the body is over {LARGEST_BODY} bytes"))
            }
            Ok(Err(_)) => refuse(StatusCode::BAD_REQUEST, "the body was cut short".into()),
            Err(_) => refuse(StatusCode::REQUEST_TIMEOUT, format!("the body took over {BODY_TIMEOUT:?} to arrive")),
        }
    }
}

/// A JSON body, in or out. `Content-Type` is not required: keys are bearer tokens, so no form can post here.
pub struct Json<T>(pub T);

impl<S: Sync, T: DeserializeOwned> FromRequest<S> for Json<T> {
    type Rejection = Problem;

    async fn from_request(request: Request, state: &S) -> Result<Self, Problem> {
        parse_json(&RawBody::from_request(request, state).await?.0).map(Self)
    }
}

/// An empty body counts as `{}`.
pub fn parse_json<T: DeserializeOwned>(body: &[u8]) -> Result<T, Problem> {
    let body = if body.is_empty() { b"{}" } else { body };
    // serde would also read a struct from an array of its fields.
    if body.trim_ascii_start().first() != Some(&b'{') {
        return Err(Problem::malformed("body", "must be a JSON object"));
    }
    // Tracking the path costs time, so it is only done to explain a failure.
    serde_json::from_slice(body).map_err(|error| {
        let traced = serde_path_to_error::deserialize::<_, T>(&mut serde_json::Deserializer::from_slice(body));
        match traced.err().filter(|_| error.is_data()) {
            Some(traced) => {
                let (field, why) = blame(traced.path(), &error.to_string());
                Problem::invalid(field, why)
            }
            None => Problem::malformed("body", format!("is not valid JSON: {error}")),
        }
    })
}

/// The field that serde's message is about, and the message without its position or the value, which may be secret.
fn blame(path: &serde_path_to_error::Path, message: &str) -> (String, String) {
    let message = message.rsplit_once(" at line ").map_or(message, |(message, _)| message);
    let path = if path.iter().len() == 0 { String::new() } else { path.to_string() };
    for (prefix, why) in [("missing field `", "is required"), ("duplicate field `", "is given twice")] {
        if let Some(name) = message.strip_prefix(prefix) {
            return (format!("{path}.{}", name.trim_end_matches('`')).trim_start_matches('.').into(), why.into());
        }
    }
    let why = match message.rsplit_once(", expected ") {
        Some((_, known)) if message.starts_with("unknown field") => format!("is not a known field; expected {known}"),
        Some((_, "u8" | "u16" | "u32" | "u64")) => "must be a whole number, not negative and not too large".into(),
        Some((_, "i32" | "i64")) => "must be a whole number, and not too large".into(),
        Some((_, expected)) if expected.starts_with("struct ") => "must be an object".into(),
        Some((_, expected)) => {
            format!("must be {}", expected.replace("a sequence", "an array").replace("a map", "an object"))
        }
        None => message.into(),
    };
    (if path.is_empty() { "body".into() } else { path }, why)
}

impl<T: Serialize> IntoResponse for Json<T> {
    fn into_response(self) -> Response {
        let mut body = Vec::with_capacity(1024);
        match serde_json::to_writer(&mut body, &self.0) {
            Ok(()) => ([(header::CONTENT_TYPE, HeaderValue::from_static("application/json"))], body).into_response(),
            Err(error) => Problem::internal(error).into_response(),
        }
    }
}

pub struct Query<T>(pub T);

impl<S: Sync, T: DeserializeOwned> FromRequestParts<S> for Query<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Problem> {
        // `?status=` means the same as leaving it out.
        let given = url::form_urlencoded::parse(parts.uri.query().unwrap_or_default().as_bytes());
        let mut query = url::form_urlencoded::Serializer::new(String::new());
        for (name, value) in given.filter(|(_, value)| !value.is_empty()) {
            check::printable(&name, &value).map_err(|_| Problem::malformed(&*name, "has a control character"))?;
            query.append_pair(&name, &value);
        }
        let query = query.finish();
        let pairs = serde_urlencoded::Deserializer::new(url::form_urlencoded::parse(query.as_bytes()));
        serde_path_to_error::deserialize(pairs).map(Self).map_err(|error| {
            let (field, why) = blame(error.path(), &error.inner().to_string());
            Problem::malformed(field, why)
        })
    }
}

/// A route's one parameter, which is the id of a product, a coupon or the like.
pub struct Path(pub String);

impl<S: Send + Sync> FromRequestParts<S> for Path {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Problem> {
        let RawPath { name, value } = RawPath::from_request_parts(parts, state).await?;
        check::id(name, &value).map(|()| Self(value))
    }
}

/// A route's one parameter, decoded but not checked.
pub struct RawPath {
    pub name: String,
    pub value: String,
}

impl<S: Send + Sync> FromRequestParts<S> for RawPath {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Problem> {
        let parameters = axum::extract::RawPathParams::from_request_parts(parts, state).await;
        let parameters = parameters.map_err(|_| Problem::malformed("path", "is not UTF-8"))?;
        let (name, value) = parameters.iter().next().ok_or_else(|| Problem::internal("the route has no parameter"))?;
        Ok(Self { name: name.into(), value: value.into() })
    }
}

/// A route's first parameter, as an order's id.
pub struct OrderPath(pub OrderId);

impl<S: Send + Sync> FromRequestParts<S> for OrderPath {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Problem> {
        let id = Path::from_request_parts(parts, state).await.ok().and_then(|Path(id)| id.parse().ok());
        id.map(Self).ok_or_else(|| Problem::not_found("order: an order's id is a UUID").field("order_id"))
    }
}

/// The `Idempotency-Key` header, bare or quoted.
pub struct IdempotencyKey(pub String);

impl<S: Sync> FromRequestParts<S> for IdempotencyKey {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Problem> {
        let refuse = |why: &str| Problem::malformed("Idempotency-Key", why);
        let mut values = parts.headers.get_all("idempotency-key").iter();
        let value = values.next().ok_or_else(|| refuse("is required, so that sending the request again is safe"))?;
        if values.any(|other| other != value) {
            return Err(refuse("is given twice"));
        }
        let text = value.to_str().map_err(|_| refuse("must be printable ASCII"))?;
        let key = text.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')).unwrap_or(text);
        if !(1..=LONGEST_KEY).contains(&key.len()) {
            return Err(refuse(&format!("must have 1 to {LONGEST_KEY} characters")));
        }
        Ok(Self(key.into()))
    }
}
