//! order-svc's edges: the idempotency keys, the log, and the callers who wait.

use std::sync::Arc;

use shared_events::facts::Violation;
use shared_events::{OrderId, source};
use sqlx::{PgConnection, PgPool};
use svc_runtime::broker::Broker;
use svc_runtime::broker::window::{self, Backlog};
use svc_runtime::db::{self, Rows, Writes};
use svc_runtime::{Change, Commit, Input, Service};
use tokio::sync::watch;
use uuid::Uuid;

use crate::desk::Desk;
use crate::meter::Meter;
use crate::rules::{Command, Policy, Saga, Shared, TakenKey};
use crate::saga_log;

pub struct OrderService {
    pub policy: Policy,
    pub desk: Arc<Desk>,
    pub broker: Broker,
    pub backlog: watch::Receiver<Backlog>,
    pub meter: Meter,
}

impl Service for OrderService {
    type Rules = Policy;

    const TABLE: &'static str = "orders";

    fn rules(&self) -> &Policy {
        &self.policy
    }

    fn columns(rows: &mut Rows<Change<Saga>>, _is_new: bool) {
        rows.column("status", |change| <&str>::from(change.after.order.status))
            .column("cancel_reason", |change| change.after.order.cancel_reason.map(<&str>::from))
            .column("total_cents", |change| change.after.order.total_cents.map(|total| total.0));
    }

    /// Keys are not locked. If two replicas take one at once, the second fails to insert it, and decides again.
    async fn load(&self, tx: &mut PgConnection, inputs: &[&Input<Command>]) -> sqlx::Result<Shared> {
        let mut shared = Shared { behind: self.backlog.borrow().behind.clone(), ..Shared::default() };
        if !self.broker.is_ready() {
            shared.behind.insert(source::ORDER.into());
        }
        let keys: Vec<&str> = inputs
            .iter()
            .filter_map(|input| match input {
                Input::Command(Command::Checkout(checkout) | Command::Shed(checkout)) => Some(&*checkout.key),
                _ => None,
            })
            .collect();
        if !keys.is_empty() {
            let sql = "SELECT idempotency_key, order_id, fingerprint FROM checkouts WHERE idempotency_key = ANY($1)";
            let taken: Vec<(String, Uuid, Uuid)> = sqlx::query_as(sql).bind(keys).fetch_all(tx).await?;
            let entry = |(key, order_id, fingerprint)| (key, TakenKey { order_id: OrderId(order_id), fingerprint });
            shared.keys = taken.into_iter().map(entry).collect();
        }
        Ok(shared)
    }

    async fn peek(&self, db: &mut PgConnection, inputs: &[&Input<Command>]) -> sqlx::Result<Option<Shared>> {
        self.load(db, inputs).await.map(Some)
    }

    fn opens(input: &Input<Command>) -> bool {
        matches!(input, Input::Command(Command::Checkout(_) | Command::Shed(_)))
    }

    fn save(&self, commit: &Commit<Policy>, writes: &mut Writes) {
        let new_orders = &commit.changes[..commit.changes.partition_point(|change| change.before.is_none())];
        let checkouts: Vec<_> = (commit.shared_after.keys.iter())
            .filter_map(|(key, taken)| {
                let index = new_orders.binary_search_by_key(&taken.order_id, |change| change.order_id).ok()?;
                Some((key, taken, &new_orders[index].after.order.user_id))
            })
            .collect();
        writes
            .rows(&checkouts)
            .column("idempotency_key", |row| row.0)
            .column("fingerprint", |row| row.1.fingerprint)
            .column("order_id", |row| row.1.order_id.0)
            .column("user_id", |row| row.2)
            .write("INSERT INTO checkouts ({columns}) SELECT * FROM {rows}");
        saga_log::project(commit, writes);
    }

    fn committed(&self, commit: &Commit<Policy>) {
        self.meter.committed(commit);
        self.desk.committed(commit);
    }
}

pub struct OrderTable(pub PgPool);

impl window::Orders for OrderTable {
    async fn oldest_of(&self, count: u64) -> sqlx::Result<Option<OrderId>> {
        let query = sqlx::query_scalar("SELECT order_id FROM orders ORDER BY order_id DESC OFFSET $1 - 1 LIMIT 1");
        Ok(query.bind(count as i64).fetch_optional(&self.0).await?.map(OrderId))
    }
}

/// Keys and orders pair off one to one.
pub async fn audit_keys(pool: &PgPool) -> sqlx::Result<Vec<Violation>> {
    let rows: Vec<(Uuid, i64, bool)> = sqlx::query_as(
        "SELECT order_id, count(idempotency_key), bool_and(status IS NOT NULL)
         FROM orders FULL JOIN checkouts USING (order_id)
         GROUP BY order_id HAVING count(idempotency_key) <> 1 OR bool_and(status IS NULL)",
    )
    .fetch_all(&mut *db::snapshot(pool).await?)
    .await?;
    let violation = |(order_id, keys, exists): (Uuid, i64, bool)| match exists {
        true => Violation::new("P4", order_id, format!("the order has {keys} idempotency keys, not one")),
        false => Violation::new("P4", order_id, "an idempotency key names this order, which does not exist"),
    };
    Ok(rows.into_iter().map(violation).collect())
}
