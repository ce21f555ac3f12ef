//! A running service: its queues, and the tasks that feed and drain them.

mod batch;
mod clock;
mod consumer;
mod fold;
mod memory;
mod parking;
mod reader;
mod transaction;
mod work;
mod workers;

use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use shared_events::OrderId;
use tokio::sync::{Notify, mpsc, oneshot};

pub use self::fold::{Folded, Loaded, fold_inputs};
use self::reader::Reader;
use self::work::{Origin, Task, Work};
use self::workers::Workers;
use crate::broker::Relay;
use crate::http::Problem;
use crate::telemetry::Tracer;
use crate::{Anomaly, CommandOf, Context, Input, ReplyOf, Rules, Service, StateOf};

/// The most inputs that one transaction takes.
const BATCH: usize = 1024;
/// A caller who is still queued behind an outage after this long is told to try again.
const LONGEST_REPLY: std::time::Duration = std::time::Duration::from_secs(30);
const INTAKE_QUEUE: usize = 8192;

type Decided<S> = Result<ReplyOf<S>, Anomaly>;

/// A handle on a running service, and the state of its HTTP routes.
pub struct App<S: Service>(Arc<Running<S>>);

pub struct Running<S: Service> {
    pub service: S,
    pub context: Context,
    /// Everything about orders that already exist. It is served ahead of `intake`.
    queue: mpsc::Sender<Box<Work<S::Rules>>>,
    intake: mpsc::Sender<Box<Work<S::Rules>>>,
    reader: Reader<S>,
    workers: Arc<Workers>,
    /// Whether any parked row may be open.
    any_parked: AtomicBool,
    /// Tells the clock of a timer that is due before its next look.
    timer_set: Notify,
}

impl<S: Service> App<S> {
    pub(crate) fn start(service: S, context: Context) -> anyhow::Result<Self> {
        let tracer = Tracer::start(&context, S::Rules::SOURCE)?;
        let (queue, queued) = mpsc::channel(2 * BATCH);
        let (intake, admitted) = mpsc::channel(INTAKE_QUEUE);
        let (workers, any_parked) = (Workers::new(service.workers()), AtomicBool::new(true));
        let reader = Reader::start(context.pool.clone());
        let app = Self(Arc::new(Running {
            service,
            context,
            queue,
            intake,
            reader,
            workers,
            any_parked,
            timer_set: Notify::new(),
        }));
        let relay = Relay::start(&app.context);
        app.context.spawn(consumer::run(app.clone(), relay.acks.clone()));
        app.context.spawn(clock::run(app.clone(), relay.sweeper()));
        app.context.spawn_to_completion(batch::run(app.clone(), queued, admitted, relay, tracer));
        Ok(app)
    }

    /// Has the rules decide a command, and returns their reply once it is committed.
    ///
    /// The engine owns the transaction, so a caller that hangs up cancels nothing.
    pub async fn ask(&self, order_id: OrderId, command: CommandOf<S>) -> Result<ReplyOf<S>, Problem> {
        let (work, reply) = Self::call(order_id, command);
        self.queue.send_timeout(work, batch::CALLER_PATIENCE).await.map_err(|_| Problem::overloaded())?;
        Self::reply(order_id, reply).await
    }

    /// Like [`App::ask`], for a command that starts new work. It yields to work in hand, and is refused if it must queue.
    pub async fn admit(&self, order_id: OrderId, command: CommandOf<S>) -> Result<ReplyOf<S>, Problem> {
        let (work, reply) = Self::call(order_id, command);
        self.intake.try_send(work).map_err(|_| Problem::overloaded())?;
        Self::reply(order_id, reply).await
    }

    /// An order's state as last committed.
    pub async fn read(&self, order_id: OrderId) -> sqlx::Result<Option<StateOf<S>>> {
        self.reader.read(order_id).await
    }

    fn call(order_id: OrderId, command: CommandOf<S>) -> (Box<Work<S::Rules>>, oneshot::Receiver<Decided<S>>) {
        let (sender, reply) = oneshot::channel();
        (Box::new(Work::new(order_id, Task::Decide(Input::Command(command)), Origin::Caller(sender))), reply)
    }

    async fn reply(order_id: OrderId, reply: oneshot::Receiver<Decided<S>>) -> Result<ReplyOf<S>, Problem> {
        let reply = tokio::time::timeout(LONGEST_REPLY, reply).await.map_err(|_| Problem::database_unavailable())?;
        reply.map_err(|_| Problem::database_unavailable())?.map_err(|error| {
            tracing::error!(service = S::Rules::SOURCE, %order_id, %error, "a request failed");
            Problem::failed()
        })
    }
}

impl<S: Service> Clone for App<S> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<S: Service> Deref for App<S> {
    type Target = Running<S>;

    fn deref(&self) -> &Running<S> {
        &self.0
    }
}
