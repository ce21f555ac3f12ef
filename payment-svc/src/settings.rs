use std::time::Duration;

use anyhow::{Result, ensure};
use secrecy::{ExposeSecret, SecretString};
use shared_events::{Cents, GatewayName};
use sqlx::PgPool;
use svc_runtime::settings::{Settings, duration};
use svc_runtime::{db, http};
use url::Url;

use crate::gateway::{Gateways, Midtrans, Stripe};
use crate::rules::amount;
use crate::sandbox::Access;

#[derive(clap::Args)]
pub struct PaymentSettings {
    /// Stripe's secret or restricted key, for cards
    #[arg(long, env = "KASIR_STRIPE_SECRET_KEY", hide_env_values = true, value_name = "KEY")]
    stripe_secret_key: Option<SecretString>,
    /// The signing secret of Stripe's webhooks; several with commas while rotating
    #[arg(long, env = "KASIR_STRIPE_WEBHOOK_SECRET", hide_env_values = true, value_name = "SECRETS")]
    stripe_webhook_secret: Option<SecretString>,
    /// Stripe's API
    #[arg(long, env = "KASIR_STRIPE_URL", default_value = "https://api.stripe.com", value_name = "URL")]
    stripe_url: Url,
    /// Midtrans's server key, for QRIS and GoPay; while rotating, the new one and then the old, with a comma
    #[arg(long, env = "KASIR_MIDTRANS_SERVER_KEY", hide_env_values = true, value_name = "KEYS")]
    midtrans_server_key: Option<SecretString>,
    /// Midtrans's API [default: its sandbox for a key that starts with SB-, else production]
    #[arg(long, env = "KASIR_MIDTRANS_URL", value_name = "URL")]
    midtrans_url: Option<Url>,
    /// How long one gateway call may take
    #[arg(long, env = "KASIR_GATEWAY_TIMEOUT", default_value = "10s", value_parser = duration, value_name = "DURATION")]
    pub(crate) gateway_timeout: Duration,
    /// How many gateway calls one replica may have in flight
    #[arg(long, env = "KASIR_GATEWAY_CALLS", default_value_t = 4096, value_name = "CALLS")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    pub(crate) gateway_calls: u32,
    /// A `kasir sandbox` that replicas share [default: one in this process]
    #[arg(long, env = "KASIR_SANDBOX_URL", requires = "sandbox_key", value_name = "URL")]
    sandbox_url: Option<Url>,
    /// That sandbox's key
    #[arg(long, env = "KASIR_SANDBOX_KEY", hide_env_values = true, value_name = "KEY")]
    sandbox_key: Option<SecretString>,
}

impl PaymentSettings {
    pub(crate) fn check(&self, settings: &Settings) -> Result<()> {
        let accounts = self.accounts();
        ensure!(
            settings.sandbox || !accounts.is_empty(),
            "no payment gateway is set: set KASIR_STRIPE_SECRET_KEY or KASIR_MIDTRANS_SERVER_KEY, \
             or KASIR_SANDBOX=true (--sandbox) for pretend money"
        );
        ensure!(
            if settings.sandbox { accounts.is_empty() } else { self.sandbox_url.is_none() },
            "both the sandbox and a real gateway are set, and their data must never mix: unset one"
        );
        // The public keys are listed next to the secret ones, and every call would be refused.
        let has = |key, mark| given(key).is_some_and(|key| key.expose_secret().trim().starts_with(mark));
        ensure!(
            !has(&self.stripe_secret_key, "pk_"),
            "KASIR_STRIPE_SECRET_KEY is a publishable key: use the secret key (sk_...) or a restricted one (rk_...)"
        );
        ensure!(
            !has(&self.midtrans_server_key, "Mid-client-") && !has(&self.midtrans_server_key, "SB-Mid-client-"),
            "KASIR_MIDTRANS_SERVER_KEY is a client key: use the server key"
        );
        if given(&self.stripe_secret_key).is_some() && given(&self.stripe_webhook_secret).is_none() {
            tracing::warn!("KASIR_STRIPE_WEBHOOK_SECRET is not set, so a refund that fails later will go unnoticed");
        }
        let currency = settings.currency()?;
        for (gateway, url, is_test) in accounts {
            let is_private =
                url.scheme() == "https" || (url.scheme() == "http" && (is_test || http::is_loopback(&url)));
            ensure!(is_private, "the URL of {gateway} must be https, or its key would travel in the clear");
            amount::at_gateway(gateway, Cents::ZERO, currency).map_err(anyhow::Error::msg)?;
        }
        Ok(())
    }

    /// A gateway's test mode is pretend money too, so it may not share a database with the real thing.
    pub(crate) async fn pin_modes(&self, pool: &PgPool) -> Result<()> {
        for (gateway, _, is_test) in self.accounts() {
            db::pin(pool, &format!("{gateway} mode"), if is_test { "test" } else { "live" }).await?;
        }
        Ok(())
    }

    pub(crate) fn shared_sandbox(&self) -> Option<Access> {
        Some(Access { url: self.sandbox_url.clone()?, key: self.sandbox_key.clone()? })
    }

    pub(crate) fn gateways(&self, sandbox: Option<&Access>) -> Result<Gateways> {
        let timeout = self.gateway_timeout;
        let (stripe, midtrans) = match sandbox {
            Some(Access { url, key }) => {
                (Some(Stripe::new(url, key, Some(key), timeout)), Some(Midtrans::new(url, key, timeout)))
            }
            None => {
                let stripe = |key| Stripe::new(&self.stripe_url, key, given(&self.stripe_webhook_secret), timeout);
                let midtrans = |key| Midtrans::new(&self.midtrans_url(key), key, timeout);
                (given(&self.stripe_secret_key).map(stripe), given(&self.midtrans_server_key).map(midtrans))
            }
        };
        Ok(Gateways { stripe: stripe.transpose()?, midtrans: midtrans.transpose()? })
    }

    /// Each real gateway that is set, with its URL and whether the account is in test mode.
    fn accounts(&self) -> Vec<(GatewayName, Url, bool)> {
        let stripe = given(&self.stripe_secret_key)
            .map(|key| (GatewayName::Stripe, self.stripe_url.clone(), key.expose_secret().contains("_test_")));
        let midtrans = given(&self.midtrans_server_key).map(|key| {
            let url = self.midtrans_url(key);
            let is_test = key.expose_secret().starts_with("SB-") || url.as_str().contains(".sandbox.");
            (GatewayName::Midtrans, url, is_test)
        });
        stripe.into_iter().chain(midtrans).collect()
    }

    fn midtrans_url(&self, key: &SecretString) -> Url {
        let is_sandbox = key.expose_secret().starts_with("SB-");
        let usual = if is_sandbox { "https://api.sandbox.midtrans.com" } else { "https://api.midtrans.com" };
        self.midtrans_url.clone().unwrap_or_else(|| usual.parse().expect("a valid URL"))
    }
}

/// A variable that is set to nothing is not set.
fn given(secret: &Option<SecretString>) -> Option<&SecretString> {
    secret.as_ref().filter(|secret| !secret.expose_secret().trim().is_empty())
}
