//! The catalogue's routes. They announce nothing, so they write directly.

use axum::extract::State;
use serde::{Deserialize, Serialize};
use shared_events::Cents;
use svc_runtime::http::{Admin, Api, Json, Page, Path, Problem, Query, Reply, check, page_size};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::{App, limits};

pub fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new().routes(routes!(put_product, get_product)).routes(routes!(list_products))
}

#[derive(Serialize, ToSchema, sqlx::FromRow)]
struct Product {
    product_id: String,
    name: String,
    price_cents: i64,
    active: bool,
    max_per_order: Option<i32>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct ProductInput {
    #[schema(min_length = 1, max_length = 200)]
    name: String,
    #[schema(value_type = i64, minimum = 0, maximum = 1e12)]
    price_cents: Cents,
    /// False delists it. True when left out.
    active: Option<bool>,
    #[schema(minimum = 1, maximum = 2147483647)]
    max_per_order: Option<i64>,
}

/// Create or replace a product
#[utoipa::path(put, path = "/products/{product_id}", params(("product_id" = String, Path)), security(("admin" = [])),
    request_body = ProductInput, responses((status = 200, description = "The product", body = Product)))]
async fn put_product(_: Admin, app: State<App>, Path(id): Path, Json(input): Json<ProductInput>) -> Reply<Product> {
    let name = limits::name(&input.name)?;
    check::amount("price_cents", input.price_cents, app.context.shop.currency)?;
    let max_per_order = input.max_per_order.map(limits::max_per_order).transpose()?;
    let product = sqlx::query_as(
        "INSERT INTO products (product_id, name, price_cents, active, max_per_order) VALUES ($1, $2, $3, $4, $5)
         ON CONFLICT (product_id) DO UPDATE SET name = $2, price_cents = $3, active = $4, max_per_order = $5
         RETURNING *",
    )
    .bind(id)
    .bind(name)
    .bind(input.price_cents.0)
    .bind(input.active.unwrap_or(true))
    .bind(max_per_order);
    Ok(Json(product.fetch_one(&app.context.pool).await?))
}

/// Read a product
#[utoipa::path(get, path = "/products/{product_id}", params(("product_id" = String, Path)), security(("api" = [])),
    responses((status = 200, description = "The product", body = Product)))]
async fn get_product(_: Api, app: State<App>, Path(id): Path) -> Reply<Product> {
    let product = sqlx::query_as("SELECT * FROM products WHERE product_id = $1").bind(id);
    product.fetch_optional(&app.context.pool).await?.map(Json).ok_or_else(|| Problem::not_found("product"))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
struct ProductFilter {
    active: Option<bool>,
    limit: Option<u32>,
    after: Option<String>,
}

/// List products by id
#[utoipa::path(get, path = "/products", params(ProductFilter), security(("api" = [])),
    responses((status = 200, description = "A page", body = Page<Product>)))]
async fn list_products(_: Api, app: State<App>, Query(filter): Query<ProductFilter>) -> Reply<Page<Product>> {
    let size = page_size(filter.limit)?;
    let products = sqlx::query_as(
        "SELECT * FROM products WHERE product_id > $1 AND active = coalesce($2, active) ORDER BY product_id LIMIT $3",
    )
    .bind(filter.after.unwrap_or_default())
    .bind(filter.active)
    .bind(size + 1);
    Ok(Json(Page::new(products.fetch_all(&app.context.pool).await?, size, |last: &Product| last.product_id.clone())))
}
