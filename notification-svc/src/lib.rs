//! Tells shoppers and the shop how each order ended.

mod email;
mod notifier;
mod routes;
pub mod rules;
mod samples;
mod settings;
mod webhook;
mod wording;

use anyhow::Result;
use shared_events::facts::Fact;
use sqlx::migrate::Migrator;
use svc_runtime::settings::Settings;
use svc_runtime::{Blueprint, Context, Description, Entry};
use utoipa_axum::router::OpenApiRouter;

use crate::notifier::Notifier;
use crate::rules::Notifications;
use crate::settings::NotificationSettings;

pub const DESCRIPTION: Description = Description::of::<NotificationSettings>();

type App = svc_runtime::App<Notifier>;

impl Blueprint for NotificationSettings {
    const NAME: &'static str = "notification";

    type Service = Notifier;

    fn migrations() -> Migrator {
        sqlx::migrate!("../migrations/notification")
    }

    fn validate(&self, settings: &Settings) -> Result<()> {
        self.channels(settings.sandbox).map(drop)
    }

    async fn build(self, context: &Context) -> Result<Notifier> {
        Ok(Notifier::new(self.policy(&context.shop), self.channels(context.shop.sandbox)?))
    }

    fn routes() -> OpenApiRouter<App> {
        routes::routes()
    }

    fn fact(entry: Entry<Notifications>) -> Option<Fact> {
        Some(Fact::Notified(entry.state?.0.iter().map(|notification| notification.kind.event_type()).collect()))
    }
}
