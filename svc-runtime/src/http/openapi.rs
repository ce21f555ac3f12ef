//! `GET /openapi.json`: what the services' routes declare, and what they all have in common.

use anyhow::{Result, ensure};
use axum::Router;
use axum::http::header;
use axum::routing::get;
use bytes::Bytes;
use serde_json::{Map, Value, json};
use utoipa::OpenApi;

use super::Problem;
use super::check::LONGEST_ID;
use super::extract::{LARGEST_BODY, LONGEST_KEY};
use super::page::{LARGEST_SIZE, USUAL_SIZE};
use crate::Description;

const PROBLEM: &str = "#/components/schemas/Problem";

#[derive(OpenApi)]
#[openapi(paths(super::health::alive, super::health::ready, crate::telemetry::scrape::metrics, serve))]
#[openapi(components(schemas(Problem)))]
struct EveryProcess;

pub fn routes(services: &[Description]) -> Result<Router> {
    let document = Bytes::from(serde_json::to_vec(&document(services)?)?);
    Ok(Router::new().route("/openapi.json", get(move || serve(document))))
}

/// Read this document
#[utoipa::path(get, path = "/openapi.json", operation_id = "get_openapi",
    responses((status = 200, description = "The routes that this process serves", body = Object)))]
async fn serve(document: Bytes) -> ([(header::HeaderName, &'static str); 1], Bytes) {
    ([(header::CONTENT_TYPE, "application/json")], document)
}

fn document(services: &[Description]) -> Result<Value> {
    let (mut paths, mut schemas) = (Map::new(), Map::new());
    let parts = services.iter().map(|service| (service.source, (service.api)()));
    for (tag, part) in parts.chain([("process", EveryProcess::openapi())]) {
        let mut part = serde_json::to_value(part)?;
        for (path, mut operations) in take_object(&mut part["paths"]) {
            operations.as_object_mut().into_iter().flat_map(Map::values_mut).for_each(|it| complete(it, tag));
            paths.insert(path, operations);
        }
        for (name, schema) in take_object(&mut part["components"]["schemas"]) {
            ensure!(*schemas.entry(&name).or_insert(schema.clone()) == schema, "two schemas are named {name}");
        }
    }
    let key = |description| json!({"type": "http", "scheme": "bearer", "description": description});
    Ok(json!({
        "openapi": "3.1.0",
        "info": {
            "title": "kasir",
            "version": env!("CARGO_PKG_VERSION"),
            "description": "A `_cents` field is an integer in the currency's ISO 4217 minor unit; IDR amounts are \
                multiples of 100. Integers are written without a decimal point. Text may not be blank or have \
                control characters, and an id may not start or end with a space. \
                An empty query parameter counts as left out. Errors are RFC 9457 problems.",
        },
        "paths": paths,
        "components": {
            "schemas": schemas,
            "responses": problems(),
            "securitySchemes": {
                "api": key("`KASIR_API_KEY`, for the shop's backend"),
                "admin": key("`KASIR_ADMIN_KEY`, for operators"),
            },
        },
    }))
}

fn take_object(value: &mut Value) -> Map<String, Value> {
    value.as_object_mut().map(std::mem::take).unwrap_or_default()
}

fn problems() -> Map<String, Value> {
    let too_large = format!("The body is over {LARGEST_BODY} bytes");
    let meanings = [
        ("400", "A header, a parameter or the body cannot be read"),
        ("401", "The key is missing or not known"),
        ("403", "This needs the admin key"),
        ("404", "There is no such thing"),
        ("408", "The body took too long to arrive"),
        ("413", &too_large),
        ("422", "A field makes no sense, or the idempotency key was used for a different request"),
        ("500", "The request failed; the cause is in kasir's log"),
        ("503", "kasir is overloaded or a dependency is away; send the same request again after `Retry-After`"),
    ];
    let content = json!({"application/problem+json": {"schema": {"$ref": PROBLEM}}});
    let response = |(status, meaning): (&str, _)| (status.into(), json!({"description": meaning, "content": content}));
    let mut problems = Map::from_iter(meanings.map(response));
    problems["503"]["headers"] = json!({"Retry-After": {"description": "Seconds", "schema": {"type": "integer"}}});
    problems
}

/// Adds what follows from the extractors that every route uses.
fn complete(operation: &mut Value, tag: &str) {
    let parameters = operation.get_mut("parameters").and_then(Value::as_array_mut);
    let parameters = parameters.map(Vec::as_mut_slice).unwrap_or_default();
    parameters.iter_mut().for_each(limit);
    let (has_parameters, names_one) = (!parameters.is_empty(), parameters.iter().any(|it| it["in"] == "path"));
    let has_body = operation.get("requestBody").is_some();
    let needs = |key| operation.get("security").is_some_and(|security| security[0].get(key).is_some());
    let (needs_api, needs_admin) = (needs("api"), needs("admin"));
    let has_key = needs_api || needs_admin;

    // A body that may be left out may not be `null`, which is how utoipa reads `Option`.
    if let Some(schema) = operation.pointer_mut("/requestBody/content/application~1json/schema")
        && schema["oneOf"][1]["type"] == "null"
    {
        *schema = schema["oneOf"][0].take();
    }
    operation["tags"] = json!([tag]);
    if !needs_admin {
        operation["security"] = if needs_api { json!([{"api": []}, {"admin": []}]) } else { json!([]) };
    }
    let responses = &mut operation["responses"];
    for response in responses.as_object_mut().into_iter().flat_map(Map::values_mut) {
        if response.pointer("/content/application~1json/schema/$ref").is_some_and(|schema| schema == PROBLEM) {
            response["content"] = json!({"application/problem+json": response["content"]["application/json"]});
        }
        if let Some(schema) = response.pointer_mut("/content/text~1event-stream/schema") {
            let data = json!({"type": "string", "contentMediaType": "application/json", "contentSchema": schema});
            *schema = json!({"type": "object", "properties": {"id": {"type": "string"}, "data": data}});
        }
    }
    for (statuses, apply) in [
        (&["400", "422"][..], has_parameters || has_body),
        (&["401"], has_key),
        (&["403"], needs_admin),
        (&["404"], names_one),
        (&["408", "413"], has_body),
        (&["500", "503"], has_key || has_body),
    ] {
        for status in statuses.iter().filter(|_| apply) {
            if responses.get(status).is_none() {
                responses[status] = json!({"$ref": format!("#/components/responses/{status}")});
            }
        }
    }
}

fn limit(parameter: &mut Value) {
    if parameter["in"] == "query" {
        parameter["allowEmptyValue"] = true.into();
    }
    let is_text = parameter["schema"]["type"] == "string" && parameter["schema"].get("format").is_none();
    parameter["schema"] = match (parameter["in"].as_str(), parameter["name"].as_str()) {
        (_, Some("limit")) => json!({"type": "integer", "minimum": 1, "maximum": LARGEST_SIZE, "default": USUAL_SIZE}),
        (_, Some("Idempotency-Key")) => json!({"type": "string", "minLength": 1, "maxLength": LONGEST_KEY}),
        (_, Some("hub_id")) | (Some("path"), _) if is_text => {
            json!({"type": "string", "minLength": 1, "maxLength": LONGEST_ID})
        }
        _ => return,
    };
}
