//! The contract between kasir's services: events, ids and money. No I/O.

mod asyncapi;
mod envelope;
mod event;
pub mod facts;
mod id;
mod money;
mod order;
mod payload;
mod step;
mod trace;

use std::borrow::Cow;
use std::fmt::Display;
use std::str::FromStr;

pub use asyncapi::asyncapi;
pub use envelope::{Envelope, STREAM, Unreadable, order_subject};
pub use event::{Event, EventType, source};
pub use id::OrderId;
pub use money::{Cents, Currency, Overflow, Percent};
pub use order::{
    CancelDetail, CancelReason, DEFAULT_HUB, Delivery, Line, LineFault, Locale, Metadata, NextAction, Order, Status,
    Window,
};
pub use payload::*;
use serde::{Deserialize, Deserializer};
pub use step::{Step, StepStatus};
pub use trace::TraceParent;

pub type Time = chrono::DateTime<chrono::Utc>;

/// Deserialises a string through `FromStr`, without copying it where it can be borrowed.
fn parse_text<'de, D: Deserializer<'de>, T: FromStr<Err: Display>>(deserializer: D) -> Result<T, D::Error> {
    #[derive(Deserialize)]
    struct Text<'a>(#[serde(borrow)] Cow<'a, str>);
    Text::deserialize(deserializer)?.0.parse().map_err(serde::de::Error::custom)
}
