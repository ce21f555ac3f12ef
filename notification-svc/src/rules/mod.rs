//! What is said about an order, and when each channel may carry it.
//!
//! Storing a notification answers order-svc. Delivery comes after, so no mail server can hold up an order.
//!
//! Nobody may hear "paid" after "cancelled". So a cancellation withdraws whatever is not delivered yet, and on each
//! channel an order has one attempt at a time: the cancellation waits until an attempt at "paid" has reported, or is
//! past the deadline at which its worker gives up. The price is that wait, after a crash.

mod delivery;
mod notification;
#[cfg(test)]
mod tests;

use std::ops::{Index, IndexMut};
use std::time::Duration;

use shared_events::{Event, EventType, Locale, Order, QueuedNotification, Step, Time, source};
use svc_runtime::{Anomaly, Input, Rules};

pub use self::delivery::{Delivery, DeliveryStatus, Outcome};
pub use self::notification::{Kind, Letter, Notification, Notifications};
use crate::wording;

type Turn<'a> = svc_runtime::Turn<'a, Attempt>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Channel {
    Email,
    Webhook,
}

impl Channel {
    pub const ALL: [Self; 2] = [Self::Email, Self::Webhook];
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct PerChannel<T> {
    pub email: T,
    pub webhook: T,
}

impl<T> Index<Channel> for PerChannel<T> {
    type Output = T;

    fn index(&self, channel: Channel) -> &T {
        match channel {
            Channel::Email => &self.email,
            Channel::Webhook => &self.webhook,
        }
    }
}

impl<T> IndexMut<Channel> for PerChannel<T> {
    fn index_mut(&mut self, channel: Channel) -> &mut T {
        match channel {
            Channel::Email => &mut self.email,
            Channel::Webhook => &mut self.webhook,
        }
    }
}

/// How many attempts this replica has under way. Each channel has its own limit, so a stalled one starves no other.
pub type InFlight = PerChannel<usize>;

/// One try at delivering one notification.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Attempt {
    pub ticket: Ticket,
    pub notification: Notification,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Ticket {
    pub kind: Kind,
    pub channel: Channel,
    /// The worker must send nothing from this time on. It also tells one attempt from the next.
    pub deadline: Time,
}

/// How an attempt ended.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Report {
    pub ticket: Ticket,
    pub outcome: Outcome,
}

#[derive(Clone, Debug)]
pub struct Policy {
    /// For orders that name no language.
    pub locale: Locale,
    /// The most attempts in flight on each channel that is set up.
    pub limits: PerChannel<Option<usize>>,
    /// How long one attempt may take.
    pub timeout: Duration,
    pub alert_after: Duration,
}

impl Rules for Policy {
    const SOURCE: &'static str = source::NOTIFICATION;

    type State = Notifications;
    type Shared = InFlight;
    type Command = Report;
    type Reply = ();
    type Job = Attempt;

    fn is_urgent(kind: EventType) -> bool {
        kind == EventType::OrderCancelled // It withdraws a "paid" that has yet to go out.
    }

    fn hears(kind: EventType) -> bool {
        matches!(kind, EventType::OrderPaid | EventType::OrderCancelled | EventType::OrderFulfilled)
    }

    fn concerns(event: &Event) -> bool {
        Kind::of(event).is_some()
    }

    fn step(_: Option<EventType>) -> Step {
        Step::SendNotification
    }

    fn decide(
        &self,
        state: &mut Option<Notifications>,
        in_flight: &mut InFlight,
        input: &Input<Report>,
        turn: &mut Turn,
    ) -> Result<(), Anomaly> {
        let news = input.event().and_then(|envelope| Kind::of(&envelope.event));
        if news.is_some() {
            state.get_or_insert_default();
        }
        let Some(told) = state else { return Ok(()) };

        let trouble_before = told.trouble();
        match (input, news) {
            (Input::Event(_), Some((kind, order))) => self.hear(told, kind, order, turn),
            (Input::Command(report), _) => told.record(report, turn),
            (Input::Retry(_), _) => told.deliveries_mut().for_each(|delivery| delivery.retry(turn.now)),
            (Input::Event(_) | Input::Timer, _) => {}
        }
        turn.rest();
        for channel in Channel::ALL {
            self.advance(told, channel, &mut in_flight[channel], turn);
        }
        told.0.iter_mut().for_each(Notification::forget_order_once_done);

        // A person who has dismissed a trouble is asked again only when there is something new.
        let was_refused = matches!(input, Input::Command(Report { outcome: Outcome::Refused(_), .. }));
        match told.trouble() {
            None => turn.clear(Step::SendNotification),
            same if same == trouble_before && !was_refused => {}
            Some(trouble) if trouble.is_refusal => turn.park(Step::SendNotification, trouble.anomaly),
            Some(trouble) => turn.raise(Step::SendNotification, trouble.anomaly),
        }
        Ok(())
    }
}

impl Policy {
    fn hear(&self, told: &mut Notifications, kind: Kind, order: &Order, turn: &mut Turn) {
        let queued = Event::NotificationQueued(QueuedNotification {
            notification_id: kind.id(turn.order_id).to_string(),
            kind: kind.event_type().name().into(),
        });
        if let Some(stored) = told.get(kind) {
            return turn.repeat(stored.version, queued);
        }
        if told.get(Kind::Cancelled).is_some() {
            return;
        }
        if kind == Kind::Cancelled {
            told.deliveries_mut().for_each(Delivery::withdraw);
        }
        let locale = order.locale.unwrap_or(self.locale);
        let email = self.limits.email.and(order.email.as_ref()).map(|_| Delivery::new(turn.now));
        let webhook = self.limits.webhook.map(|_| Delivery::new(turn.now));
        told.0.push(Notification {
            kind,
            version: turn.say(queued),
            created_at: turn.now,
            locale,
            subject: wording::subject(kind, order, locale),
            text: wording::summary(kind, order, locale),
            recipient: order.email.clone(),
            order: (email.is_some() || webhook.is_some()).then(|| Box::new(order.clone())),
            email,
            webhook,
            letter: None,
        });
    }

    /// Starts the channel's next attempt if it may, and sets the timer for whatever the channel waits for.
    fn advance(&self, told: &mut Notifications, channel: Channel, in_flight: &mut usize, turn: &mut Turn) {
        let mut is_taken = false;
        for notification in &mut told.0 {
            let alert_at = notification.created_at + self.alert_after;
            let Some(delivery) = notification.delivery_mut(channel) else { continue };
            delivery.catch_up(alert_at, turn);
            is_taken |= delivery.is_under_way();
        }
        let is_pending =
            |notification: &&mut Notification| notification.delivery(channel).is_some_and(Delivery::is_pending);
        let Some(notification) = told.0.iter_mut().find(is_pending).filter(|_| !is_taken) else { return };
        let (kind, created_at) = (notification.kind, notification.created_at);
        let Some(delivery) = notification.delivery_mut(channel) else { return };

        // A channel that is no longer set up has no limit: its worker refuses at once.
        let is_full = self.limits[channel].is_some_and(|limit| *in_flight >= limit);
        if delivery.is_due(turn.now) && is_full {
            delivery.make_way(created_at, turn);
        }
        if delivery.is_due(turn.now) && turn.has_room() {
            let ticket = Ticket { kind, channel, deadline: turn.now + self.timeout };
            delivery.start(ticket.deadline, turn);
            *in_flight += 1;
            turn.call(Attempt { ticket, notification: notification.clone() });
        } else if let Some(time) = delivery.next_attempt_at {
            turn.wake_by(time);
        }
    }
}
