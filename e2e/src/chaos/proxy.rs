//! Loopback TCP proxies that can be cut, slowed or silenced, or can lose PostgreSQL's reply to a commit.

use std::io;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;

/// PostgreSQL's CommandComplete message for a commit.
const COMMITTED: &[u8] = b"C\0\0\0\x0bCOMMIT\0";
/// What surrounds the transaction id that a batch returns when it commits as one statement.
const ONE_ID: &[u8] = b"D\0\0\0\x0e\0\x01\0\0\0\x04";
const THEN_IDLE: &[u8] = b"C\0\0\0\x0dSELECT 1\0\x33\0\0\0\x04Z\0\0\0\x05I";
const FIRST_TRANSACTION_ID: u32 = 3;
const CHUNK: usize = 64 * 1024;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Condition {
    #[default]
    Sound,
    /// Connections close, and so do new ones.
    Cut,
    /// Each chunk waits this long, in each direction.
    Slow(Duration),
    /// Connections stay open and carry nothing. They close when the silence ends, as after a failover.
    Silent,
    /// Every other commit takes effect, and its connection closes before the reply.
    LosingCommitReplies,
}

/// The way from a process to a server. Its proxies share one condition, and stop when it is dropped.
#[derive(Default)]
pub struct Line {
    state: Arc<State>,
    listeners: JoinSet<()>,
}

#[derive(Default)]
struct State {
    condition: watch::Sender<Condition>,
    commits_at_risk: AtomicU64,
}

impl Line {
    /// Starts a proxy to whichever loopback port `upstream` names at each connection, and returns its own port.
    pub async fn to(&mut self, upstream: impl Fn() -> u16 + Send + 'static) -> io::Result<u16> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let (port, state) = (listener.local_addr()?.port(), self.state.clone());
        self.listeners.spawn(async move {
            let mut connections = JoinSet::new();
            loop {
                tokio::select! {
                    accepted = listener.accept() => if let Ok((client, _)) = accepted {
                        connections.spawn(carry(client, upstream(), state.clone()));
                    },
                    Some(_) = connections.join_next() => {}
                }
            }
        });
        Ok(port)
    }

    pub fn set(&self, condition: Condition) {
        self.state.condition.send_replace(condition);
    }

    pub fn commit_replies_lost(&self) -> u64 {
        self.state.commits_at_risk.load(Relaxed).div_ceil(2)
    }
}

async fn carry(mut client: TcpStream, upstream: u16, state: Arc<State>) -> io::Result<()> {
    let mut condition = state.condition.subscribe();
    let is_broken = |condition: &Condition| matches!(condition, Condition::Cut | Condition::Silent);
    let mut server = None;
    tokio::select! {
        biased;
        _ = condition.wait_for(is_broken) => {}
        result = async {
            let server = server.insert(TcpStream::connect((Ipv4Addr::LOCALHOST, upstream)).await?);
            client.set_nodelay(true).and(server.set_nodelay(true))?;
            let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
            tokio::select! {
                result = pump(from_client, to_server, &state) => result,
                result = pump(from_server, to_client, &state) => result,
            }
        } => return result,
    }
    _ = condition.wait_for(|condition| *condition != Condition::Silent).await;
    Ok(())
}

async fn pump(mut from: ReadHalf<'_>, mut to: WriteHalf<'_>, state: &State) -> io::Result<()> {
    let mut chunk = Vec::with_capacity(CHUNK);
    while from.read_buf(&mut chunk).await? > 0 {
        let condition = *state.condition.borrow();
        match condition {
            Condition::Slow(delay) => tokio::time::sleep(delay).await,
            Condition::LosingCommitReplies
                if reports_a_commit(&chunk) && state.commits_at_risk.fetch_add(1, Relaxed).is_multiple_of(2) =>
            {
                break;
            }
            _ => {}
        }
        to.write_all(&chunk).await?;
        chunk.clear();
    }
    Ok(())
}

fn reports_a_commit(reply: &[u8]) -> bool {
    let only_value = reply.strip_suffix(THEN_IDLE).and_then(<[u8]>::split_last_chunk);
    only_value.is_some_and(|(row, id)| row.ends_with(ONE_ID) && u32::from_be_bytes(*id) >= FIRST_TRANSACTION_ID)
        || reply.windows(COMMITTED.len()).any(|bytes| bytes == COMMITTED)
}
