//! What is stored about an order.

use serde::{Deserialize, Serialize};
use shared_events::{Event, EventType, Line, Locale, Order, OrderId, Time};
use svc_runtime::Anomaly;
use uuid::Uuid;

use super::delivery::Alarm;
use super::{Channel, Delivery, Outcome, Report, Turn};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Paid,
    Cancelled,
    /// Fulfilled, but not in full.
    Missing,
}

impl Kind {
    /// What an event gives the shopper to hear, if anything.
    pub fn of(event: &Event) -> Option<(Self, &Order)> {
        match event {
            Event::OrderPaid(order) => Some((Self::Paid, order)),
            Event::OrderCancelled(order) => Some((Self::Cancelled, order)),
            Event::OrderFulfilled(order) if order.items.iter().any(Line::is_short) => Some((Self::Missing, order)),
            _ => None,
        }
    }

    pub fn event_type(self) -> EventType {
        match self {
            Self::Paid => EventType::OrderPaid,
            Self::Cancelled => EventType::OrderCancelled,
            Self::Missing => EventType::OrderFulfilled,
        }
    }

    /// The id of an order's notification of this kind. It is derived, so it outlives even a restore from a backup.
    pub fn id(self, order_id: OrderId) -> Uuid {
        order_id.event_id(self.event_type().name(), 0)
    }
}

/// An order's notifications, oldest first. There is at most one of each kind.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Notifications(pub Vec<Notification>);

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Notification {
    pub kind: Kind,
    /// That of its `notification.queued`.
    pub version: u32,
    #[serde(with = "chrono::serde::ts_microseconds")]
    pub created_at: Time,
    pub locale: Locale,
    pub subject: String,
    pub text: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub recipient: Option<String>,
    /// Kept only while some channel may need it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub order: Option<Box<Order>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub email: Option<Delivery>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub webhook: Option<Delivery>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub letter: Option<Letter>,
}

/// The words of an e-mail that a mail server has accepted.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Letter {
    pub subject: String,
    pub text: String,
    /// Why the shop's own templates could not be used.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub template_error: Option<String>,
}

/// What a person should be shown about an order.
#[derive(PartialEq, Eq)]
pub(super) struct Trouble {
    pub anomaly: Anomaly,
    pub is_refusal: bool,
}

impl Notifications {
    pub fn get(&self, kind: Kind) -> Option<&Notification> {
        self.0.iter().find(|notification| notification.kind == kind)
    }

    pub(super) fn deliveries_mut(&mut self) -> impl Iterator<Item = &mut Delivery> {
        self.0.iter_mut().flat_map(|notification| notification.email.iter_mut().chain(&mut notification.webhook))
    }

    pub(super) fn record(&mut self, Report { ticket, outcome }: &Report, turn: &Turn) {
        let Some(notification) = self.0.iter_mut().find(|notification| notification.kind == ticket.kind) else {
            return;
        };
        if let Outcome::Delivered(Some(letter)) = outcome {
            notification.letter.get_or_insert_with(|| letter.clone());
        }
        if let Some(delivery) = notification.delivery_mut(ticket.channel) {
            delivery.record(ticket.deadline, outcome, turn);
        }
    }

    /// An order has one entry in the list of parked work. A refusal names it, since that will not pass by itself.
    pub(super) fn trouble(&self) -> Option<Trouble> {
        let mut alarms = Vec::new();
        for (notification, channel) in self.0.iter().flat_map(|told| Channel::ALL.map(|channel| (told, channel))) {
            let Some(Delivery { alarm: Some(alarm), last_error, .. }) = notification.delivery(channel) else {
                continue;
            };
            let (cause, problem) = match (alarm, channel) {
                (Alarm::Refused, Channel::Email) => ("email_refused", "e-mail was refused"),
                (Alarm::Refused, Channel::Webhook) => ("webhook_refused", "webhook was refused"),
                (Alarm::Overdue, Channel::Email) => ("email_overdue", "e-mail is overdue"),
                (Alarm::Overdue, Channel::Webhook) => ("webhook_overdue", "webhook is overdue"),
            };
            let why = last_error.as_deref().unwrap_or("it is waiting behind other messages");
            alarms.push((*alarm, cause, format!("the {} {problem}: {why}", notification.kind.event_type())));
        }
        alarms.sort();
        let reasons: Vec<&str> = alarms.iter().map(|(.., reason)| reason.as_str()).collect();
        let &(gravest, cause, _) = alarms.first()?;
        Some(Trouble { anomaly: Anomaly::new(cause, reasons.join("; ")), is_refusal: gravest == Alarm::Refused })
    }
}

impl Notification {
    pub fn delivery(&self, channel: Channel) -> Option<&Delivery> {
        match channel {
            Channel::Email => self.email.as_ref(),
            Channel::Webhook => self.webhook.as_ref(),
        }
    }

    pub(super) fn delivery_mut(&mut self, channel: Channel) -> Option<&mut Delivery> {
        match channel {
            Channel::Email => self.email.as_mut(),
            Channel::Webhook => self.webhook.as_mut(),
        }
    }

    pub(super) fn forget_order_once_done(&mut self) {
        if !self.email.iter().chain(&self.webhook).any(Delivery::is_open) {
            self.order = None;
        }
    }
}
