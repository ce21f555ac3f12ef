//! Loyalty points on svc-runtime, which supplies the consumer, the batching, the transaction and the HTTP server.

mod rules;

use axum::extract::State;
use serde::Serialize;
use sqlx::migrate::Migrator;
use svc_runtime::db::Rows;
use svc_runtime::http::{Api, Json, RawPath, Reply, check};
use svc_runtime::{App, Blueprint, Change, Context, Description, Service};
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::rules::{Award, Loyalty};

fn main() -> std::process::ExitCode {
    svc_runtime::serve_alone(Description::of::<LoyaltySettings>())
}

#[derive(clap::Args)]
struct LoyaltySettings {}

impl Blueprint for LoyaltySettings {
    const NAME: &'static str = "loyalty";

    type Service = Loyalty;

    fn migrations() -> Migrator {
        sqlx::migrate!("on-runtime/migrations")
    }

    async fn build(self, _: &Context) -> anyhow::Result<Loyalty> {
        Ok(Loyalty)
    }

    fn routes() -> OpenApiRouter<App<Loyalty>> {
        OpenApiRouter::new().routes(routes!(get_points))
    }
}

impl Service for Loyalty {
    type Rules = Self;

    const TABLE: &'static str = "awards";

    fn rules(&self) -> &Self {
        self
    }

    fn columns(rows: &mut Rows<Change<Award>>, _is_new: bool) {
        rows.column("user_id", |change| &change.after.user_id).column("points", |change| change.after.points);
    }
}

#[derive(Serialize, ToSchema)]
struct Balance {
    points: i64,
}

/// Read a shopper's points
#[utoipa::path(get, path = "/points/{user_id}", params(("user_id" = String, Path)), security(("api" = [])),
    responses((status = 200, description = "The balance", body = Balance)))]
async fn get_points(_: Api, app: State<App<Loyalty>>, user: RawPath) -> Reply<Balance> {
    check::printable(user.name, &user.value)?;
    let points = sqlx::query_scalar("SELECT points FROM balances WHERE user_id = $1").bind(user.value);
    Ok(Json(Balance { points: points.fetch_optional(&app.context.pool).await?.unwrap_or(0) }))
}
