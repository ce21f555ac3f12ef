//! Tells shoppers and the shop how each order ended.

mod routes;
pub mod rules;
mod wording;

use std::time::Duration;

use anyhow::Result;
use shared_events::facts::Fact;
use shared_events::{Currency, Locale};
use sqlx::migrate::Migrator;
use svc_runtime::{Blueprint, Context, Description, Entry, Service};
use utoipa_axum::router::OpenApiRouter;

use crate::rules::{Notifications, PerChannel, Policy};

pub const DESCRIPTION: Description = Description::of::<NotificationSettings>();

type App = svc_runtime::App<Notifier>;

#[derive(clap::Args)]
struct NotificationSettings {
    /// The language for orders that name none: en or id [default: id if the currency is IDR, else en]
    #[arg(long, env = "KASIR_LOCALE", value_name = "LANGUAGE")]
    locale: Option<Locale>,
}

struct Notifier(Policy);

impl Service for Notifier {
    type Rules = Policy;

    const TABLE: &'static str = "notifications";

    fn rules(&self) -> &Policy {
        &self.0
    }
}

impl Blueprint for NotificationSettings {
    const NAME: &'static str = "notification";

    type Service = Notifier;

    fn migrations() -> Migrator {
        sqlx::migrate!("../migrations/notification")
    }

    async fn build(self, context: &Context) -> Result<Notifier> {
        let usual = if context.shop.currency == Currency::IDR { Locale::Id } else { Locale::En };
        Ok(Notifier(Policy {
            locale: self.locale.unwrap_or(usual),
            limits: PerChannel::default(),
            timeout: Duration::from_secs(20),
            alert_after: context.shop.alert_after,
        }))
    }

    fn routes() -> OpenApiRouter<App> {
        routes::routes()
    }

    fn fact(entry: Entry<Notifications>) -> Option<Fact> {
        Some(Fact::Notified(entry.state?.0.iter().map(|notification| notification.kind.event_type()).collect()))
    }
}
