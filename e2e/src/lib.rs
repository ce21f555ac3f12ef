//! The harness of the end-to-end tests: the real binaries, on a real PostgreSQL and nats-server of each test's own.
//!
//! Build the binaries first, as `./run test` does. A test ends with [`Shop::finish`], which waits for every order to
//! settle and runs the audit.

mod api;
mod broker;
pub mod chaos;
mod process;
mod python;
mod shop;

use std::fmt::Debug;
use std::time::{Duration, Instant};

pub use api::{Answer, Api, basket, id_of};
pub use broker::Tap;
pub use process::{Output, Process, binary, free_port};
pub use python::{Peer, python};
pub use shop::{ADMIN_KEY, API_KEY, Builder, Layout, SERVICES, Shop};

/// Generous, because it only bounds a failing test.
pub const PATIENCE: Duration = Duration::from_secs(90);

/// Waits until `probe` gives something that `is_done` accepts, and returns that.
pub async fn until<T: Debug>(what: &str, mut probe: impl AsyncFnMut() -> T, is_done: impl Fn(&T) -> bool) -> T {
    let started = Instant::now();
    loop {
        let found = probe().await;
        if is_done(&found) {
            return found;
        }
        assert!(started.elapsed() < PATIENCE, "gave up waiting until {what}; last saw {found:#?}");
        tokio::time::sleep((started.elapsed() / 10).clamp(Duration::from_millis(10), Duration::from_millis(250))).await;
    }
}

/// Waits until a condition holds.
pub async fn eventually(what: &str, holds: impl AsyncFnMut() -> bool) {
    until(what, holds, |holds| *holds).await;
}

/// A generator whose seed is printed, and taken from `SEED` if that is set.
pub fn seeded() -> fastrand::Rng {
    let seed = std::env::var("SEED").map_or_else(|_| fastrand::u64(..), |seed| seed.parse().expect("SEED is a number"));
    println!("SEED={seed}");
    fastrand::Rng::with_seed(seed)
}

/// Runs `async fn name(layout: Layout)` as two tests: in one process, and as separate binaries with two replicas each.
#[macro_export]
macro_rules! in_both_layouts {
    ($($name:ident),* $(,)?) => {$(
        mod $name {
            #[tokio::test]
            async fn in_one_process() {
                super::$name($crate::Layout::OneProcess).await;
            }

            #[tokio::test]
            async fn as_separate_binaries() {
                super::$name($crate::Layout::Separate { replicas: 2 }).await;
            }
        }
    )*};
}
