//! Gives each database a login role that owns it and can connect to no other.

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use hmac::{Hmac, KeyInit, Mac};
use sha2::{Digest, Sha256};
use sqlx::postgres::PgConnectOptions;
use sqlx::{AssertSqlSafe, ConnectOptions, Connection, Executor, PgConnection};

use crate::home::Home;

pub(crate) const ADMIN: &str = "postgres";

/// Names go into SQL, URLs and file names as they are, so only plain ones pass.
pub(crate) fn check_name(name: &str) -> Result<()> {
    let plain = name.starts_with(|c: char| c.is_ascii_lowercase())
        && name.len() <= 63
        && name.bytes().all(|b| b.is_ascii_lowercase() || b.is_ascii_digit() || b == b'_');
    ensure!(plain, "database name {name:?} must be a lower-case letter, then up to 62 more, digits or underscores");
    let reserved = [ADMIN, "template0", "template1", "public", "none"].contains(&name) || name.starts_with("pg_");
    ensure!(!reserved, "database name {name:?} is reserved by PostgreSQL");
    Ok(())
}

/// Safe to repeat, so it also finishes what an interrupted start began.
pub(crate) async fn provision(home: &Home, admin_url: &str, databases: &[&str]) -> Result<()> {
    let options = admin_url.parse::<PgConnectOptions>()?.disable_statement_logging();
    let mut admin = options.connect().await.with_context(|| {
        format!("cannot log in to PostgreSQL with the password in {}", home.passwords_dir().join(ADMIN).display())
    })?;
    // The server would otherwise log a failed statement, password and all.
    admin.execute("SET log_min_error_statement = panic").await?;

    let roles: Vec<String> = sqlx::query_scalar("SELECT rolname::text FROM pg_roles").fetch_all(&mut admin).await?;
    let existing: Vec<String> =
        sqlx::query_scalar("SELECT datname::text FROM pg_database").fetch_all(&mut admin).await?;

    let mut logins = String::new();
    let mut closed = String::from("REVOKE ALL ON DATABASE postgres, template1");
    for name in databases {
        let verb = if roles.iter().any(|role| role == name) { "ALTER" } else { "CREATE" };
        logins += &format!(r#"{verb} ROLE "{name}" LOGIN PASSWORD '{}';"#, verifier(name, &home.password(name)?));
        closed += &format!(r#", "{name}""#);
    }
    run(&mut admin, logins).await?;
    for name in databases.iter().filter(|name| !existing.iter().any(|database| database == *name)) {
        run(&mut admin, format!(r#"CREATE DATABASE "{name}" OWNER "{name}""#)).await?;
    }
    run(&mut admin, closed + " FROM PUBLIC").await?;
    Ok(admin.close().await?)
}

/// A SCRAM verifier (RFC 5802) with one iteration. The usual 4,096 protect a password that could be guessed, and cost
/// time at every connection; these passwords are long and random.
pub(crate) fn verifier(salt: &str, password: &str) -> String {
    let hmac = |key: &[u8], message: &[u8]| {
        Hmac::<Sha256>::new_from_slice(key).expect("HMAC takes any key").chain_update(message).finalize().into_bytes()
    };
    let salted = hmac(password.as_bytes(), &[salt.as_bytes(), &1_u32.to_be_bytes()].concat());
    let (stored_key, server_key) = (Sha256::digest(hmac(&salted, b"Client Key")), hmac(&salted, b"Server Key"));
    let [salt, stored_key, server_key] =
        [salt.as_bytes(), &stored_key, &server_key].map(|bytes| BASE64_STANDARD.encode(bytes));
    format!("SCRAM-SHA-256$1:{salt}${stored_key}:{server_key}")
}

async fn run(admin: &mut PgConnection, sql: String) -> Result<()> {
    admin.execute(AssertSqlSafe(sql)).await.context("cannot set up the databases and their roles")?;
    Ok(())
}
