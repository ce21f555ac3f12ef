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
    Router::new()
        .route("/healthz", get(async || Json(json!({"status": "alive"}))))
        .route("/readyz", get(ready))
        .with_state(contexts.into())
}

async fn ready(State(contexts): State<Arc<[Context]>>) -> Reply<Value> {
    let missing = futures::future::join_all(contexts.iter().map(missing)).await.concat();
    if missing.is_empty() {
        Ok(Json(json!({"status": "ready"})))
    } else {
        Err(Problem::unavailable(format!("not reachable: {}", missing.join(", "))))
    }
}

async fn missing(context: &Context) -> Vec<String> {
    let ping = tokio::time::timeout(DATABASE_TIMEOUT, context.pool.acquire()).await;
    let dependencies = [("PostgreSQL", matches!(ping, Ok(Ok(_)))), ("NATS", context.broker.is_ready())];
    let missing = dependencies.into_iter().filter(|(_, is_there)| !is_there);
    missing.map(|(dependency, _)| format!("{dependency} from {}-svc", context.name)).collect()
}
