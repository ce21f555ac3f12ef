//! The routes for stock levels, counts and adjustments. They take the same row locks as orders do.

use axum::extract::State;
use chrono::{DateTime, Utc};
use serde::{Deserialize, Deserializer, Serialize};
use shared_events::{Cents, DEFAULT_HUB};
use sqlx::PgConnection;
use svc_runtime::http::{Admin, Api, IdempotencyKey, Json, Page, Path, Problem, Query, Reply, check, page_size};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::App;
use crate::limits::{self, MOST_ON_HAND};
use crate::rules::Counts;

pub fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new()
        .routes(routes!(count_stock, get_stock))
        .routes(routes!(list_stock))
        .routes(routes!(adjust_stock, list_stock_changes))
}

#[derive(Serialize, ToSchema, sqlx::FromRow)]
struct StockLevel {
    product_id: String,
    hub_id: String,
    name: String,
    /// On the shelf, including sold units that are yet to be picked.
    on_hand: i64,
    /// Held for unpaid orders.
    reserved: i64,
    /// Paid for, and yet to be picked.
    committed: i64,
    /// Negative if a count found fewer units than are held.
    available: i64,
    /// What this hub charges: its own price, or else the product's.
    price_cents: i64,
}

macro_rules! select_levels {
    ($rest:literal) => {
        concat!(
            "SELECT p.product_id, $1 AS hub_id, p.name, coalesce(on_hand, 0) AS on_hand,
                    coalesce(reserved, 0) AS reserved, coalesce(committed, 0) AS committed,
                    coalesce(on_hand - reserved - committed, 0) AS available,
                    coalesce(s.price_cents, p.price_cents) AS price_cents
             FROM products p LEFT JOIN stock s ON s.hub_id = $1 AND s.product_id = p.product_id ",
            $rest
        )
    };
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
struct Hub {
    /// `main` when left out.
    hub_id: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
struct HubPage {
    /// `main` when left out.
    hub_id: Option<String>,
    limit: Option<u32>,
    after: Option<String>,
}

fn hub_or_default(hub_id: Option<String>) -> Result<String, Problem> {
    let hub_id = hub_id.unwrap_or_else(|| DEFAULT_HUB.into());
    check::id("hub_id", &hub_id).map(|()| hub_id)
}

async fn level(db: &mut PgConnection, hub_id: &str, product_id: &str) -> Reply<StockLevel> {
    let level = sqlx::query_as(select_levels!("WHERE p.product_id = $2")).bind(hub_id).bind(product_id);
    level.fetch_optional(db).await?.map(Json).ok_or_else(|| Problem::not_found("product"))
}

/// Read a product's stock in one hub
#[utoipa::path(get, path = "/stock/{product_id}", params(("product_id" = String, Path), Hub), security(("api" = [])),
    responses((status = 200, description = "The stock", body = StockLevel)))]
async fn get_stock(_: Api, app: State<App>, Path(id): Path, Query(hub): Query<Hub>) -> Reply<StockLevel> {
    level(&mut *app.context.pool.acquire().await?, &hub_or_default(hub.hub_id)?, &id).await
}

/// List what one hub stocks, by product id
#[utoipa::path(get, path = "/stock", params(HubPage), security(("api" = [])),
    responses((status = 200, description = "A page", body = Page<StockLevel>)))]
async fn list_stock(_: Api, app: State<App>, Query(page): Query<HubPage>) -> Reply<Page<StockLevel>> {
    let size = page_size(page.limit)?;
    let levels = sqlx::query_as(select_levels!("WHERE s.product_id > $2 ORDER BY s.product_id LIMIT $3"))
        .bind(hub_or_default(page.hub_id)?)
        .bind(page.after.unwrap_or_default())
        .bind(size + 1);
    Ok(Json(Page::new(levels.fetch_all(&app.context.pool).await?, size, |last: &StockLevel| last.product_id.clone())))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Count {
    /// What is on the shelf, including sold units that are yet to be picked.
    #[schema(minimum = 0, maximum = 1e12)]
    on_hand: i64,
    /// This hub's own price. Null removes it; leaving it out keeps it.
    #[serde(default, deserialize_with = "given")]
    #[schema(value_type = Option<i64>, minimum = 0, maximum = 1e12)]
    price_cents: Option<Option<Cents>>,
    #[schema(min_length = 1, max_length = 500)]
    reason: Option<String>,
}

fn given<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Option<Cents>>, D::Error> {
    Option::deserialize(deserializer).map(Some)
}

/// Record a shelf count
#[utoipa::path(put, path = "/stock/{product_id}", params(("product_id" = String, Path), Hub), security(("admin" = [])),
    request_body = Count, responses((status = 200, description = "The stock", body = StockLevel)))]
async fn count_stock(
    _: Admin,
    app: State<App>,
    Path(id): Path,
    Query(hub): Query<Hub>,
    Json(count): Json<Count>,
) -> Reply<StockLevel> {
    limits::on_hand(count.on_hand)?;
    check::amount("price_cents", count.price_cents.flatten().unwrap_or_default(), app.context.shop.currency)?;
    count.reason.as_deref().map(limits::reason).transpose()?;

    let (hub_id, mut tx) = (hub_or_default(hub.hub_id)?, app.context.pool.begin().await?);
    let shelf = LockedShelf::lock(&mut tx, &hub_id, &id).await?;
    shelf.record(&mut tx, count.on_hand, count.reason.as_deref(), None).await?;
    if let Some(price) = count.price_cents {
        let update = sqlx::query("UPDATE stock SET price_cents = $3 WHERE hub_id = $1 AND product_id = $2");
        update.bind(&hub_id).bind(&id).bind(price.map(|price| price.0)).execute(&mut *tx).await?;
    }
    let level = level(&mut tx, &hub_id, &id).await?;
    tx.commit().await?;
    Ok(level)
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Adjustment {
    /// Units added, or taken away if negative. Not zero.
    #[schema(minimum = -1e12, maximum = 1e12)]
    delta: i64,
    #[schema(min_length = 1, max_length = 500)]
    reason: String,
}

/// Add or remove units, once per key
#[utoipa::path(post, path = "/stock/{product_id}/adjustments", security(("admin" = [])), request_body = Adjustment,
    params(("product_id" = String, Path), Hub, ("Idempotency-Key" = String, Header)),
    responses((status = 200, description = "The stock as it stands now", body = StockLevel)))]
async fn adjust_stock(
    _: Admin,
    app: State<App>,
    Path(id): Path,
    Query(hub): Query<Hub>,
    IdempotencyKey(key): IdempotencyKey,
    Json(Adjustment { delta, reason }): Json<Adjustment>,
) -> Reply<StockLevel> {
    check::range("delta", delta, -MOST_ON_HAND..=MOST_ON_HAND)?;
    check::require("delta", delta != 0, "must not be zero")?;
    limits::reason(&reason)?;

    let (hub_id, mut tx) = (hub_or_default(hub.hub_id)?, app.context.pool.begin().await?);
    let shelf = LockedShelf::lock(&mut tx, &hub_id, &id).await?;
    let earlier =
        sqlx::query_as("SELECT hub_id, product_id, delta, reason FROM stock_changes WHERE idempotency_key = $1");
    match earlier.bind(&key).fetch_optional(&mut *tx).await? {
        Some::<(String, String, i64, String)>(earlier)
            if earlier == (hub_id.clone(), id.clone(), delta, reason.clone()) => {}
        Some(_) => return Err(Problem::key_reused()),
        None => {
            let (before, after) = (shelf.counts.on_hand, shelf.counts.on_hand + delta);
            let fits = (0..=MOST_ON_HAND).contains(&after);
            check::require("delta", fits, format_args!("would leave {after} on hand, where there are {before}"))?;
            shelf.record(&mut tx, after, Some(&reason), Some(&key)).await?;
        }
    }
    let level = level(&mut tx, &hub_id, &id).await?;
    tx.commit().await?;
    Ok(level)
}

#[derive(Serialize, ToSchema, sqlx::FromRow)]
struct StockChange {
    id: i64,
    /// `count` or `adjustment`.
    kind: String,
    delta: i64,
    /// Afterwards.
    on_hand: i64,
    reason: Option<String>,
    created_at: DateTime<Utc>,
}

/// List counts and adjustments, newest first
#[utoipa::path(get, path = "/stock/{product_id}/adjustments", params(("product_id" = String, Path), HubPage),
    security(("admin" = [])), responses((status = 200, description = "A page", body = Page<StockChange>)))]
async fn list_stock_changes(
    _: Admin,
    app: State<App>,
    Path(id): Path,
    Query(page): Query<HubPage>,
) -> Reply<Page<StockChange>> {
    let size = page_size(page.limit)?;
    let after = page.after.map_or(Ok(i64::MAX), |after| after.parse());
    let changes = sqlx::query_as(
        "SELECT * FROM stock_changes WHERE hub_id = $1 AND product_id = $2 AND id < $3 ORDER BY id DESC LIMIT $4",
    )
    .bind(hub_or_default(page.hub_id)?)
    .bind(id)
    .bind(after.map_err(|_| Problem::malformed("after", "is not a cursor from this list"))?)
    .bind(size + 1);
    Ok(Json(Page::new(changes.fetch_all(&app.context.pool).await?, size, |last: &StockChange| last.id.to_string())))
}

struct LockedShelf<'a> {
    hub_id: &'a str,
    product_id: &'a str,
    counts: Counts,
}

impl<'a> LockedShelf<'a> {
    /// Creates the row if the hub has not stocked the product before.
    async fn lock(tx: &mut PgConnection, hub_id: &'a str, product_id: &'a str) -> Result<Self, Problem> {
        let row = sqlx::query_as(
            "INSERT INTO stock (hub_id, product_id, on_hand) SELECT $1, product_id, 0 FROM products WHERE product_id = $2
             ON CONFLICT (hub_id, product_id) DO UPDATE SET on_hand = stock.on_hand
             RETURNING on_hand, reserved, committed, shortfall",
        );
        let row = row.bind(hub_id).bind(product_id).fetch_optional(tx).await?;
        let (on_hand, reserved, committed, shortfall) = row.ok_or_else(|| Problem::not_found("product"))?;
        Ok(Self { hub_id, product_id, counts: Counts { on_hand, reserved, committed, shortfall } })
    }

    /// An adjustment has a key, and a count has none.
    async fn record(
        &self,
        tx: &mut PgConnection,
        on_hand: i64,
        reason: Option<&str>,
        key: Option<&str>,
    ) -> sqlx::Result<()> {
        sqlx::query(
            "WITH counted AS (UPDATE stock SET on_hand = $3, shortfall = $4 WHERE hub_id = $1 AND product_id = $2)
             INSERT INTO stock_changes (hub_id, product_id, on_hand, delta, kind, reason, idempotency_key)
             VALUES ($1, $2, $3, $5, $6, $7, $8)",
        )
        .bind(self.hub_id)
        .bind(self.product_id)
        .bind(on_hand)
        .bind(self.counts.recounted(on_hand).shortfall)
        .bind(on_hand - self.counts.on_hand)
        .bind(if key.is_some() { "adjustment" } else { "count" })
        .bind(reason)
        .bind(key)
        .execute(tx)
        .await
        .map(drop)
    }
}
