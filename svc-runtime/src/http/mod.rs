//! What every service's routes have in common: keys, problems, strict input, pages and the server itself.

mod auth;
pub mod check;
mod client;
mod extract;
mod health;
mod openapi;
mod page;
mod problem;
mod server;
mod timestamp;

pub use auth::{Admin, Api, HasKeys, Keys};
pub use client::{client, is_loopback, own_url, why_unanswered};
pub use extract::{IdempotencyKey, Json, OrderPath, Path, Query, RawBody, RawPath, parse_json};
pub(crate) use health::{dependencies, routes as health_routes};
pub(crate) use openapi::routes as openapi_routes;
pub use page::{Page, page_size};
pub use problem::Problem;
pub use server::{listen, serve};
pub use timestamp::Timestamp;

pub type Reply<T> = Result<Json<T>, Problem>;
