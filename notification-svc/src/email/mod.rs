//! E-mail to the shopper.

mod smtp;
mod templates;

use std::sync::Arc;

use anyhow::{Context, Result};
use lettre::Message;
use lettre::message::header::{HeaderName, HeaderValue};
use lettre::message::{Mailbox, MultiPart};
use shared_events::Order;

use self::smtp::Smtp;
pub use self::templates::Templates;
use self::templates::{Composed, Draft};
use crate::rules::{Letter, Notification, Outcome};

pub struct Mailer {
    smtp: Smtp,
    writer: Arc<Writer>,
}

struct Writer {
    from: Mailbox,
    templates: Templates,
}

impl Mailer {
    pub fn new(url: &str, from: Mailbox, templates: Templates) -> Result<Self> {
        Ok(Self { smtp: Smtp::new(url, from.email.domain())?, writer: Arc::new(Writer { from, templates }) })
    }

    pub async fn send(&self, notification: Notification, order: Box<Order>) -> Outcome {
        // A shop's template may be slow, and this thread also serves checkouts.
        let writer = self.writer.clone();
        let written = tokio::task::spawn_blocking(move || writer.write(&notification, &order)).await;
        match written.unwrap_or_else(|panic| Err(panic.into())) {
            Ok((message, letter)) => self.smtp.send(&message).await.err().unwrap_or(Outcome::Delivered(Some(letter))),
            Err(error) => Outcome::Refused(format!("{error:#}")),
        }
    }
}

impl Writer {
    fn write(&self, notification: &Notification, order: &Order) -> Result<(Message, Letter)> {
        let &Notification { kind, locale, ref subject, ref text, ref recipient, created_at, .. } = notification;
        let to = recipient.as_deref().unwrap_or_default().parse().context("mail cannot be sent to this address")?;
        let Composed { letter, html } = self.templates.compose(&Draft { kind, locale, subject, text, order })?;
        let header = |name, value: String| HeaderValue::new(HeaderName::new_from_ascii_str(name), value);
        let message = Message::builder()
            .from(self.from.clone())
            .to(Mailbox::new(None, to))
            .subject(&letter.subject)
            // A repeat is the same message, and an inbox sorted by date shows the outcomes in their true order.
            .message_id(Some(format!("<{}@{}>", kind.id(order.order_id), self.from.email.domain())))
            .date(created_at.into())
            .raw_header(header("Auto-Submitted", "auto-generated".into()))
            .raw_header(header("Content-Language", locale.to_string()))
            .multipart(MultiPart::alternative_plain_html(letter.text.clone(), html))?;
        Ok((message, letter))
    }
}
