//! A short chaos run, and proof that its checks can fail.

use std::assert_matches;
use std::time::Duration;

use e2e::chaos::{self, Condition, Evidence, Kind, Line, Options};
use local_servers::Postgres;
use serde_json::json;
use shared_events::{CancelReason, OrderId, Status};
use sqlx::postgres::PgConnectOptions;
use sqlx::{ConnectOptions, Row};
use svc_runtime::db::Writes;

#[tokio::test(flavor = "multi_thread")]
async fn every_promise_outlasts_crashes_lost_replies_and_a_lost_broker() {
    use Kind::*;
    let only = vec![ServiceKill, PostgresKill, ClusterNoStore, CommitReplyLost, BrokerCut, GatewayDropReply];
    let options = Options {
        orders: 150,
        faults: only.len() as u16,
        together: 4,
        only,
        seed: std::env::var("SEED").map_or(1, |seed| seed.parse().expect("SEED is a number")),
        order_timeout: Duration::from_mins(30),
        time_limit: Duration::from_secs(280),
    };
    let dir = tempfile::Builder::new().prefix("kasir-test-").tempdir().unwrap();
    let evidence = chaos::run(&options, dir.path()).await.unwrap();
    println!("{evidence}");
    assert_eq!(evidence.violations(), [""; 0]);
    each_check_notices_what_it_is_for(&evidence);
}

#[tokio::test]
async fn a_batch_that_commits_as_one_statement_can_lose_its_reply() {
    let dir = tempfile::tempdir().unwrap();
    let postgres = Postgres::start(dir.path(), &[]).await.unwrap();
    let (direct, mut line): (PgConnectOptions, _) = (postgres.urls().admin.parse().unwrap(), Line::default());
    let port = direct.get_port();
    let mut proxied = direct.clone().port(line.to(move || port).await.unwrap()).connect().await.unwrap();
    sqlx::raw_sql(include_str!("../../../migrations/runtime/0001_runtime.sql")).execute(&mut proxied).await.unwrap();
    sqlx::query("CREATE TABLE numbers (n int)").execute(&mut proxied).await.unwrap();
    line.set(Condition::LosingCommitReplies);

    let mut writes = Writes::default();
    writes.rows(&[7]).column("n", |n| *n).write("INSERT INTO numbers SELECT * FROM {rows}");
    assert_matches!(writes.execute(&mut proxied).await.err(), Some(sqlx::Error::Io(_)));
    let stored = sqlx::query("SELECT n FROM numbers").fetch_one(&mut direct.connect().await.unwrap()).await;
    assert_eq!(stored.unwrap().get::<i32, _>(0), 7);
    postgres.stop().await;
}

fn each_check_notices_what_it_is_for(evidence: &Evidence) {
    let is_plain = |id| evidence.ledger[&id].references.len() == 1;
    let mut records = evidence.records.iter();
    let probe = records.position(|it| it.key.starts_with("probe") && it.order_id.is_some_and(is_plain)).unwrap();
    let paid = evidence.records[probe].order_id.unwrap();
    let notices = |expected: &str, tamper: &dyn Fn(&mut Evidence)| {
        let mut evidence = evidence.clone();
        tamper(&mut evidence);
        let found = evidence.violations();
        assert!(found.iter().any(|violation| violation.contains(expected)), "{expected}: {found:?}");
    };
    notices("no such order", &|it| _ = it.orders.remove(&paid));
    notices("no client knows", &|it| _ = it.orders.insert(OrderId::generate(), it.orders[&paid].clone()));
    notices("still CONFIRMED", &|it| it.orders.get_mut(&paid).unwrap().status = Status::Confirmed);
    notices("was told CANCELLED", &|it| it.records[probe].status = Some(Status::Cancelled));
    notices("a good order", &|it| it.orders.get_mut(&paid).unwrap().cancel_reason = Some(CancelReason::Timeout));
    notices("are (2, ", &|it| it.ledger.get_mut(&paid).unwrap().charges = 2);
    notices("are (0, 0, 0)", &|it| _ = it.ledger.remove(&paid));
    notices(", 100), not", &|it| it.ledger.get_mut(&paid).unwrap().amount_refunded = 100);
    notices("still take money", &|it| it.ledger.get_mut(&paid).unwrap().payable = true);
    notices("kasir counts", &|it| it.counts.values_mut().next().unwrap().taken += 1);
    notices("the audit failed", &|it| it.audit["ok"] = json!(false));
    notices("waiting_for_a_person", &|it| it.audit["waiting_for_a_person"] = json!(1));
    assert!(!evidence.slow_resumes(Duration::ZERO).is_empty());
}
