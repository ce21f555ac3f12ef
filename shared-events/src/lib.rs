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
pub use step::{Step, StepStatus};
pub use trace::TraceParent;

pub type Time = chrono::DateTime<chrono::Utc>;
