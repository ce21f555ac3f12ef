//! What was said to whom.

use axum::extract::State;
use serde::{Deserialize, Serialize};
use shared_events::{Locale, OrderId, Time};
use sqlx::QueryBuilder;
use svc_runtime::db::entries;
use svc_runtime::http::{Api, Json, Page, Problem, Query, Reply, page_size};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;
use uuid::Uuid;

use crate::App;
use crate::rules::{self, Delivery, DeliveryStatus, Letter, Notifications};

pub fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new().routes(routes!(list_notifications))
}

#[derive(Serialize, ToSchema)]
struct Notification {
    /// Also the `webhook-id`, and the start of the e-mail's `Message-ID`.
    id: Uuid,
    order_id: OrderId,
    /// `order.paid`, `order.cancelled`, or `order.fulfilled` when items were missing.
    kind: &'static str,
    locale: Locale,
    subject: String,
    /// What happened, and what it means for the shopper's money.
    text: String,
    /// The order's e-mail address.
    recipient: Option<String>,
    #[schema(value_type = String, format = DateTime)]
    created_at: Time,
    /// Null without a mail server or a recipient.
    email: Option<EmailDelivery>,
    /// Null without a webhook URL.
    webhook: Option<ChannelDelivery>,
    #[serde(skip)]
    version: u32,
}

#[derive(Serialize, ToSchema)]
struct ChannelDelivery {
    status: DeliveryStatus,
    attempts: u32,
    #[schema(value_type = Option<String>, format = DateTime)]
    last_attempt_at: Option<Time>,
    #[schema(value_type = Option<String>, format = DateTime)]
    next_attempt_at: Option<Time>,
    #[schema(value_type = Option<String>, format = DateTime)]
    delivered_at: Option<Time>,
    last_error: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct EmailDelivery {
    #[serde(flatten)]
    delivery: ChannelDelivery,
    /// The subject as it was sent, once it is delivered.
    subject: Option<String>,
    /// The plain text as it was sent, once it is delivered.
    text: Option<String>,
    /// Why the built-in templates were used in place of the shop's.
    template_error: Option<String>,
}

impl From<Delivery> for ChannelDelivery {
    fn from(delivery: Delivery) -> Self {
        let Delivery { status, attempts, last_attempt_at, next_attempt_at, delivered_at, last_error, .. } = delivery;
        Self { status, attempts, last_attempt_at, next_attempt_at, delivered_at, last_error }
    }
}

impl Notification {
    fn new(order_id: OrderId, stored: rules::Notification) -> Self {
        let (subject, text, template_error) = match stored.letter {
            Some(Letter { subject, text, template_error }) => (Some(subject), Some(text), template_error),
            None => (None, None, None),
        };
        Self {
            id: stored.kind.id(order_id),
            order_id,
            kind: stored.kind.event_type().name(),
            locale: stored.locale,
            subject: stored.subject,
            text: stored.text,
            recipient: stored.recipient,
            created_at: stored.created_at,
            email: stored.email.map(|email| EmailDelivery { delivery: email.into(), subject, text, template_error }),
            webhook: stored.webhook.map(Into::into),
            version: stored.version,
        }
    }

    fn cursor(&self) -> String {
        format!("{}.{}", self.order_id, self.version)
    }
}

fn read_cursor(cursor: &str) -> Option<(OrderId, u32)> {
    let (order_id, version) = cursor.split_once('.')?;
    Some((order_id.parse().ok()?, version.parse().ok()?))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
struct NotificationFilter {
    #[param(value_type = Option<Uuid>)]
    order_id: Option<OrderId>,
    limit: Option<u32>,
    after: Option<String>,
}

/// List what was said to whom
///
/// The newest order comes first, and each order's notifications are oldest first.
#[utoipa::path(get, path = "/notifications", params(NotificationFilter), security(("api" = [])),
    responses((status = 200, description = "A page", body = Page<Notification>)))]
async fn list_notifications(
    _: Api,
    app: State<App>,
    Query(filter): Query<NotificationFilter>,
) -> Reply<Page<Notification>> {
    let size = page_size(filter.limit)?;
    let after = filter.after.as_deref().map_or(Some((OrderId::MAX, 0)), read_cursor);
    let (last_order, last_version) = after.ok_or_else(|| Problem::malformed("after", "must be a page's `next`"))?;

    let mut query = QueryBuilder::new(format!("SELECT {} FROM notifications WHERE order_id <= ", entries::COLUMNS));
    query.push_bind(last_order.0);
    if let Some(order_id) = filter.order_id {
        query.push(" AND order_id = ").push_bind(order_id.0);
    }
    // Every row has a notification, but the first row's may all have been on the page before.
    query.push(" ORDER BY order_id DESC LIMIT ").push_bind(size + 2);

    let mut listed = Vec::new();
    for row in query.build().fetch_all(&app.context.pool).await? {
        let (order_id, entry) = entries::decode::<Notifications>(&row)?;
        let stored = entry.state.unwrap_or_default().0.into_iter();
        let unseen = stored.filter(|stored| order_id != last_order || stored.version > last_version);
        listed.extend(unseen.map(|stored| Notification::new(order_id, stored)));
    }
    Ok(Json(Page::new(listed, size, Notification::cursor)))
}
