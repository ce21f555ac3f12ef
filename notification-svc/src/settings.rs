use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::builder::RangedU64ValueParser;
use lettre::message::Mailbox;
use secrecy::{ExposeSecret, SecretString};
use shared_events::{Currency, Locale};
use svc_runtime::settings::{Shop, duration};

use crate::email::{Mailer, Templates};
use crate::notifier::Channels;
use crate::rules::{PerChannel, Policy};
use crate::webhook::Webhook;

#[derive(clap::Args)]
pub struct NotificationSettings {
    /// The name that shoppers' e-mail comes from
    #[arg(long, env = "KASIR_SHOP_NAME", value_name = "NAME")]
    shop_name: Option<String>,
    /// The language for orders that name none: en or id [default: id if the currency is IDR, else en]
    #[arg(long, env = "KASIR_LOCALE", value_parser = locale, value_name = "LANGUAGE")]
    locale: Option<Locale>,
    /// A folder of templates that replace the built-in e-mails
    #[arg(long, env = "KASIR_TEMPLATE_DIR", value_name = "DIR")]
    template_dir: Option<PathBuf>,
    /// The mail server: smtps://user:password@host for TLS, or smtp:// for STARTTLS [default: no e-mail]
    #[arg(long, env = "KASIR_SMTP_URL", hide_env_values = true, value_name = "URL")]
    smtp_url: Option<SecretString>,
    /// The sender of shoppers' e-mail
    #[arg(long, env = "KASIR_MAIL_FROM", value_name = "ADDRESS")]
    mail_from: Option<Mailbox>,
    /// How many e-mails one replica sends at once
    #[arg(long, env = "KASIR_SMTP_CONNECTIONS", default_value_t = 8, value_parser = connections(), value_name = "COUNT")]
    smtp_connections: usize,
    /// Where the shop takes signed notifications [default: no webhooks]
    #[arg(long, env = "KASIR_WEBHOOK_URL", hide_env_values = true, value_name = "URL")]
    webhook_url: Option<SecretString>,
    /// The whsec_ secret that signs them; several with commas while rotating
    #[arg(long, env = "KASIR_WEBHOOK_SECRET", hide_env_values = true, value_name = "SECRETS")]
    webhook_secret: Option<SecretString>,
    /// How many webhooks one replica sends at once
    #[arg(long, env = "KASIR_WEBHOOK_CONNECTIONS", default_value_t = 64, value_parser = connections())]
    #[arg(value_name = "COUNT")]
    webhook_connections: usize,
    /// How long one attempt at an e-mail or a webhook may take
    #[arg(long, env = "KASIR_NOTIFY_TIMEOUT", default_value = "30s", value_parser = duration, value_name = "DURATION")]
    notify_timeout: Duration,
}

fn locale(text: &str) -> Result<Locale, &'static str> {
    text.parse().map_err(|_| "must be en or id")
}

fn connections() -> RangedU64ValueParser<usize> {
    (1..=1024).into()
}

impl NotificationSettings {
    pub fn policy(&self, shop: &Shop) -> Policy {
        Policy {
            locale: self.locale.unwrap_or(if shop.currency == Currency::IDR { Locale::Id } else { Locale::En }),
            limits: PerChannel {
                email: self.smtp_url.as_ref().map(|_| self.smtp_connections),
                webhook: self.webhook_url.as_ref().map(|_| self.webhook_connections),
            },
            timeout: self.notify_timeout,
            alert_after: shop.alert_after,
        }
    }

    /// Checks the settings and the templates. It connects to nothing, so kasir starts while a mail server is down.
    pub fn channels(&self, sandbox: bool) -> Result<Channels> {
        let shop_name = self.shop_name.clone().filter(|name| !name.trim().is_empty());
        ensure!(!shop_name.iter().any(|name| name.contains(char::is_control)), "KASIR_SHOP_NAME must be one line");
        let templates = Templates::new(self.template_dir.as_deref(), shop_name.clone(), sandbox)?;
        let mailer = self.smtp_url.as_ref().map(|url| {
            let from = self.mail_from.clone().context("set KASIR_MAIL_FROM to the sender, such as shop@example.com")?;
            let from = Mailbox::new(from.name.or(shop_name), from.email);
            Mailer::new(url.expose_secret(), from, templates).context("KASIR_SMTP_URL")
        });
        let webhook = self.webhook_url.as_ref().map(|url| {
            let secrets = self.webhook_secret.as_ref().map_or("", ExposeSecret::expose_secret);
            Webhook::new(url.expose_secret(), secrets, self.notify_timeout)
        });
        Ok(Channels { mailer: mailer.transpose()?, webhook: webhook.transpose()? })
    }
}
