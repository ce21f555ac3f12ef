//! The path that every gateway call takes: idempotency key, faults, decision, ledger, webhooks, reply.

use std::{sync::Arc, time::Duration};

use axum::{
    http::{HeaderValue, StatusCode, header},
    response::{IntoResponse, Response},
};
use serde::{Deserialize, Serialize};

use crate::{
    faults::{Fate, Fault, Operation},
    idempotency::{Claim, Kept, Key},
    ledger::Books,
    payment::{Change, Millis, RefundStatus, State, now},
    server::App,
};

const LONGEST_STALL: Duration = Duration::from_mins(2);

/// A request that has passed authentication and validation.
pub trait Call: Send + Sync + 'static {
    /// Whether a failure is kept under its idempotency key, as a success is.
    const KEEPS_FAILURES: bool;

    fn operation(&self) -> Operation;
    fn order<'a>(&'a self, books: &'a Books) -> Option<&'a str>;
    fn decide(&self, books: &Books, fault: Option<Fault>, now: Millis) -> Result<Outcome, Reply>;
    fn render(answer: Answer, books: &Books) -> Reply;
    fn trouble(trouble: Trouble) -> Reply;
}

/// What each gateway says in its own words.
#[derive(Clone, Copy)]
pub enum Trouble {
    Internal,
    Unavailable,
    RateLimited,
    KeyRunning,
    KeyReused,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Reply {
    status: u16,
    body: String,
}

impl Reply {
    pub fn new(status: u16, body: &impl Serialize) -> Self {
        Self { status, body: serde_json::to_string(body).expect("replies have string keys") }
    }
}

impl IntoResponse for Reply {
    fn into_response(self) -> Response {
        let status = StatusCode::from_u16(self.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        let json = [(header::CONTENT_TYPE, HeaderValue::from_static("application/json"))];
        let retry = (status == StatusCode::TOO_MANY_REQUESTS).then_some([(header::RETRY_AFTER, "1")]);
        (status, json, retry, self.body).into_response()
    }
}

/// A reply, in a form small enough to keep for every call.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Answer {
    Payment(u32, State),
    /// The result of trying to charge.
    Attempt(u32, State),
    Refund {
        index: u32,
        number: usize,
        status: RefundStatus,
    },
    Verbatim(Box<Reply>),
}

pub struct Outcome {
    pub answer: Answer,
    pub change: Option<Change>,
    pub loses_reply: bool,
}

impl Outcome {
    pub fn unchanged(answer: Answer) -> Self {
        Self { answer, change: None, loses_reply: false }
    }

    pub fn changed(answer: fn(u32, State) -> Answer, change: Change) -> Self {
        Self { answer: answer(change.payment.index, change.payment.state), change: Some(change), loses_reply: false }
    }

    /// For a change that adds a refund.
    pub fn refunded(mut change: Change, fault: Option<Fault>) -> Self {
        let (index, number) = (change.payment.index, change.payment.refunds.len() - 1);
        if fault == Some(Fault::LeavePending) {
            change.payment.refunds[number].status = RefundStatus::Pending;
        }
        let answer = Answer::Refund { index, number, status: change.payment.refunds[number].status };
        Self { answer, change: Some(change), loses_reply: false }
    }
}

impl From<Reply> for Outcome {
    fn from(reply: Reply) -> Self {
        Self::unchanged(Answer::Verbatim(Box::new(reply)))
    }
}

/// Marks a response that the server replaces by closing the connection.
#[derive(Clone)]
pub struct HangUp;

fn hang_up() -> Response {
    axum::Extension(HangUp).into_response()
}

/// Runs the call in a task of its own: a gateway does not stop working because its caller has gone.
pub async fn serve<C: Call>(app: Arc<App>, call: C, key: Option<Key>) -> Response {
    let task = app.tasks.clone().spawn(async move {
        app.count_call(call.operation());
        let response = run(&app, call, key).await;
        app.stats.lock().unwrap().in_flight -= 1;
        response
    });
    task.await.ok().flatten().unwrap_or_else(hang_up)
}

async fn run<C: Call>(app: &Arc<App>, call: C, key: Option<Key>) -> Response {
    let (claim, fate) = {
        let books = &mut app.ledger().books;
        let claim = key.map_or(Claim::Fresh, |key| books.keys(key.gateway).claim(key, now()));
        let fate = app.faults.draw(call.operation(), call.order(books), !matches!(claim, Claim::Fresh));
        (claim, fate)
    };
    if fate.fault.is_some() {
        app.stats.lock().unwrap().faults += 1;
    }
    if !fate.latency.is_zero() {
        tokio::time::sleep(fate.latency).await;
    }
    if fate.fault == Some(Fault::StallBefore) {
        stall(&fate).await;
    }

    let is_replay = matches!(claim, Claim::Answered(_));
    let (reply, change, loses_reply) = execute(app, &call, key, claim, fate.fault);
    if let Some(change) = change {
        app.announce_before_reply(change).await;
    }

    if fate.fault == Some(Fault::Stall) {
        stall(&fate).await;
    }
    if loses_reply || fate.fault == Some(Fault::DropReply) {
        return hang_up();
    }
    let is_replay = is_replay && !matches!(fate.fault, Some(Fault::Unavailable | Fault::RateLimit | Fault::ErrorAfter));
    // Asking again would only fetch the same stored failure.
    let is_final = C::KEEPS_FAILURES && is_replay && reply.status == 500;
    let replayed = is_replay.then_some([("idempotent-replayed", "true")]);
    (replayed, is_final.then_some([("stripe-should-retry", "false")]), reply).into_response()
}

async fn stall(fate: &Fate) {
    let _ = tokio::time::timeout(LONGEST_STALL, fate.plan_replaced.cancelled()).await;
}

/// Gives the reply, the change that was committed, and whether the reply is to be lost.
fn execute<C: Call>(
    app: &Arc<App>,
    call: &C,
    key: Option<Key>,
    claim: Claim,
    fault: Option<Fault>,
) -> (Reply, Option<Change>, bool) {
    let mut ledger = app.ledger();
    if let (Some(key), Claim::Fresh) = (key, &claim) {
        ledger.books.keys(key.gateway).release(key);
    }
    let trouble = |trouble| (C::trouble(trouble), None, false);
    match (claim, fault) {
        (_, Some(Fault::Unavailable)) => return trouble(Trouble::Unavailable),
        (_, Some(Fault::RateLimit)) => return trouble(Trouble::RateLimited),
        (Claim::Running, _) => return trouble(Trouble::KeyRunning),
        (Claim::OtherRequest, _) => return trouble(Trouble::KeyReused),
        (Claim::Answered(_), Some(Fault::ErrorAfter)) => return trouble(Trouble::Internal),
        (Claim::Answered(answer), _) => return (C::render(answer, &ledger.books), None, false),
        (Claim::Fresh, _) => {}
    }

    let at = now();
    let mut outcome = call.decide(&ledger.books, fault, at).unwrap_or_else(Outcome::from);
    if fault == Some(Fault::ErrorAfter) {
        outcome.answer = Answer::Verbatim(Box::new(C::trouble(Trouble::Internal)));
    }
    let Outcome { answer, change, loses_reply } = outcome;
    let failed = match &answer {
        Answer::Verbatim(_) => true,
        Answer::Attempt(_, state) => state.status.is_failure(),
        Answer::Payment(..) | Answer::Refund { .. } => false,
    };
    let kept = key.filter(|_| C::KEEPS_FAILURES || !failed).map(|key| Kept { key, at, answer: answer.clone() });
    match ledger.commit(change.as_ref().map(|change| change.payment.clone()), kept) {
        Ok(()) => (C::render(answer, &ledger.books), change, loses_reply),
        Err(_) => trouble(Trouble::Internal),
    }
}
