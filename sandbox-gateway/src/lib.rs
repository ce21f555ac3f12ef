//! A pretend payment gateway that speaks Stripe's and Midtrans's protocols.
//!
//! It shares no code with the adapters that call it, and keeps its own books, so a test can compare what kasir
//! believes with what was really charged. `docs/sandbox.md` is the reference.

mod call;
mod control;
mod faults;
mod idempotency;
mod journal;
mod ledger;
mod midtrans;
mod payment;
mod server;
mod stripe;
mod webhooks;

pub use control::{Control, ControlError, Delivery, LedgerEntry, RefundOutcome, StaleStatus, Stats};
pub use faults::{Fault, FaultPlan, Operation, Rule, WebhookMode};
pub use payment::Gateway;
pub use server::{Config, Sandbox};

/// A client that ignores proxy settings and redirects, so that keys and webhooks go only where they are addressed.
fn http_client(url: &str, timeout: std::time::Duration) -> reqwest::Result<reqwest::Client> {
    // An error means that the process already has a provider.
    #[allow(deprecated, reason = "ring is the one TLS provider of the workspace")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let builder = reqwest::Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none()).timeout(timeout);
    // Plain HTTP must work on a machine with no root certificates.
    if url.starts_with("https:") { builder } else { builder.tls_certs_only([]) }.build()
}
