use std::fs;
use std::os::unix::fs::PermissionsExt;

use local_servers::Postgres;
use sqlx::{Connection, Executor, PgConnection};

use crate::support::{database, private_dir};

async fn refusal(url: &str) -> String {
    let error = PgConnection::connect(url).await.expect_err("the login should be refused");
    error.as_database_error().unwrap().code().unwrap().into_owned()
}

#[tokio::test]
async fn a_role_owns_its_database_and_enters_no_other() {
    let dir = private_dir();
    let postgres = Postgres::start(&dir.path().join("postgres"), &["kasir_order", "kasir_payment"]).await.unwrap();
    let url = postgres.urls().database("kasir_order").unwrap();
    let (server, _) = url.rsplit_once('/').unwrap();
    let (_, host) = url.split_once('@').unwrap();

    database(url).await.execute("CREATE TABLE orders (id int)").await.unwrap();
    for other in ["kasir_payment", "postgres", "template1"] {
        assert_eq!(refusal(&format!("{server}/{other}")).await, "42501", "{other}");
    }
    assert_eq!(refusal(&format!("postgres://postgres:guess@{host}")).await, "28P01");
    assert_eq!(postgres.urls().database("kasir_unknown"), None);

    let mut admin = database(&postgres.urls().admin).await;
    let methods = sqlx::query_scalar::<_, String>("SELECT DISTINCT auth_method FROM pg_hba_file_rules");
    assert_eq!(methods.fetch_all(&mut admin).await.unwrap(), ["scram-sha-256"]);
    let listens = sqlx::query_scalar::<_, String>("SHOW listen_addresses");
    assert_eq!(listens.fetch_one(&mut admin).await.unwrap(), "127.0.0.1");
    assert_eq!(fs::metadata(dir.path()).unwrap().permissions().mode() & 0o777, 0o700);
    postgres.stop().await;
}

#[tokio::test]
async fn a_restart_keeps_rows_and_urls_and_can_add_a_database() {
    let dir = private_dir();
    let first = Postgres::start(dir.path(), &["shop"]).await.unwrap();
    let url = first.urls().database("shop").unwrap().to_owned();
    database(&url).await.execute("CREATE TABLE sold AS SELECT 7 AS units").await.unwrap();
    assert!(Postgres::find(dir.path()).unwrap().as_ref() == Some(first.urls()));
    first.stop().await;
    assert!(Postgres::find(dir.path()).unwrap().is_none());

    let second = Postgres::start(dir.path(), &["shop", "later"]).await.unwrap();
    let units = sqlx::query_scalar::<_, i32>("SELECT units FROM sold");
    assert_eq!(units.fetch_one(&mut database(&url).await).await.unwrap(), 7);
    database(second.urls().database("later").unwrap()).await.ping().await.unwrap();
    second.stop().await;
}

#[tokio::test]
async fn a_name_that_is_not_plain_is_refused_before_anything_is_written() {
    let dir = private_dir();
    for name in ["", "a\"; DROP", "../x", "Order", "postgres", "pg_x", &"a".repeat(64)] {
        let error = Postgres::start(dir.path(), &[name]).await.err().unwrap();
        assert!(error.to_string().contains("database name"), "{error}");
    }
    assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 0);
}
