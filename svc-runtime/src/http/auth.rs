use anyhow::{Result, ensure};
use axum::extract::FromRequestParts;
use axum::http::header::AUTHORIZATION;
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode};
use subtle::{Choice, ConstantTimeEq};

use super::Problem;
use crate::{App, Service};

/// The bearer keys. Each role may have several, so that a key can be rotated without downtime.
pub struct Keys {
    api: Vec<String>,
    admin: Vec<String>,
}

impl Keys {
    /// Each argument is one key, or several with commas.
    pub fn new(api: &str, admin: &str) -> Result<Self> {
        let split = |keys: &str, variable| {
            let keys: Vec<String> = keys.split(',').map(|key| key.trim().into()).collect();
            let is_usable = |key: &String| !key.is_empty() && key.bytes().all(|byte| byte.is_ascii_graphic());
            ensure!(keys.iter().all(is_usable), "{variable} has a key that is empty or not printable ASCII");
            Ok(keys)
        };
        Ok(Self { api: split(api, "KASIR_API_KEY")?, admin: split(admin, "KASIR_ADMIN_KEY")? })
    }

    pub fn admin_keys(&self) -> &[String] {
        &self.admin
    }

    pub fn is_admin(&self, key: &str) -> bool {
        any_equal(&self.admin, key)
    }

    fn authenticate(&self, headers: &HeaderMap) -> Result<Api, Problem> {
        let credentials = headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
        let refuse = |detail| Problem::new(StatusCode::UNAUTHORIZED, detail).field("Authorization");
        let Some((_, key)) = credentials.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")) else {
            return Err(refuse("send a key as `Authorization: Bearer KEY`"));
        };
        match (self.is_admin(key.trim()), any_equal(&self.api, key.trim())) {
            (false, false) => Err(refuse("the key is not known")),
            (is_admin, _) => Ok(Api { is_admin }),
        }
    }
}

fn any_equal(keys: &[String], given: &str) -> bool {
    keys.iter().fold(Choice::from(0), |found, key| found | key.as_bytes().ct_eq(given.as_bytes())).into()
}

/// A router's state, as far as [`Api`] and [`Admin`] need it.
pub trait HasKeys: Send + Sync {
    fn keys(&self) -> &Keys;
}

impl<S: Service> HasKeys for App<S> {
    fn keys(&self) -> &Keys {
        &self.context.shop.keys
    }
}

/// Proof that the caller has the API key or the admin key.
pub struct Api {
    pub is_admin: bool,
}

/// Proof that the caller has the admin key.
pub struct Admin;

impl<S: HasKeys> FromRequestParts<S> for Api {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Problem> {
        state.keys().authenticate(&parts.headers)
    }
}

impl<S: HasKeys> FromRequestParts<S> for Admin {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Problem> {
        match state.keys().authenticate(&parts.headers)? {
            Api { is_admin: true } => Ok(Self),
            _ => Err(Problem::new(StatusCode::FORBIDDEN, "this needs the admin key").field("Authorization")),
        }
    }
}
