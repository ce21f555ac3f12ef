//! The routes for what a hub charges to deliver as soon as possible.

use axum::extract::State;
use serde::{Deserialize, Serialize};
use shared_events::Cents;
use svc_runtime::http::{Admin, Api, Json, Path, Reply, check};
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::App;

pub fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new().routes(routes!(put_hub, get_hub))
}

#[derive(Serialize, ToSchema)]
struct Hub {
    hub_id: String,
    /// For delivery without a slot. Zero until it is set.
    delivery_fee_cents: Cents,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct HubInput {
    #[schema(value_type = i64, minimum = 0, maximum = 1e12)]
    delivery_fee_cents: Cents,
}

/// Set a hub's fee for delivery without a slot
#[utoipa::path(put, path = "/hubs/{hub_id}", params(("hub_id" = String, Path)), security(("admin" = [])),
    request_body = HubInput, responses((status = 200, description = "The hub", body = Hub)))]
async fn put_hub(_: Admin, app: State<App>, Path(hub_id): Path, Json(input): Json<HubInput>) -> Reply<Hub> {
    let HubInput { delivery_fee_cents } = input;
    check::amount("delivery_fee_cents", delivery_fee_cents, app.context.shop.currency)?;
    sqlx::query("INSERT INTO hubs VALUES ($1, $2) ON CONFLICT (hub_id) DO UPDATE SET delivery_fee_cents = $2")
        .bind(&hub_id)
        .bind(delivery_fee_cents.0)
        .execute(&app.context.pool)
        .await?;
    Ok(Json(Hub { hub_id, delivery_fee_cents }))
}

/// Read a hub's fee for delivery without a slot
#[utoipa::path(get, path = "/hubs/{hub_id}", params(("hub_id" = String, Path)), security(("api" = [])),
    responses((status = 200, description = "The hub", body = Hub)))]
async fn get_hub(_: Api, app: State<App>, Path(hub_id): Path) -> Reply<Hub> {
    let fee = sqlx::query_scalar("SELECT delivery_fee_cents FROM hubs WHERE hub_id = $1").bind(&hub_id);
    let delivery_fee_cents = fee.fetch_optional(&app.context.pool).await?.map_or(Cents::ZERO, Cents);
    Ok(Json(Hub { hub_id, delivery_fee_cents }))
}
