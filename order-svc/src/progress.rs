//! Where an order's saga stands, from its log and from the answers that it still awaits.

use chrono::{DateTime, Utc};
use serde::Serialize;
use shared_events::{EventType, Order, OrderId, Status, Step, StepStatus};
use sqlx::PgPool;
use svc_runtime::db::entries;
use utoipa::ToSchema;
use uuid::Uuid;

use crate::rules::Saga;
use crate::store::OrderService;

#[derive(Clone, Debug, PartialEq, Serialize, ToSchema)]
pub struct Progress {
    pub order_id: OrderId,
    pub status: Status,
    /// Every service concerned has given its final answer.
    pub settled: bool,
    /// What is awaited first. Null once settled.
    pub current_step: Option<Step>,
    pub steps: Vec<StepProgress>,
    /// Why a person is needed.
    pub needs_human: Option<String>,
    pub log: Vec<LogEntry>,
}

#[derive(Clone, Debug, PartialEq, Serialize, ToSchema)]
pub struct StepProgress {
    pub step: Step,
    pub status: StepStatus,
    pub attempts: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, ToSchema, sqlx::FromRow)]
pub struct LogEntry {
    /// The event's id.
    pub id: Uuid,
    pub r#type: String,
    pub source: String,
    pub version: i32,
    #[sqlx(try_from = "&'a str")]
    pub step: Step,
    #[sqlx(try_from = "&'a str")]
    pub status: StepStatus,
    pub detail: Option<String>,
    pub attempts: Option<i32>,
    pub causation_id: Option<Uuid>,
    pub created_at: DateTime<Utc>,
}

pub async fn read(pool: &PgPool, order_id: OrderId) -> sqlx::Result<Option<(Order, Progress)>> {
    // The order first, so that the log is never behind it.
    let mut connection = pool.acquire().await?;
    let Some(saga) = entries::read::<OrderService>(&mut *connection, order_id).await? else { return Ok(None) };
    let log = sqlx::query_as("SELECT * FROM saga_log WHERE order_id = $1 ORDER BY created_at, version, id");
    let progress = Progress::new(&saga, log.bind(order_id.0).fetch_all(&mut *connection).await?);
    Ok(Some((saga.order, progress)))
}

impl Progress {
    fn new(saga: &Saga, log: Vec<LogEntry>) -> Self {
        let mut steps: Vec<StepProgress> = Vec::new();
        let mut parked: Vec<&LogEntry> = Vec::new();
        for entry in &log {
            let kind = EventType::from_name(&entry.r#type);
            let is_same_step = |other: &&LogEntry| (other.step, &other.source) == (entry.step, &entry.source);
            match kind {
                Some(EventType::StepParked) => parked.push(entry),
                Some(EventType::StepResumed) => {
                    _ = parked.iter().position(is_same_step).map(|index| parked.remove(index))
                }
                _ => {}
            }
            if matches!(entry.step, Step::SettleOrder | Step::HandleEvent) {
                continue;
            }
            let step = step_in(&mut steps, entry.step);
            match entry.attempts {
                Some(made) => {
                    step.attempts = step.attempts.max(made as u32 + u32::from(kind == Some(EventType::StepRetrying)))
                }
                // Undoing a refused step undoes nothing, so it stays failed.
                None if step.status == StepStatus::Failed && entry.status == StepStatus::Compensated => {}
                None => step.status = entry.status,
            }
        }
        let awaited: Vec<Step> = saga.awaited().into_iter().map(|answer| answer.step()).collect();
        for step in &awaited {
            step_in(&mut steps, *step);
        }
        Self {
            order_id: saga.order.order_id,
            status: saga.order.status,
            settled: awaited.is_empty(),
            current_step: awaited.first().copied(),
            steps,
            // A service's own reason says more than order-svc's complaint that it is silent.
            needs_human: parked.iter().min_by_key(|entry| entry.step).and_then(|entry| entry.detail.clone()),
            log,
        }
    }
}

fn step_in(steps: &mut Vec<StepProgress>, step: Step) -> &mut StepProgress {
    let index = steps.iter().position(|found| found.step == step).unwrap_or(steps.len());
    if index == steps.len() {
        steps.push(StepProgress { step, status: StepStatus::Started, attempts: 1 });
    }
    &mut steps[index]
}
