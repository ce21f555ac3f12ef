//! One span for each new event, and one for each outside call.
//!
//! A batch mixes many orders, so no span is ever current. Instead an event's span id derives from the event's id, and
//! its parent's from its `causationid`: any replica can place a span once it has committed it, with nothing in memory.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::SystemTime;

use anyhow::Result;
use opentelemetry::trace::{SpanContext, SpanId, SpanKind, Status, TraceFlags, TraceState};
use opentelemetry::{InstrumentationScope, KeyValue};
use opentelemetry_sdk::trace::SpanData;
use shared_events::{Envelope, EventType, OrderId, StepStatus, Time, TraceParent, source};
use uuid::Uuid;

use super::export::Queue;
use crate::Context;

#[derive(Clone)]
pub struct Tracer(Arc<Queue>);

/// An outside call in flight.
pub struct CallSpan {
    tracer: Tracer,
    /// Boxed, so that a worker's task is no larger for it when tracing is off.
    span: Box<SpanData>,
}

impl Tracer {
    /// None without a collector.
    pub fn start(context: &Context, service: &'static str) -> Result<Option<Self>> {
        let start = |collector| Ok(Self(Arc::new(Queue::start(context, service, collector)?)));
        context.shop.collector.as_ref().map(start).transpose()
    }

    /// Records the events that were decided `now` and have just been committed. Repeats keep an earlier time.
    ///
    /// A span starts when its cause was decided, so that it covers the outbox, the broker and the queue.
    pub fn events(&self, heard: &[&Envelope], said: &[Envelope], now: Time, joined: impl Fn(OrderId) -> TraceParent) {
        let causes: HashMap<Uuid, Time> = heard.iter().map(|event| (event.id, event.time)).collect();
        let mut seen = HashSet::new();
        for event in said.iter().filter(|event| event.time == now && event.traceparent.sampled && seen.insert(event.id))
        {
            self.0.push(|| {
                let (kind, (step, status)) = (event.event.kind(), event.event.progress());
                let parent = match kind {
                    EventType::OrderCreated => callers_span(event.order_id, joined(event.order_id)),
                    _ => cause_span(event.order_id, event.traceparent, event.causation_id),
                };
                let started = event.causation_id.and_then(|cause| causes.get(&cause)).map_or(now, |at| now.min(*at));
                let mut span = span(kind.name().into(), event.order_id, event.traceparent, parent, started.into());
                span.attributes.extend([
                    KeyValue::new("cloudevents.event_id", event.id.to_string()),
                    KeyValue::new("kasir.step", <&str>::from(step)),
                    KeyValue::new("kasir.status", <&str>::from(status)),
                ]);
                if status == StepStatus::Failed {
                    span.status = Status::error(kind.name());
                }
                SpanData { span_kind: SpanKind::Producer, ..span }
            });
        }
    }

    /// None if the order's trace is not sampled.
    pub fn call(&self, name: String, order_id: OrderId, trace: TraceParent, cause: Option<Uuid>) -> Option<CallSpan> {
        trace.sampled.then(|| {
            let (own, parent) = (trace.span_for(Uuid::new_v4()), cause_span(order_id, trace, cause));
            let span = Box::new(span(name.into(), order_id, own, parent, SystemTime::now()));
            CallSpan { tracer: self.clone(), span }
        })
    }
}

impl CallSpan {
    pub fn end(self, failure: Option<&str>) {
        let status = failure.map_or(Status::Unset, |why| Status::error(why.to_owned()));
        self.tracer.0.push(|| SpanData { end_time: SystemTime::now(), status, ..*self.span });
    }
}

/// None if the caller sent no `traceparent`, which makes `order.created` the root.
fn callers_span(order_id: OrderId, joined: TraceParent) -> SpanId {
    if joined == TraceParent::of(order_id) { SpanId::INVALID } else { joined.span_id.into() }
}

/// What a timer, a webhook or a person set off has no cause, and goes under `order.created`.
fn cause_span(order_id: OrderId, trace: TraceParent, cause: Option<Uuid>) -> SpanId {
    trace.span_for(cause.unwrap_or_else(|| order_id.event_id(source::ORDER, 1))).span_id.into()
}

fn span(name: Cow<'static, str>, order_id: OrderId, own: TraceParent, parent: SpanId, start: SystemTime) -> SpanData {
    let (trace_id, span_id) = (own.trace_id.into(), own.span_id.into());
    SpanData {
        span_context: SpanContext::new(trace_id, span_id, TraceFlags::SAMPLED, false, TraceState::NONE),
        parent_span_id: parent,
        parent_span_is_remote: parent != SpanId::INVALID,
        span_kind: SpanKind::Client,
        name,
        start_time: start,
        end_time: SystemTime::now(),
        attributes: vec![KeyValue::new("kasir.order_id", order_id.to_string())],
        dropped_attributes_count: 0,
        events: Default::default(),
        links: Default::default(),
        status: Status::Unset,
        instrumentation_scope: InstrumentationScope::builder("kasir").build(),
    }
}
