use std::collections::BTreeSet;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::{ArgMatches, Args, Subcommand};
use futures::future::try_join_all;
use serde::Serialize;
use serde_json::json;
use svc_runtime::parked::{self, Asked, Cause, Filter, Parked, Request};
use uuid::Uuid;

use crate::instance::Instance;
use crate::output::{Format, exit_code, table};

const MOST_LISTED: i64 = 1000;
/// How long the services may make no progress on a request before the command stops waiting for them.
const PATIENCE: Duration = Duration::from_secs(15);
/// A retry that makes an outside call closes its item only once the call has succeeded.
const CALL_PATIENCE: Duration = Duration::from_secs(5);

#[derive(Subcommand)]
pub enum Action {
    /// What waits for a person, grouped by cause
    List {
        /// List each item with this cause
        #[arg(long)]
        cause: Option<String>,
        #[command(flatten)]
        format: Format,
    },
    /// Everything about an item, or about all of an order's items, closed ones too
    Show {
        /// The id of an item or of an order
        id: Uuid,
        #[command(flatten)]
        format: Format,
    },
    /// Try again, through the ordinary handler
    Retry {
        #[command(flatten)]
        target: Target,
        /// Why, for the record
        #[arg(long, alias = "note")]
        reason: Option<String>,
    },
    /// Take items off the list. That settles nothing: a step that is still owed comes back
    Resolve {
        #[command(flatten)]
        target: Target,
        /// Why, for the record
        #[arg(long, alias = "note", value_parser = clap::builder::NonEmptyStringValueParser::new())]
        reason: String,
        /// Record a failed refund as paid another way, which does settle it
        #[arg(long)]
        paid_by_hand: bool,
    },
}

#[derive(Args)]
pub struct Target {
    /// The ids of items or of orders
    #[arg(required_unless_present_any = ["cause", "all"])]
    ids: Vec<Uuid>,
    /// Only items with this cause; alone, all of them
    #[arg(long)]
    cause: Option<String>,
    /// Every item
    #[arg(long, conflicts_with_all = ["ids", "cause"])]
    all: bool,
    /// Who is asking, for the record
    #[arg(long, env = "USER", default_value = "operator", hide_env = true)]
    by: String,
    #[command(flatten)]
    format: Format,
}

/// Something from one service's database.
#[derive(Serialize)]
pub struct In<T> {
    pub service: &'static str,
    #[serde(flatten)]
    pub it: T,
}

#[derive(Serialize)]
struct Shown {
    #[serde(flatten)]
    item: In<Parked>,
    message: Option<String>,
}

pub async fn run(action: Action, matches: &ArgMatches) -> Result<ExitCode> {
    let instance = Instance::find(matches).await?;
    match action {
        Action::List { cause, format } => list(&instance, cause, format).await.map(|()| ExitCode::SUCCESS),
        Action::Show { id, format } => show(&instance, id, format).await.map(|()| ExitCode::SUCCESS),
        Action::Retry { target, reason } => ask(&instance, target, Request::Retry, &reason.unwrap_or_default()).await,
        Action::Resolve { target, reason, paid_by_hand } => {
            ask(&instance, target, if paid_by_hand { Request::DoneByHand } else { Request::Dismiss }, &reason).await
        }
    }
}

pub async fn causes(instance: &Instance) -> sqlx::Result<Vec<In<Cause>>> {
    let found = try_join_all(instance.services.iter().map(|(_, pool)| parked::by_cause(pool))).await?;
    Ok(labelled(instance, found))
}

pub async fn items(instance: &Instance, filter: &Filter, closed_too: bool) -> sqlx::Result<Vec<In<Parked>>> {
    let lists = instance.services.iter().map(|(_, pool)| parked::list(pool, filter, closed_too, MOST_LISTED));
    Ok(labelled(instance, try_join_all(lists).await?))
}

fn labelled<T>(instance: &Instance, lists: Vec<Vec<T>>) -> Vec<In<T>> {
    let services = instance.services.iter().map(|(service, _)| service.source);
    services.zip(lists).flat_map(|(service, list)| list.into_iter().map(move |it| In { service, it })).collect()
}

/// A mistyped cause must not read as if nothing waited.
fn check_cause(causes: &[In<Cause>], cause: Option<&str>) -> Result<()> {
    let Some(cause) = cause else { return Ok(()) };
    let open: BTreeSet<_> = causes.iter().map(|found| found.it.cause.as_str()).collect();
    ensure!(
        open.is_empty() || open.contains(cause),
        "nothing waits with the cause {cause}; what waits has {}",
        Vec::from_iter(open).join(", ")
    );
    Ok(())
}

async fn list(instance: &Instance, cause: Option<String>, format: Format) -> Result<()> {
    let mut causes = causes(instance).await?;
    check_cause(&causes, cause.as_deref())?;
    causes.retain(|found| cause.as_ref().is_none_or(|cause| found.it.cause == *cause));
    let items = items(instance, &Filter { ids: None, cause: cause.clone() }, false).await?;
    format.print(&json!({"causes": causes, "data": items}), || {
        let shown_of_each = if cause.is_some() { usize::MAX } else { 5 };
        let group = |In { service, it: group }: &In<Cause>| {
            let members = items
                .iter()
                .filter(|item| (item.service, &item.it.cause, &item.it.step) == (service, &group.cause, &group.step));
            let row = |In { it, .. }: &In<Parked>| {
                [format!("  {}", it.id), format!("order {}", it.order_id), it.reason.clone()]
            };
            let rows: Vec<_> = members.take(shown_of_each).map(row).collect();
            let more = group.count - rows.len() as i64;
            let more = if more > 0 { format!("\n  and {more} more") } else { String::new() };
            let since = group.oldest.format("%F %T UTC");
            format!(
                "{}: {} at {} in {service}, since {since}\n{}{more}",
                group.cause,
                group.count,
                group.step,
                table(&rows)
            )
        };
        let groups: Vec<_> = causes.iter().map(group).collect();
        if groups.is_empty() { "Nothing waits for a person.".into() } else { groups.join("\n\n") }
    })
}

async fn show(instance: &Instance, id: Uuid, format: Format) -> Result<()> {
    let found = items(instance, &Filter { ids: Some(vec![id]), cause: None }, true).await?;
    ensure!(!found.is_empty(), "nothing was ever parked under {id}");
    let shown = |item: In<Parked>| Shown {
        message: item.it.message.as_deref().map(|bytes| String::from_utf8_lossy(bytes).into()),
        item,
    };
    let found: Vec<_> = found.into_iter().map(shown).collect();
    format.print(&json!({"data": found}), || found.iter().map(describe).collect::<Vec<_>>().join("\n\n"))
}

fn describe(Shown { item: In { service, it }, message }: &Shown) -> String {
    let state = match (&it.outcome, it.closed_at) {
        (Some(outcome), Some(at)) => format!("{outcome} at {at}"),
        _ if it.retrying => "open; the retries go on".into(),
        _ => "open".into(),
    };
    let fields = [
        ("id", Some(it.id.to_string())),
        ("order", Some(it.order_id.to_string())),
        ("step", Some(format!("{} in {service} ({})", it.step, it.input))),
        ("cause", Some(format!("{}: {}", it.cause, it.reason))),
        ("attempts", Some(format!("{}, from {} to {}", it.attempts, it.parked_at, it.failed_at))),
        ("state", Some(state)),
        // It may hold anything, and must not reach the terminal as control codes.
        ("message", message.as_ref().map(|text| text.replace(char::is_control, "\u{fffd}"))),
    ];
    let requests = it.requests.iter().map(|Asked { request, by, reason, at }| {
        let because = reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
        ("asked", Some(format!("{request}, by {by} at {at}{because}")))
    });
    let rows = fields.into_iter().chain(requests).filter_map(|(name, value)| Some([name.to_owned(), value?]));
    table(&rows.collect::<Vec<_>>())
}

async fn ask(instance: &Instance, target: Target, request: Request, reason: &str) -> Result<ExitCode> {
    check_cause(&causes(instance).await?, target.cause.as_deref())?;
    let filter = Filter { ids: Some(target.ids).filter(|ids| !ids.is_empty()), cause: target.cause };
    let pools = || instance.services.iter().map(|(_, pool)| pool);
    let asked = try_join_all(pools().map(|pool| parked::request(pool, &filter, request, &target.by, reason))).await?;
    let total = asked.iter().map(Vec::len).sum::<usize>() as i64;
    ensure!(total > 0 || filter.ids.is_none(), "nothing that waits for a person matches");

    let patience = |waiting| if waiting > 0 { PATIENCE } else { CALL_PATIENCE };
    let (mut waiting, mut open, mut moved) = (total, total, Instant::now());
    while (waiting > 0 || open > 0 && request == Request::Retry) && moved.elapsed() < patience(waiting) {
        tokio::time::sleep(Duration::from_millis(100)).await;
        let progress = try_join_all(pools().zip(&asked).map(|(pool, ids)| parked::progress(pool, ids))).await?;
        let before = waiting + open;
        (waiting, open) = progress.into_iter().fold((0, 0), |sum, (waiting, open)| (sum.0 + waiting, sum.1 + open));
        if waiting + open < before {
            moved = Instant::now();
        }
    }
    let closed = total - open;
    target.format.print(
        &json!({"asked": total, "closed": closed, "open": open, "waiting_for_service": waiting}),
        || {
            let stalled = if waiting > 0 {
                format!(" {waiting} will be taken up when their service runs.")
            } else {
                String::new()
            };
            format!("{closed} of {total} no longer wait for a person.{stalled}")
        },
    )?;
    Ok(exit_code(open == 0))
}
