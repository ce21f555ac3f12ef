//! Payments as people read them, one at a time or a day at a time.

use chrono::{DateTime, NaiveDate, NaiveTime, TimeDelta, Utc};
use serde::{Deserialize, Serialize};
use shared_events::{CancelDetail, Cents, Currency, GatewayName, OrderId, RefundCause, Time};
use sqlx::{PgPool, QueryBuilder};
use svc_runtime::db::entries;
use svc_runtime::http::Problem;
use svc_runtime::journal::first_id_at;
use utoipa::{IntoParams, ToSchema};

use crate::rules::{Payment, PaymentStatus, Refund, RefundStage};
use crate::store::PaymentService;

/// An order's id is made a moment before the order, on a clock that may be another replica's.
const ID_SKEW: TimeDelta = TimeDelta::minutes(5);

#[derive(Serialize, ToSchema)]
pub struct PaymentView {
    pub order_id: OrderId,
    pub status: PaymentStatus,
    pub amount_cents: Cents,
    /// What has gone back, through the gateway or by hand.
    pub refunded_cents: Cents,
    pub currency: Currency,
    /// Null when there was nothing to charge.
    pub gateway: Option<GatewayName>,
    /// The gateway's id for it.
    pub reference: Option<String>,
    pub payment_method: String,
    pub failure: Option<CancelDetail>,
    pub refunds: Vec<RefundView>,
    /// When the order was placed.
    pub created_at: DateTime<Utc>,
    pub charged_at: Option<DateTime<Utc>>,
}

#[derive(Serialize, ToSchema)]
pub struct RefundView {
    pub id: u32,
    pub status: RefundStatus,
    pub amount_cents: Cents,
    pub cause: RefundCause,
    /// The operator's.
    pub reason: Option<String>,
    /// Why it last failed, or how it was paid by hand.
    pub note: Option<String>,
    pub attempts: u32,
    /// The gateway's id for it.
    pub reference: Option<String>,
    pub created_at: DateTime<Utc>,
    pub updated_at: DateTime<Utc>,
}

#[derive(Clone, Copy, Serialize, ToSchema, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum RefundStatus {
    Pending,
    Succeeded,
    Failed,
    PaidByHand,
}

impl From<Payment> for PaymentView {
    fn from(payment: Payment) -> Self {
        Self {
            order_id: payment.order_id,
            status: payment.status(),
            amount_cents: payment.amount,
            refunded_cents: payment.returned(),
            currency: payment.currency,
            gateway: payment.gateway,
            reference: payment.reference,
            payment_method: payment.method,
            failure: payment.failure.map(|refusal| refusal.detail),
            refunds: payment.refunds.into_iter().map(RefundView::from).collect(),
            created_at: payment.created_at,
            charged_at: payment.charged_at,
        }
    }
}

impl From<Refund> for RefundView {
    fn from(refund: Refund) -> Self {
        Self {
            id: refund.id,
            status: match refund.stage {
                RefundStage::Unsent | RefundStage::Sent | RefundStage::Pending => RefundStatus::Pending,
                RefundStage::Succeeded => RefundStatus::Succeeded,
                RefundStage::Failed => RefundStatus::Failed,
                RefundStage::PaidByHand => RefundStatus::PaidByHand,
            },
            amount_cents: refund.amount,
            cause: refund.cause,
            reason: refund.request.map(|(_, reason)| reason),
            note: refund.note,
            attempts: refund.attempt,
            reference: refund.reference,
            created_at: refund.created_at,
            updated_at: refund.updated_at,
        }
    }
}

#[derive(Clone, Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct PaymentFilter {
    /// Orders placed at or after this RFC 3339 time, or the start of this date in UTC.
    pub from: Option<String>,
    /// Orders placed before this time, or up to the end of this date in UTC.
    pub to: Option<String>,
    /// Payments with a refund that changed at or after this time or date.
    pub refunds_since: Option<String>,
    /// The gateway's id for the payment.
    pub reference: Option<String>,
    /// `csv` gives every match in one file, as does `Accept: text/csv`.
    #[param(pattern = "^(json|csv)$")]
    pub format: Option<String>,
    pub limit: Option<u32>,
    #[param(value_type = Option<uuid::Uuid>)]
    pub after: Option<OrderId>,
}

pub async fn read(pool: &PgPool, order_id: OrderId) -> sqlx::Result<Option<Payment>> {
    entries::read::<PaymentService>(pool, order_id).await
}

/// Those of these orders that have a payment.
pub(crate) async fn read_many(pool: &PgPool, order_ids: &[uuid::Uuid]) -> sqlx::Result<Vec<Payment>> {
    entries::read_states::<PaymentService>(pool, order_ids).await
}

/// Up to `limit` payments, oldest first.
pub async fn list(pool: &PgPool, filter: &PaymentFilter, limit: i64) -> Result<Vec<Payment>, Problem> {
    let mut query = QueryBuilder::new(format!("SELECT {} FROM (SELECT * FROM payments WHERE true", entries::COLUMNS));
    // These match few rows, and the planner must not look for them by walking all payments in order.
    let mut fence = "";
    if let Some(reference) = &filter.reference {
        query.push(" AND reference = ").push_bind(reference);
        fence = " OFFSET 0";
    }
    if let Some(since) = time("refunds_since", &filter.refunds_since, 0)? {
        query.push(" AND refunds_at >= ").push_bind(since);
        fence = " OFFSET 0";
    }
    query.push(fence).push(") payments WHERE order_id > ").push_bind(filter.after.unwrap_or(OrderId::MIN).0);
    if let Some(from) = time("from", &filter.from, 0)? {
        query
            .push(" AND created_at >= ")
            .push_bind(from)
            .push(" AND order_id >= ")
            .push_bind(first_id_at(from - ID_SKEW));
    }
    if let Some(to) = time("to", &filter.to, 1)? {
        query.push(" AND created_at < ").push_bind(to).push(" AND order_id < ").push_bind(first_id_at(to + ID_SKEW));
    }
    query.push(" ORDER BY order_id LIMIT ").push_bind(limit);
    Ok(entries::states(&query.build().fetch_all(pool).await?)?)
}

/// A bare date means its midnight in UTC, `days` later.
fn time(field: &str, text: &Option<String>, days: i64) -> Result<Option<Time>, Problem> {
    let parse = |text: &String| match text.parse::<NaiveDate>() {
        Ok(date) if text.len() == "2027-01-02".len() => {
            Ok(date.and_time(NaiveTime::MIN).and_utc() + TimeDelta::days(days))
        }
        // An offset's plus sign arrives as a space unless it was escaped.
        _ => DateTime::parse_from_rfc3339(&text.replace(' ', "+")).map(|time| time.to_utc()),
    };
    let unreadable = |_| Problem::malformed(field, "must be a date, or a time such as 2027-01-02T00:00:00+07:00");
    text.as_ref().map(parse).transpose().map_err(unreadable)
}
