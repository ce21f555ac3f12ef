//! Sending webhooks, well or badly, as the fault plan says.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, ensure};
use reqwest::{StatusCode, Url, header};
use tokio::{sync::Semaphore, task::JoinHandle};

use crate::{
    faults::WebhookMode,
    midtrans,
    payment::{Change, Gateway, Method, Payment, Status, Topic, now},
    server::App,
    stripe,
};

const TIMEOUT: Duration = Duration::from_secs(10);
const RETRY_DELAYS_MS: [u64; 4] = [250, 1_000, 4_000, 15_000];
const MAX_IN_FLIGHT: usize = 256;
/// Changes whose webhooks may be waiting. Later ones are dropped, so that a dead receiver cannot fill the memory.
const MAX_BACKLOG: usize = 50_000;

pub struct Endpoint {
    client: reqwest::Client,
    stripe: Url,
    midtrans: Url,
    secret: String,
    in_flight: Semaphore,
    backlog: Arc<Semaphore>,
}

impl Endpoint {
    pub fn new(base: &str, secret: String) -> anyhow::Result<Self> {
        ensure!(!secret.is_empty(), "the sandbox's webhook secret is empty");
        let url = |gateway| {
            Url::parse(&format!("{}/webhooks/{gateway}", base.trim_end_matches('/')))
                .ok()
                .filter(|url| matches!(url.scheme(), "http" | "https"))
                .context("the sandbox's webhook base is not an http or https URL")
        };
        Ok(Self {
            stripe: url("stripe")?,
            midtrans: url("midtrans")?,
            client: crate::http_client(base, TIMEOUT)?,
            secret,
            in_flight: Semaphore::new(MAX_IN_FLIGHT),
            backlog: Arc::new(Semaphore::new(MAX_BACKLOG)),
        })
    }

    /// One attempt, freshly signed.
    pub async fn post(&self, app: &App, payment: &Payment, topic: Topic) -> reqwest::Result<StatusCode> {
        let _turn = self.in_flight.acquire().await;
        let request = match payment.gateway {
            Gateway::Stripe => {
                let body = stripe::event(payment, topic);
                let signature = stripe::signature(&self.secret, &body, now());
                self.client.post(self.stripe.clone()).header("stripe-signature", signature).body(body)
            }
            Gateway::Midtrans => {
                self.client.post(self.midtrans.clone()).body(midtrans::notification(payment, &app.key))
            }
        };
        let response = request.header(header::CONTENT_TYPE, "application/json").send().await?;
        let status = response.status();
        // Reading to the end lets the connection be used again.
        let _ = response.bytes().await;
        if status.is_success() {
            app.stats.lock().unwrap().webhooks_delivered += 1;
        }
        Ok(status)
    }

    async fn deliver(&self, app: &App, payment: &Payment, topic: Topic) {
        let mut delays = RETRY_DELAYS_MS.into_iter();
        // Boxed, so that a waiting webhook does not carry room for a request.
        while !Box::pin(self.post(app, payment, topic)).await.is_ok_and(|status| status.is_success()) {
            let Some(delay) = delays.next() else {
                app.stats.lock().unwrap().webhooks_given_up += 1;
                return;
            };
            tokio::time::sleep(Duration::from_millis(delay)).await;
        }
    }
}

impl App {
    /// Starts sending a change's webhooks. Gives their task if the reply should wait for it.
    pub fn announce(self: &Arc<Self>, change: Change) -> Option<JoinHandle<Option<()>>> {
        let endpoint = self.endpoint.as_ref().filter(|_| !change.topics.is_empty())?;
        let (mode, _) = self.faults.webhook_mode();
        if mode == WebhookMode::None {
            return None;
        }
        let Ok(place) = endpoint.backlog.clone().try_acquire_owned() else {
            self.stats.lock().unwrap().webhooks_given_up += change.topics.len() as u64;
            return None;
        };
        let app = self.clone();
        let task = self.tasks.spawn(async move {
            app.send(change, mode).await;
            drop(place);
        });
        (mode == WebhookMode::BeforeReply).then_some(task)
    }

    pub async fn announce_before_reply(self: &Arc<Self>, change: Change) {
        if let Some(task) = self.announce(change) {
            let _ = tokio::time::timeout(TIMEOUT, task).await;
        }
    }

    async fn send(&self, Change { payment, topics }: Change, mut mode: WebhookMode) {
        let Some(endpoint) = &self.endpoint else { return };
        while mode == WebhookMode::Hold {
            let plan_replaced;
            (mode, plan_replaced) = self.faults.webhook_mode();
            if mode == WebhookMode::Hold {
                plan_replaced.cancelled().await;
            }
        }
        for topic in topics {
            for _ in 0..if mode == WebhookMode::Repeat { 3 } else { 1 } {
                endpoint.deliver(self, &payment, topic).await;
            }
            if mode == WebhookMode::Reorder
                && let Some((earlier, topic)) = earlier(&payment, topic)
            {
                endpoint.deliver(self, &earlier, topic).await;
            }
        }
    }
}

/// The news that came before this, if there was any.
fn earlier(payment: &Payment, topic: Topic) -> Option<(Payment, Topic)> {
    let status = match (topic, payment.gateway, payment.state.status) {
        (Topic::Refund(number), ..) if payment.refunds[number].status != payment.first_refund_status() => {
            return Some((payment.with_refunds_ended([number], payment.first_refund_status()).payment, topic));
        }
        (Topic::Refund(_), ..) => return Some((Payment { refunds: Vec::new(), ..payment.clone() }, Topic::Payment)),
        (_, Gateway::Midtrans, Status::AwaitingShopper | Status::Declined) => return None,
        (_, Gateway::Midtrans, _) => Status::AwaitingShopper,
        (_, _, Status::Paid | Status::Abandoned) if payment.state.method == Some(Method::ThreeDSecure) => {
            Status::AwaitingShopper
        }
        (_, Gateway::Stripe, _) => Status::Unconfirmed,
    };
    Some((payment.rewound(status), Topic::Payment))
}
