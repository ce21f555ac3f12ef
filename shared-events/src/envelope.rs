//! The CloudEvents 1.0 envelope, and the subject that it travels on.

use std::borrow::Cow;

use serde::{Deserialize, Serialize, Serializer};
use serde_json::value::RawValue;
use utoipa::ToSchema;
use uuid::Uuid;

use crate::{Event, EventType, OrderId, Step, Time, TraceParent};

pub const STREAM: &str = "CHECKOUT";

/// The subject pattern that matches every event of one order.
pub fn order_subject(order_id: OrderId) -> String {
    format!("checkout.*.*.{order_id}")
}

impl EventType {
    pub fn subject(self, order_id: OrderId) -> String {
        ["checkout.", self.name(), ".", order_id.0.hyphenated().encode_lower(&mut Uuid::encode_buffer())].concat()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Envelope {
    /// The event's idempotency key. A repeat keeps it.
    pub id: Uuid,
    pub source: Cow<'static, str>,
    pub order_id: OrderId,
    pub time: Time,
    /// Counts the source's events for this order from 1. `step.*` reports are not counted, and carry 0.
    pub version: u32,
    pub causation_id: Option<Uuid>,
    pub traceparent: TraceParent,
    pub event: Event,
}

#[derive(Debug, thiserror::Error)]
#[error("unreadable event: {0}")]
pub struct Unreadable(#[from] serde_json::Error);

/// A CloudEvents 1.0 envelope, in structured mode.
#[derive(Serialize, ToSchema)]
pub(crate) struct Written<'a> {
    specversion: &'static str,
    /// The event's idempotency key. A repeat keeps it.
    id: Uuid,
    /// The service that announced it.
    source: &'a str,
    #[schema(value_type = String)]
    r#type: EventType,
    subject: OrderId,
    #[schema(value_type = String, format = DateTime)]
    time: Time,
    step: Step,
    /// Counts the source's events for this order from 1. `step.*` reports carry 0.
    version: u32,
    /// The `id` of the event that led to this one.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    causationid: Option<Uuid>,
    /// The event's own span, as W3C Trace Context.
    #[schema(value_type = String, pattern = "^00-[0-9a-f]{32}-[0-9a-f]{16}-0[01]$")]
    traceparent: TraceParent,
    #[schema(value_type = Object)]
    data: &'a Event,
}

#[derive(Deserialize)]
struct Read<'a> {
    id: Uuid,
    #[serde(borrow)]
    source: Cow<'a, str>,
    #[serde(borrow)]
    r#type: Cow<'a, str>,
    subject: OrderId,
    time: Time,
    version: u32,
    causationid: Option<Uuid>,
    traceparent: Option<TraceParent>,
    #[serde(borrow)]
    data: &'a RawValue,
}

impl Envelope {
    /// None for a type that this release does not know, whatever the rest of the message looks like.
    pub fn read(json: &[u8]) -> Result<Option<Self>, Unreadable> {
        #[derive(Deserialize)]
        struct OnlyType {
            r#type: String,
        }
        let is_foreign =
            || serde_json::from_slice(json).is_ok_and(|e: OnlyType| EventType::from_name(&e.r#type).is_none());

        let read: Read = match serde_json::from_slice(json) {
            Ok(read) => read,
            Err(_) if is_foreign() => return Ok(None),
            Err(error) => return Err(error.into()),
        };
        let Some(kind) = EventType::from_name(&read.r#type) else { return Ok(None) };
        let event = kind.read(read.data)?;
        if event.order().is_some_and(|order| order.order_id != read.subject) {
            return Err(Unreadable(serde::de::Error::custom("its subject is not the order that it carries")));
        }
        Ok(Some(Self {
            id: read.id,
            source: if read.source == kind.source() { kind.source().into() } else { read.source.into_owned().into() },
            order_id: read.subject,
            time: read.time,
            version: read.version,
            causation_id: read.causationid,
            traceparent: read.traceparent.unwrap_or_else(|| TraceParent::of(read.subject)),
            event,
        }))
    }

    pub fn to_json(&self) -> String {
        let mut json = Vec::with_capacity(1024);
        serde_json::to_writer(&mut json, self).expect("an envelope is plain data");
        String::from_utf8(json).expect("JSON is UTF-8")
    }

    pub fn subject(&self) -> String {
        self.event.kind().subject(self.order_id)
    }
}

impl Serialize for Envelope {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let written = Written {
            specversion: "1.0",
            id: self.id,
            source: &self.source,
            r#type: self.event.kind(),
            subject: self.order_id,
            time: self.time,
            step: self.event.progress().0,
            version: self.version,
            causationid: self.causation_id,
            traceparent: self.traceparent,
            data: &self.event,
        };
        written.serialize(serializer)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    const ORDER: &str = "01940000-0000-7000-8000-000000000001";

    fn released() -> Value {
        json!({
            "specversion": "1.0", "id": "0a000000-0000-5000-8000-00000000000b", "source": "inventory-svc",
            "type": "stock.released", "subject": ORDER, "time": "2027-01-02T03:04:05Z", "step": "RESERVE_STOCK",
            "version": 2, "traceparent": "00-01940000000070008000000000000001-800000000000000b-01", "data": {},
        })
    }

    fn read(json: &Value) -> Result<Option<Envelope>, Unreadable> {
        Envelope::read(json.to_string().as_bytes())
    }

    #[test]
    fn an_event_is_written_as_it_was_read() {
        let envelope = read(&released()).unwrap().unwrap();
        assert_eq!(serde_json::from_str::<Value>(&envelope.to_json()).unwrap(), released());
        assert_eq!(envelope.subject(), format!("checkout.stock.released.{ORDER}"));
    }

    #[test]
    fn unknown_fields_and_types_are_ignored() {
        let mut newer = released();
        newer["colour"] = json!("red");
        newer["data"]["weight"] = json!(3);
        assert_eq!(read(&newer).unwrap(), read(&released()).unwrap());
        assert_eq!(read(&json!({"type": "points.earned", "id": 7})).unwrap(), None);
    }

    #[test]
    fn a_known_type_with_the_wrong_data_is_unreadable() {
        let mut broken = released();
        broken["type"] = json!("stock.reserved");
        assert!(read(&broken).unwrap_err().to_string().contains("hub_id"));
    }
}
