//! Asking a cluster that is electing a leader.
//!
//! Such a cluster leaves most requests unanswered, even once it has one. The rest are answered by whichever node hears
//! them, from a copy that may be old or empty.

use std::time::Duration;

use anyhow::{Result, ensure};
use async_nats::jetstream::stream::ClusterInfo;
use futures::StreamExt;
use futures::stream::FuturesUnordered;

const ASK_AGAIN_AFTER: Duration = Duration::from_millis(500);

/// The first answer to a request that is safe to repeat. Earlier tries stay open, in case the link is only slow.
pub(super) async fn outlast<T, F: Future<Output = Result<T>>>(ask: impl Fn() -> F) -> Result<T> {
    let mut tries = FuturesUnordered::new();
    loop {
        tries.push(ask());
        if let Ok(Some(answer)) = tokio::time::timeout(ASK_AGAIN_AFTER, tries.next()).await {
            return answer;
        }
    }
}

/// Refuses an answer that no leader stands behind.
pub(super) fn check_led(cluster: Option<&ClusterInfo>) -> Result<()> {
    ensure!(cluster.is_none_or(|cluster| cluster.name.is_none() || cluster.leader.is_some()), "it has no leader yet");
    Ok(())
}
