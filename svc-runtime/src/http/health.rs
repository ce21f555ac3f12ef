use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::routing::get;
use serde_json::{Value, json};

use super::{Json, Problem, Reply};
use crate::Context;

const DATABASE_TIMEOUT: Duration = Duration::from_secs(2);

pub fn routes(contexts: Vec<Context>) -> Router {
    Router::new().route("/healthz", get(alive)).route("/readyz", get(ready)).with_state(contexts.into())
}

/// Tell whether the process runs
#[utoipa::path(get, path = "/healthz", responses((status = 200, description = "It does", body = Object)))]
pub async fn alive() -> Json<Value> {
    Json(json!({"status": "alive"}))
}

/// Tell whether the process can reach PostgreSQL and NATS
#[utoipa::path(get, path = "/readyz", responses(
    (status = 200, description = "It can", body = Object),
    (status = 503, description = "`detail` names what is missing", body = Problem)))]
pub async fn ready(State(contexts): State<Arc<[Context]>>) -> Reply<Value> {
    let missing = futures::future::join_all(contexts.iter().map(missing)).await.concat();
    if missing.is_empty() {
        Ok(Json(json!({"status": "ready"})))
    } else {
        Err(Problem::unavailable(format!("not reachable: {}", missing.join(", "))))
    }
}

async fn missing(context: &Context) -> Vec<String> {
    let missing = dependencies(context).await.into_iter().filter(|(_, is_there)| !is_there);
    missing.map(|(dependency, _)| format!("{dependency} from {}-svc", context.name)).collect()
}

/// What a service needs, and whether it can reach each.
pub async fn dependencies(context: &Context) -> [(&'static str, bool); 2] {
    let ping = tokio::time::timeout(DATABASE_TIMEOUT, context.pool.acquire()).await;
    [("PostgreSQL", matches!(ping, Ok(Ok(_)))), ("NATS", context.broker.is_ready())]
}
