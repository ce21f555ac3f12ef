use std::time::Duration;

use async_nats::{ConnectOptions, ServerAddr};
use sqlx::{Connection, PgConnection};
use tempfile::TempDir;
use tokio::time::{sleep, timeout};

pub const PATIENCE: Duration = Duration::from_mins(1);

/// Mode 700, so that when root runs the tests PostgreSQL's account cannot enter it.
pub fn private_dir() -> TempDir {
    let private = std::os::unix::fs::PermissionsExt::from_mode(0o700);
    tempfile::Builder::new().prefix("kasir's \"test\" $dir ").permissions(private).tempdir().unwrap()
}

pub async fn until(what: &str, mut holds: impl FnMut() -> bool) {
    let waiting = async {
        while !holds() {
            sleep(Duration::from_millis(2)).await;
        }
    };
    timeout(PATIENCE, waiting).await.unwrap_or_else(|_| panic!("gave up waiting until {what}"));
}

pub async fn database(url: &str) -> PgConnection {
    PgConnection::connect(url).await.unwrap()
}

pub fn address(url: &str) -> ServerAddr {
    url.parse().unwrap()
}

/// async-nats ignores the credentials in a URL.
pub fn login(url: &str) -> ConnectOptions {
    let address = address(url);
    ConnectOptions::with_user_and_password(address.username().unwrap().into(), address.password().unwrap().into())
}
