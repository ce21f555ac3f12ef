//! Owners that stop, crash or compete, and servers that die.

use std::net::{TcpListener, TcpStream};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::{env, fs, thread};

use local_servers::{Nats, Postgres};
use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;
use sqlx::{Connection, Executor};
use tokio::process::{Child, Command};
use tokio::time::timeout;

use crate::support::{PATIENCE, address, database, login, private_dir, until};

const OWNED_DIR: &str = "LOCAL_SERVERS_TEST_OWNED_DIR";

async fn start_both(dir: &Path) -> (Postgres, Nats) {
    let dir = dir.to_owned();
    let starting = async move {
        let (postgres, nats) = (dir.join("postgres"), dir.join("nats"));
        tokio::try_join!(Postgres::start(&postgres, &["shop", "stock"]), Nats::start(&nats))
    };
    tokio::spawn(starting).await.unwrap().unwrap()
}

fn running(dir: &Path) -> (bool, bool) {
    (Postgres::find(&dir.join("postgres")).unwrap().is_some(), Nats::find(&dir.join("nats")).unwrap().is_some())
}

/// Runs the calling test again in a new process, where `own_servers_if_asked` takes over.
fn spawn_owner(dir: &Path) -> Child {
    let mut owner = Command::new(env::current_exe().unwrap());
    owner.args(["--exact", thread::current().name().unwrap()]).env(OWNED_DIR, dir);
    owner.stdout(Stdio::null()).process_group(0).kill_on_drop(true).spawn().unwrap()
}

async fn own_servers_if_asked() {
    if let Some(dir) = env::var_os(OWNED_DIR) {
        let _servers = start_both(&PathBuf::from(dir)).await;
        std::future::pending().await
    }
}

fn pid(id: u32) -> Pid {
    Pid::from_raw(id.cast_signed())
}

fn port(nats: &Nats) -> u16 {
    address(&nats.urls().user("admin").unwrap()).port()
}

fn drafts(dir: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(dir.join("postgres")).into_iter().flatten().flatten();
    entries.filter(|entry| entry.file_name().to_string_lossy().starts_with("draft-")).map(|e| e.path()).collect()
}

#[tokio::test]
async fn servers_outlive_a_signal_to_their_owners_group_and_the_next_owner_takes_over() {
    own_servers_if_asked().await;
    let dir = private_dir();
    let mut owner = spawn_owner(dir.path());
    until("both servers run", || running(dir.path()) == (true, true)).await;
    let postgres_urls = Postgres::find(&dir.path().join("postgres")).unwrap().unwrap();
    let nats_urls = Nats::find(&dir.path().join("nats")).unwrap().unwrap();
    let mut old_connection = database(postgres_urls.database("shop").unwrap()).await;

    killpg(pid(owner.id().unwrap()), Signal::SIGKILL).unwrap();
    owner.wait().await.unwrap();
    assert_eq!(running(dir.path()), (true, true));
    old_connection.execute("CREATE TABLE sold AS SELECT 7 AS units").await.unwrap();

    let (postgres, nats) = start_both(dir.path()).await;
    assert!(old_connection.ping().await.is_err());
    assert!(postgres.urls() == &postgres_urls && nats.urls() == &nats_urls);
    let sold = database(postgres_urls.database("shop").unwrap()).await.execute("SELECT units FROM sold").await;
    assert_eq!(sold.unwrap().rows_affected(), 1);
    tokio::join!(postgres.stop(), nats.stop());
    assert_eq!(running(dir.path()), (false, false));
}

#[tokio::test]
async fn a_first_start_that_is_killed_at_any_stage_is_finished_by_the_next() {
    own_servers_if_asked().await;
    let stages: [fn(&Path) -> bool; 3] = [
        |dir| drafts(dir).iter().any(|draft| draft.join("data/PG_VERSION").exists()),
        |dir| dir.join("postgres/server.json").exists(),
        |dir| dir.join("postgres/passwords/stock").exists(),
    ];
    for reached in stages {
        let dir = private_dir();
        let mut owner = spawn_owner(dir.path());
        until("the stage is reached", || reached(dir.path()) || running(dir.path()).0).await;
        owner.kill().await.unwrap();

        let (postgres, nats) = start_both(dir.path()).await;
        database(postgres.urls().database("stock").unwrap()).await.execute("CREATE TABLE t ()").await.unwrap();
        tokio::join!(postgres.stop(), nats.stop());
    }
}

#[tokio::test]
async fn a_second_owner_is_refused_and_the_first_is_undisturbed() {
    let dir = private_dir();
    let _first = start_both(dir.path()).await;
    let (postgres, nats) = (dir.path().join("postgres"), dir.path().join("nats"));
    let (postgres, nats) = tokio::join!(Postgres::start(&postgres, &[]), Nats::start(&nats));
    for error in [postgres.err().unwrap(), nats.err().unwrap()] {
        let owner = format!("in use by another kasir (process {})", std::process::id());
        assert!(error.to_string().contains(&owner), "{error}");
    }
    assert_eq!(running(dir.path()), (true, true));
}

#[tokio::test]
async fn dropping_a_server_ends_it() {
    let dir = private_dir();
    drop(start_both(dir.path()).await);
    until("both servers are gone", || running(dir.path()) == (false, false)).await;
}

#[tokio::test]
async fn a_killed_server_is_noticed_and_whoever_gets_its_process_id_is_left_alone() {
    let dir = private_dir();
    let (mut postgres, mut nats) = start_both(dir.path()).await;
    let url = postgres.urls().database("shop").unwrap().to_owned();
    database(&url).await.execute("CREATE TABLE sold AS SELECT 7 AS units").await.unwrap();
    for server in [postgres.pid(), nats.pid()] {
        kill(pid(server), Signal::SIGKILL).unwrap();
    }
    let deaths = timeout(PATIENCE, async { [postgres.exited().await, nats.exited().await] }).await.unwrap();
    assert!(deaths.iter().all(|death| death.to_string().contains("SIGKILL")), "{deaths:?}");
    drop((postgres, nats));

    // Of the same account as PostgreSQL, which would take it for a live server.
    let account = std::os::unix::fs::MetadataExt::uid(&fs::metadata(dir.path().join("postgres/data")).unwrap());
    let mut bystander = std::process::Command::new("cat").uid(account).stdin(Stdio::piped()).spawn().unwrap();
    for file in ["postgres/server.pid", "postgres/data/postmaster.pid", "nats/server.pid"] {
        let old = fs::read_to_string(dir.path().join(file)).unwrap();
        fs::write(dir.path().join(file), format!("{}\n{}", bystander.id(), old.split_once('\n').unwrap().1)).unwrap();
    }
    assert_eq!(running(dir.path()), (false, false));

    let (postgres, nats) = start_both(dir.path()).await;
    let sold = database(postgres.urls().database("shop").unwrap()).await.execute("SELECT units FROM sold").await;
    assert_eq!(sold.unwrap().rows_affected(), 1);
    assert!(bystander.wait().unwrap().success());
    tokio::join!(postgres.stop(), nats.stop());
}

#[tokio::test]
async fn a_copy_of_a_running_servers_folder_starts_a_server_of_its_own() {
    let dir = private_dir();
    let (original, copy) = (dir.path().join("original"), dir.path().join("copy"));
    let first = Nats::start(&original).await.unwrap();
    assert!(Command::new("cp").arg("-Rp").args([&original, &copy]).status().await.unwrap().success());

    assert!(Nats::find(&copy).unwrap().is_none());
    let second = Nats::start(&copy).await.unwrap();
    assert_ne!(port(&first), port(&second));
    assert!(Nats::find(&original).unwrap().is_some());
}

#[tokio::test]
async fn a_port_that_was_taken_meanwhile_is_given_up() {
    let dir = private_dir();
    let first = Nats::start(dir.path()).await.unwrap();
    let old_port = port(&first);
    first.stop().await;

    // If this fails then someone else holds the port, which serves as well.
    let _squatter = TcpListener::bind(("127.0.0.1", old_port));
    let second = Nats::start(dir.path()).await.unwrap();
    assert_ne!(port(&second), old_port);
    TcpStream::connect(("127.0.0.1", port(&second))).unwrap();
}

#[tokio::test]
async fn passwords_that_look_like_numbers_work() {
    let dir = private_dir();
    let awkward = [("order", "0012345"), ("payment", "12e4"), ("coupon", "4kb"), ("admin", "true")];
    fs::create_dir(dir.path().join("passwords")).unwrap();
    for (user, password) in awkward {
        fs::write(dir.path().join("passwords").join(user), password).unwrap();
    }
    let nats = Nats::start(dir.path()).await.unwrap();
    for (user, password) in awkward {
        let url = nats.urls().user(user).unwrap();
        assert!(url.starts_with(&format!("nats://{user}:{password}@127.0.0.1:")));
        login(&url).connect(address(&url)).await.unwrap();
    }
}
