//! The routes for delivery slots. An edit waits for the same row lock as orders do, and leaves the count alone.

use axum::extract::State;
use chrono::{DateTime, SecondsFormat, Utc};
use serde::{Deserialize, Serialize};
use shared_events::{Cents, DEFAULT_HUB, Time};
use svc_runtime::http::{Admin, Api, Json, Page, Path, Problem, Query, Reply, Timestamp, check, page_size};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::App;

pub fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new().routes(routes!(put_slot, get_slot)).routes(routes!(list_slots))
}

#[derive(Serialize, ToSchema, sqlx::FromRow)]
struct Slot {
    slot_id: String,
    hub_id: String,
    starts_at: DateTime<Utc>,
    ends_at: DateTime<Utc>,
    cutoff_at: DateTime<Utc>,
    capacity: i32,
    fee_cents: i64,
    /// By orders that are paid, or wait to be. Above `capacity` only if that was lowered.
    booked: i32,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct SlotInput {
    /// `main` when left out.
    #[schema(min_length = 1, max_length = 64)]
    hub_id: Option<String>,
    starts_at: Timestamp,
    ends_at: Timestamp,
    /// Orders must be placed before this. `starts_at` when left out.
    cutoff_at: Option<Timestamp>,
    /// How many orders it takes. Zero closes it.
    #[schema(minimum = 0, maximum = 2147483647)]
    capacity: i32,
    /// Zero when left out.
    #[schema(value_type = Option<i64>, minimum = 0, maximum = 1e12)]
    fee_cents: Option<Cents>,
}

/// Create or replace a delivery slot
///
/// Its count stays, and orders that hold a place keep the times and fee that they had.
#[utoipa::path(put, path = "/slots/{slot_id}", params(("slot_id" = String, Path)), security(("admin" = [])),
    request_body = SlotInput, responses(
        (status = 200, description = "The slot", body = Slot),
        (status = 409, description = "It has bookings in another hub", body = Problem)))]
async fn put_slot(_: Admin, app: State<App>, Path(id): Path, Json(input): Json<SlotInput>) -> Reply<Slot> {
    let hub_id = input.hub_id.as_deref().unwrap_or(DEFAULT_HUB);
    let (cutoff_at, fee) = (input.cutoff_at.unwrap_or(input.starts_at), input.fee_cents.unwrap_or_default());
    check::id("hub_id", hub_id)?;
    check::require("ends_at", input.starts_at < input.ends_at, "must be after starts_at")?;
    check::require("cutoff_at", cutoff_at <= input.ends_at, "must not be after ends_at")?;
    check::range("capacity", input.capacity, 0..=i32::MAX)?;
    check::amount("fee_cents", fee, app.context.shop.currency)?;
    let slot = sqlx::query_as(
        "INSERT INTO slots (slot_id, hub_id, starts_at, ends_at, cutoff_at, capacity, fee_cents)
         VALUES ($1, $2, $3, $4, $5, $6, $7)
         ON CONFLICT (slot_id) DO UPDATE
         SET hub_id = $2, starts_at = $3, ends_at = $4, cutoff_at = $5, capacity = $6, fee_cents = $7
         WHERE slots.hub_id = $2 OR slots.booked = 0
         RETURNING *",
    )
    .bind(id)
    .bind(hub_id)
    .bind(input.starts_at.0)
    .bind(input.ends_at.0)
    .bind(cutoff_at.0)
    .bind(input.capacity)
    .bind(fee.0);
    let taken = || Problem::conflict("hub_id: the slot has bookings in another hub; use a new id").field("hub_id");
    slot.fetch_optional(&app.context.pool).await?.map(Json).ok_or_else(taken)
}

/// Read a delivery slot
#[utoipa::path(get, path = "/slots/{slot_id}", params(("slot_id" = String, Path)), security(("api" = [])),
    responses((status = 200, description = "The slot", body = Slot)))]
async fn get_slot(_: Api, app: State<App>, Path(id): Path) -> Reply<Slot> {
    let slot = sqlx::query_as("SELECT * FROM slots WHERE slot_id = $1").bind(id);
    slot.fetch_optional(&app.context.pool).await?.map(Json).ok_or_else(|| Problem::not_found("slot"))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
struct SlotFilter {
    /// `main` when left out.
    hub_id: Option<String>,
    /// True keeps the slots that have room and are before their cutoff; false keeps the rest.
    bookable: Option<bool>,
    limit: Option<u32>,
    after: Option<String>,
}

/// List one hub's delivery slots, earliest first
#[utoipa::path(get, path = "/slots", params(SlotFilter), security(("api" = [])),
    responses((status = 200, description = "A page", body = Page<Slot>)))]
async fn list_slots(_: Api, app: State<App>, Query(filter): Query<SlotFilter>) -> Reply<Page<Slot>> {
    let size = page_size(filter.limit)?;
    filter.hub_id.iter().try_for_each(|id| check::id("hub_id", id))?;
    let (starts_at, slot_id) = filter.after.as_deref().map(read_cursor).transpose()?.unzip();
    let slots = sqlx::query_as(
        "SELECT * FROM slots
         WHERE hub_id = $1 AND (starts_at, slot_id) > (coalesce($2, '-infinity'::timestamptz), $3)
           AND ($4::boolean IS NULL OR $4 = (booked < capacity AND cutoff_at > $5))
         ORDER BY starts_at, slot_id LIMIT $6",
    )
    .bind(filter.hub_id.as_deref().unwrap_or(DEFAULT_HUB))
    .bind(starts_at)
    .bind(slot_id.unwrap_or_default())
    .bind(filter.bookable)
    .bind(svc_runtime::now())
    .bind(size + 1);
    Ok(Json(Page::new(slots.fetch_all(&app.context.pool).await?, size, cursor)))
}

fn cursor(last: &Slot) -> String {
    format!("{}_{}", last.starts_at.to_rfc3339_opts(SecondsFormat::AutoSi, true), last.slot_id)
}

fn read_cursor(cursor: &str) -> Result<(Time, &str), Problem> {
    let read = |(time, slot_id)| Some((DateTime::parse_from_rfc3339(time).ok()?.to_utc(), slot_id));
    cursor.split_once('_').and_then(read).ok_or_else(|| Problem::malformed("after", "is not a cursor from this list"))
}
