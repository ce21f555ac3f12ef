//! The operator's routes. An edit waits for the same row lock as orders do, and leaves the counts alone.

use axum::extract::State;
use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use shared_events::{Cents, Currency, Percent};
use svc_runtime::http::{Admin, Json, Page, Problem, Query, RawPath, Reply, Timestamp, check, page_size};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::App;
use crate::rules::{self, normalized};

pub fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new().routes(routes!(put_coupon, get_coupon)).routes(routes!(list_coupons))
}

#[derive(Serialize, ToSchema)]
struct Coupon {
    /// In capitals, without spaces.
    code: String,
    percent_off: Option<Percent>,
    amount_off_cents: Option<Cents>,
    max_discount_cents: Option<Cents>,
    min_subtotal_cents: Option<Cents>,
    max_uses: Option<i32>,
    max_uses_per_user: Option<i32>,
    starts_at: Option<DateTime<Utc>>,
    ends_at: Option<DateTime<Utc>>,
    /// By orders that are paid, or wait to be.
    used: i32,
}

impl From<rules::Coupon> for Coupon {
    fn from(rules::Coupon { terms, max_uses, max_uses_per_user, starts_at, ends_at, uses, .. }: rules::Coupon) -> Self {
        Self {
            code: terms.code,
            percent_off: terms.percent_off,
            amount_off_cents: terms.amount_off_cents,
            max_discount_cents: terms.max_discount_cents,
            min_subtotal_cents: terms.min_subtotal_cents,
            max_uses,
            max_uses_per_user,
            starts_at,
            ends_at,
            used: uses.held,
        }
    }
}

/// Give `percent_off` or `amount_off_cents`. A limit or date that is left out does not apply.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct CouponInput {
    /// With at most two decimals.
    #[schema(value_type = Option<f64>, exclusive_minimum = 0, maximum = 100)]
    percent_off: Option<Percent>,
    #[schema(value_type = Option<i64>, minimum = 1, maximum = 1e12)]
    amount_off_cents: Option<Cents>,
    #[schema(value_type = Option<i64>, minimum = 1, maximum = 1e12)]
    max_discount_cents: Option<Cents>,
    /// Of the goods, before the discount and without the delivery fee.
    #[schema(value_type = Option<i64>, minimum = 0, maximum = 1e12)]
    min_subtotal_cents: Option<Cents>,
    /// Zero withdraws the coupon.
    #[schema(minimum = 0, maximum = 2147483647)]
    max_uses: Option<i32>,
    #[schema(minimum = 1, maximum = 2147483647)]
    max_uses_per_user: Option<i32>,
    starts_at: Option<Timestamp>,
    /// The first moment at which it is no longer valid.
    ends_at: Option<Timestamp>,
}

impl CouponInput {
    fn check(&self, currency: Currency) -> Result<(), Problem> {
        let (is_share, is_fixed) = (self.percent_off.is_some(), self.amount_off_cents.is_some());
        check::require("percent_off", is_share || is_fixed, "is required unless amount_off_cents is given")?;
        check::require("amount_off_cents", !(is_share && is_fixed), "cannot be given with percent_off")?;
        let discounts = [("amount_off_cents", self.amount_off_cents), ("max_discount_cents", self.max_discount_cents)];
        for (field, amount) in discounts {
            check::amount(field, amount.unwrap_or_default(), currency)?;
            check::require(field, amount != Some(Cents::ZERO), "must not be zero")?;
        }
        check::amount("min_subtotal_cents", self.min_subtotal_cents.unwrap_or_default(), currency)?;
        check::range("max_uses", self.max_uses.unwrap_or(0), 0..=i32::MAX)?;
        check::range("max_uses_per_user", self.max_uses_per_user.unwrap_or(1), 1..=i32::MAX)?;
        let is_ordered = self.starts_at.zip(self.ends_at).is_none_or(|(start, end)| start < end);
        check::require("ends_at", is_ordered, "must be after starts_at")
    }
}

fn code(typed: RawPath) -> Result<String, Problem> {
    let code = normalized(&typed.value);
    check::id(typed.name, &code).map(|()| code)
}

/// Create or replace a coupon
///
/// Its count stays, and orders that hold a use keep the terms that they had.
#[utoipa::path(put, path = "/coupons/{code}", params(("code" = String, Path)), security(("admin" = [])),
    request_body = CouponInput, responses((status = 200, description = "The coupon", body = Coupon)))]
async fn put_coupon(_: Admin, app: State<App>, typed: RawPath, Json(input): Json<CouponInput>) -> Reply<Coupon> {
    input.check(app.context.shop.currency)?;
    let coupon = sqlx::query_as::<_, rules::Coupon>(
        "INSERT INTO coupons (code, basis_points_off, amount_off_cents, max_discount_cents, min_subtotal_cents,
                              max_uses, max_uses_per_user, starts_at, ends_at)
         VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9)
         ON CONFLICT (code) DO UPDATE
         SET basis_points_off = $2, amount_off_cents = $3, max_discount_cents = $4, min_subtotal_cents = $5,
             max_uses = $6, max_uses_per_user = $7, starts_at = $8, ends_at = $9
         RETURNING *",
    )
    .bind(code(typed)?)
    .bind(input.percent_off.map(|percent| i32::from(percent.basis_points())))
    .bind(input.amount_off_cents.map(|amount| amount.0))
    .bind(input.max_discount_cents.map(|amount| amount.0))
    .bind(input.min_subtotal_cents.map(|amount| amount.0))
    .bind(input.max_uses)
    .bind(input.max_uses_per_user)
    .bind(input.starts_at.map(|time| time.0))
    .bind(input.ends_at.map(|time| time.0));
    Ok(Json(coupon.fetch_one(&app.context.pool).await?.into()))
}

/// Read a coupon
#[utoipa::path(get, path = "/coupons/{code}", params(("code" = String, Path)), security(("admin" = [])),
    responses((status = 200, description = "The coupon", body = Coupon)))]
async fn get_coupon(_: Admin, app: State<App>, typed: RawPath) -> Reply<Coupon> {
    let coupon = sqlx::query_as::<_, rules::Coupon>("SELECT * FROM coupons WHERE code = $1").bind(code(typed)?);
    Ok(Json(coupon.fetch_optional(&app.context.pool).await?.ok_or_else(|| Problem::not_found("coupon"))?.into()))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
struct CouponPage {
    limit: Option<u32>,
    after: Option<String>,
}

/// List coupons by code
#[utoipa::path(get, path = "/coupons", params(CouponPage), security(("admin" = [])),
    responses((status = 200, description = "A page", body = Page<Coupon>)))]
async fn list_coupons(_: Admin, app: State<App>, Query(page): Query<CouponPage>) -> Reply<Page<Coupon>> {
    let size = page_size(page.limit)?;
    let coupons = sqlx::query_as::<_, rules::Coupon>("SELECT * FROM coupons WHERE code > $1 ORDER BY code LIMIT $2")
        .bind(normalized(&page.after.unwrap_or_default()))
        .bind(size + 1);
    let coupons = coupons.fetch_all(&app.context.pool).await?.into_iter().map(Coupon::from).collect();
    Ok(Json(Page::new(coupons, size, |last| last.code.clone())))
}
