use std::{fmt::Display, time::Duration};

use reqwest::{Method, Response, Url};
use serde::{Deserialize, Serialize};

use super::{Delivery, LedgerEntry, RefundOutcome, SettleRequest, StaleStatus, Stats, WebhookRequest};
use crate::faults::FaultPlan;

const TIMEOUT: Duration = Duration::from_mins(1);
const NO_BODY: Option<&()> = None;

#[derive(Debug, thiserror::Error)]
pub enum ControlError {
    #[error("the sandbox answered {status}: {detail}")]
    Refused { status: u16, detail: String },
    #[error("the sandbox's address is not an http or https URL")]
    BadUrl,
    #[error("no usable answer from the sandbox")]
    Http(#[from] reqwest::Error),
}

impl ControlError {
    /// The HTTP status, if the sandbox said no.
    pub fn status(&self) -> Option<u16> {
        match self {
            Self::Refused { status, .. } => Some(*status),
            Self::BadUrl | Self::Http(_) => None,
        }
    }
}

type Result<T> = std::result::Result<T, ControlError>;

/// A client for the control routes.
#[derive(Clone)]
pub struct Control {
    client: reqwest::Client,
    url: String,
    key: String,
}

impl Control {
    /// `url` is what comes before `/sandbox`.
    pub fn new(url: impl Into<String>, key: impl Into<String>) -> Self {
        let url = url.into();
        let client = crate::http_client(&url, TIMEOUT).expect("an https URL needs the system's root certificates");
        Self { client, url, key: key.into() }
    }

    /// The shopper completes 3-D Secure, or pays the code.
    pub async fn pay(&self, order_id: impl Display) -> Result<LedgerEntry> {
        self.fetch(Method::POST, &["payments", &order_id.to_string(), "pay"], NO_BODY).await
    }

    /// The shopper fails 3-D Secure, or lets the code expire.
    pub async fn abandon(&self, order_id: impl Display) -> Result<LedgerEntry> {
        self.fetch(Method::POST, &["payments", &order_id.to_string(), "abandon"], NO_BODY).await
    }

    /// Sends the webhook for the payment's current state, or a stale one, and waits for the receiver's answer.
    pub async fn webhook(&self, order_id: impl Display, status: Option<StaleStatus>) -> Result<Delivery> {
        let body = WebhookRequest { status };
        self.fetch(Method::POST, &["payments", &order_id.to_string(), "webhook"], Some(&body)).await
    }

    /// Ends the pending refunds. If there are none, `Failed` fails the newest one that had succeeded.
    pub async fn settle_refunds(&self, order_id: impl Display, outcome: RefundOutcome) -> Result<LedgerEntry> {
        let body = SettleRequest { outcome };
        self.fetch(Method::POST, &["payments", &order_id.to_string(), "refunds", "settle"], Some(&body)).await
    }

    /// Every order, oldest first.
    pub async fn ledger(&self) -> Result<Vec<LedgerEntry>> {
        self.fetch(Method::GET, &["ledger"], NO_BODY).await
    }

    /// `None` if the sandbox has never heard of the order.
    pub async fn entry(&self, order_id: impl Display) -> Result<Option<LedgerEntry>> {
        match self.fetch(Method::GET, &["ledger", &order_id.to_string()], NO_BODY).await {
            Err(error) if error.status() == Some(404) => Ok(None),
            entry => entry.map(Some),
        }
    }

    pub async fn stats(&self) -> Result<Stats> {
        self.fetch(Method::GET, &["stats"], NO_BODY).await
    }

    /// Replaces the fault plan, which also lets stalled calls go on.
    pub async fn set_faults(&self, plan: &FaultPlan) -> Result<()> {
        self.send(Method::PUT, &["faults"], Some(plan)).await.map(drop)
    }

    pub async fn clear_faults(&self) -> Result<()> {
        self.set_faults(&FaultPlan::default()).await
    }

    async fn fetch<T>(&self, method: Method, path: &[&str], body: Option<&impl Serialize>) -> Result<T>
    where
        T: serde::de::DeserializeOwned,
    {
        Ok(self.send(method, path, body).await?.json().await?)
    }

    async fn send(&self, method: Method, path: &[&str], body: Option<&impl Serialize>) -> Result<Response> {
        #[derive(Deserialize)]
        struct Problem {
            detail: String,
        }

        let mut url = Url::parse(&self.url).map_err(|_| ControlError::BadUrl)?;
        url.path_segments_mut().map_err(|()| ControlError::BadUrl)?.pop_if_empty().push("sandbox").extend(path);
        let mut request = self.client.request(method, url).bearer_auth(&self.key);
        if let Some(body) = body {
            request = request.json(body);
        }
        let response = request.send().await?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let detail = response.json().await.map_or_else(|_| status.to_string(), |problem: Problem| problem.detail);
        Err(ControlError::Refused { status: status.as_u16(), detail })
    }
}
