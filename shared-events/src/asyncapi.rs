//! The events as an AsyncAPI 3 document, for subscribers in other languages.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};
use utoipa::{PartialSchema, ToSchema};

use crate::envelope::Written;
use crate::{EventType, STREAM, source};

pub fn asyncapi() -> Value {
    let mut schemas = vec![("Envelope".into(), Written::schema())];
    Written::schemas(&mut schemas);
    let (mut channels, mut operations, mut messages) = (Map::new(), Map::new(), Map::new());
    for kind in EventType::ALL {
        let (name, data) = (kind.name(), kind.collect_schemas(&mut schemas));
        let channel = json!({
            "address": format!("checkout.{name}.{{order_id}}"),
            "parameters": {"order_id": {"$ref": "#/components/parameters/order_id"}},
            "messages": {name: {"$ref": format!("#/components/messages/{name}")}},
        });
        let operation = json!({
            "action": "send",
            "summary": kind.meaning(),
            "channel": {"$ref": format!("#/channels/{name}")},
            "tags": [{"name": kind.source()}],
        });
        channels.insert(name.into(), channel);
        operations.insert(name.into(), operation);
        messages.insert(name.into(), message(*kind, &data));
    }
    json!({
        "asyncapi": "3.0.0",
        "info": {
            "title": "kasir",
            "version": env!("CARGO_PKG_VERSION"),
            "description": format!(
                "CloudEvents 1.0 on the NATS JetStream stream {STREAM}. An event may come late, out of order or more \
                 than once; a repeat keeps its `id`. Ignore fields and types that you do not know."
            ),
        },
        "defaultContentType": "application/cloudevents+json",
        "channels": channels,
        "operations": operations,
        "components": {
            "parameters": {"order_id": {"description": "The order's id", "location": "$message.payload#/subject"}},
            "messages": messages,
            "schemas": BTreeMap::from_iter(schemas),
        },
    })
}

fn message(kind: EventType, data: &str) -> Value {
    let schema = |name| json!({"$ref": format!("#/components/schemas/{name}")});
    let mut own = json!({"specversion": {"const": "1.0"}, "type": {"const": kind}, "data": schema(data)});
    if kind.source() != source::ANY {
        own["source"] = json!({"const": kind.source()});
    }
    json!({
        "name": kind,
        "summary": kind.meaning(),
        "payload": {"allOf": [schema("Envelope"), {"type": "object", "properties": own}]},
    })
}
