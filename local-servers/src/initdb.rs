//! Creates a PostgreSQL cluster, whole or not at all.
//!
//! The cluster is made in a draft folder and takes its real name only once it is durable. An interrupted first start
//! therefore leaves only a draft, and nothing under the real name is ever deleted.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use crate::account::Account;
use crate::files;
use crate::home::Home;
use crate::roles::ADMIN;

const DRAFT_PREFIX: &str = "draft-";

pub(crate) async fn create_cluster(home: &Home, data: &Path, bin: &Path, account: Account) -> Result<()> {
    let draft = home.path().join(format!("{DRAFT_PREFIX}{}", files::random_hex::<4>()?));
    files::create_private_dir(&draft)?;
    home.password(ADMIN)?;
    fs::copy(home.passwords_dir().join(ADMIN), draft.join("password"))?;
    account.give(&draft.join("password"))?;
    account.give(&draft)?;

    let (mut initdb, its_draft) = account.command_in(&bin.join("initdb"), &draft)?;
    initdb.args(["--username", ADMIN, "--auth=scram-sha-256", "--encoding=UTF8", "--locale=C", "--no-sync"]);
    initdb.arg("--pwfile").arg(its_draft.join("password")).arg("--pgdata").arg(its_draft.join("data"));
    let output = initdb.kill_on_drop(true).output().await.context("cannot run initdb")?;
    ensure!(output.status.success(), "initdb failed: {}", String::from_utf8_lossy(&output.stderr).trim());

    let cluster = draft.join("data");
    tokio::task::spawn_blocking(move || files::sync_tree(&cluster)).await?.context("cannot sync the new cluster")?;
    fs::rename(draft.join("data"), data)?;
    Ok(files::sync(home.path())?)
}

/// An initdb that outlived its parent may still be writing to a draft; the next start removes what this one cannot.
pub(crate) fn remove_drafts(home: &Home) {
    for entry in fs::read_dir(home.path()).into_iter().flatten().flatten() {
        if entry.file_name().to_string_lossy().starts_with(DRAFT_PREFIX) {
            let _ = fs::remove_dir_all(entry.path());
        }
    }
}
