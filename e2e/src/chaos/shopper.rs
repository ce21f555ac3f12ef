//! One shopper and the shop's backend: they follow a script, retry through any outage, and note what they are told.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use chrono::{TimeDelta, Utc};
use reqwest::RequestBuilder;
use sandbox_gateway::Control;
use serde::Deserialize;
use serde_json::json;
use shared_events::{Order, OrderId, Status};
use tokio::time::sleep;

use super::script::{Conduct, REFUND, Script, Sequel};
use crate::{Answer, Api};

const WAIT_SECONDS: u32 = 5;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(8);
const POLL_EVERY: Duration = Duration::from_millis(500);

/// The client's own record of one idempotency key.
#[derive(Clone, Debug)]
pub struct Record {
    pub key: String,
    pub script: Script,
    pub order_id: Option<OrderId>,
    /// The last that kasir told it.
    pub status: Option<Status>,
    /// The gateway took the shopper's payment by 3-D Secure or a code.
    pub paid_by_hand: bool,
    /// What kasir accepted after the order was paid.
    pub sequel: Sequel,
    pub retries: u32,
    /// An answer that broke the contract.
    pub complaint: Option<String>,
}

pub struct Shopper {
    api: Api,
    gateway: Control,
    record: Record,
}

impl Shopper {
    pub fn new(api: &Api, gateway: &Control, key: String, script: Script) -> Self {
        let (sequel, paid_by_hand) = (Sequel::Nothing, false);
        let record =
            Record { key, script, order_id: None, status: None, paid_by_hand, sequel, retries: 0, complaint: None };
        Self { api: api.clone(), gateway: gateway.clone(), record }
    }

    pub async fn shop(mut self) -> Record {
        self.record.complaint = self.follow_script().await.err().map(|error| format!("{error:#}"));
        self.record
    }

    async fn follow_script(&mut self) -> Result<()> {
        let Script { conduct, sequel, .. } = self.record.script;
        if conduct == Conduct::Cancels {
            let id = self.check_out(0).await?.order_id;
            self.cancel_as_shop(id).await?;
        }
        let mut order = self.check_out(WAIT_SECONDS).await?;
        while !order.has_outcome() {
            order = self.check_out(WAIT_SECONDS).await?;
        }
        let id = order.order_id;
        if order.is_undecided() {
            self.act(&order).await?;
        }
        while order.is_undecided() && sequel != Sequel::Nothing {
            sleep(POLL_EVERY).await;
            let answer = self.insist(|api| api.as_shop("GET", &format!("/orders/{id}"))).await;
            order = self.note(&answer)?;
        }
        if order.status == Status::Paid {
            self.follow_up(id, sequel).await?;
        }
        Ok(())
    }

    async fn check_out(&mut self, wait: u32) -> Result<Order> {
        let (key, body) = (self.record.key.clone(), self.record.script.checkout(&self.record.key));
        let answer = self.insist(|api| api.checkout_request(&key, &body, wait)).await;
        self.note(&answer)
    }

    async fn act(&mut self, order: &Order) -> Result<()> {
        let id = order.order_id;
        match self.record.script.conduct {
            Conduct::Pays => {}
            Conduct::PaysLate => {
                let moment = order.expires_at + TimeDelta::milliseconds(i64::from(id.0.as_bytes()[15]) - 128);
                sleep((moment - Utc::now()).to_std().unwrap_or_default()).await;
            }
            Conduct::CancelsThenPays => self.cancel_as_shop(id).await?,
            Conduct::Abandons => return Ok(self.gateway.abandon(id).await.map(drop)?),
            Conduct::WalksAway => return Ok(()),
            Conduct::IsDeclined | Conduct::Cancels => bail!("a plain card asked the shopper to act"),
        }
        match self.gateway.pay(id).await {
            Ok(_) => self.record.paid_by_hand = true,
            Err(error) if error.status() == Some(409) && self.record.script.conduct != Conduct::Pays => {}
            Err(error) => return Err(error).context("the shopper could not pay"),
        }
        Ok(())
    }

    /// It is refused if the order is paid by now.
    async fn cancel_as_shop(&mut self, id: OrderId) -> Result<()> {
        let answer = self.insist(|api| api.as_shop("POST", &format!("/orders/{id}/cancel"))).await;
        if answer.status == 409 { Ok(()) } else { self.note(&answer).map(drop) }
    }

    async fn follow_up(&mut self, id: OrderId, sequel: Sequel) -> Result<()> {
        let (path, body) = match sequel {
            Sequel::Nothing => return Ok(()),
            Sequel::Fulfil => (format!("/orders/{id}/fulfil"), json!({})),
            Sequel::FulfilOneShort => {
                let lines = self.record.script.lines.iter();
                let picked: Vec<_> = lines.map(|(id, _)| json!({"product_id": id, "quantity": 1})).collect();
                (format!("/orders/{id}/fulfil"), json!({"items": picked}))
            }
            Sequel::RefundPart => {
                (format!("/payments/{id}/refunds"), json!({"amount_cents": REFUND, "reason": "late"}))
            }
            Sequel::Cancel => (format!("/orders/{id}/cancel"), json!({})),
        };
        let (key, retries) = (self.record.key.clone(), self.record.retries);
        let answer = self.insist(|api| api.as_admin("POST", &path).header("idempotency-key", &key).json(&body)).await;
        let was_done_by_a_lost_try = self.record.retries > retries && answer.text.contains("already fulfilled");
        ensure!(matches!(answer.status, 200 | 202) || was_done_by_a_lost_try, "{path}: {}", answer.text);
        self.record.sequel = sequel;
        if sequel == Sequel::Cancel {
            self.record.status = Some(Status::Cancelled);
        }
        Ok(())
    }

    fn note(&mut self, answer: &Answer) -> Result<Order> {
        let order = Order::deserialize(&answer.body).with_context(|| format!("{} {}", answer.status, answer.text))?;
        let first = *self.record.order_id.get_or_insert(order.order_id);
        ensure!(first == order.order_id, "one key gave two orders, {first} and {}", order.order_id);
        if let Some(told @ (Status::Paid | Status::Cancelled)) = self.record.status.replace(order.status) {
            ensure!(told == order.status, "the order was {told}, and then {}", order.status);
        }
        Ok(order)
    }

    /// Sends the same request, to one replica after another, until one gives a real answer.
    async fn insist(&mut self, request: impl Fn(&Api) -> RequestBuilder) -> Answer {
        let mut failures = 0;
        loop {
            match self.api.try_send(request(&self.api).timeout(REQUEST_TIMEOUT)).await {
                Ok(answer) if !matches!(answer.status, 429 | 503) => return answer,
                _ => (failures, self.record.retries) = (failures + 1, self.record.retries + 1),
            }
            sleep(svc_runtime::backoff(failures, Duration::from_millis(100), Duration::from_secs(1))).await;
        }
    }
}
