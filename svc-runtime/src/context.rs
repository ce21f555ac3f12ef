use std::sync::Arc;

use sqlx::PgPool;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::broker::Broker;
use crate::db::Database;
use crate::settings::Shop;

/// What the runtime gives one service.
#[derive(Clone)]
pub struct Context {
    /// The short name, such as `order`.
    pub name: &'static str,
    pub shop: Arc<Shop>,
    /// For reads, and for writes that announce nothing.
    pub pool: PgPool,
    pub broker: Broker,
    pub(crate) database: Database,
    pub(crate) life: Life,
}

/// A process stops in two steps: it lets HTTP callers go, and then lets its services finish what they hold.
#[derive(Clone, Default)]
pub(crate) struct Life {
    pub closing: CancellationToken,
    pub stopping: CancellationToken,
    pub tasks: TaskTracker,
}

impl Context {
    /// Runs a background task until the service stops.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.life.tasks.spawn(self.life.stopping.clone().run_until_cancelled_owned(task));
    }

    /// Runs a task that ends by itself after [`Context::stopping`]. The process waits a while for it.
    pub fn spawn_to_completion(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.life.tasks.spawn(task);
    }

    /// Resolves when requests that are waiting or streaming should end.
    pub async fn closing(&self) {
        self.life.closing.cancelled().await;
    }

    pub async fn stopping(&self) {
        self.life.stopping.cancelled().await;
    }
}
