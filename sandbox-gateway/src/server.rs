//! Starting, serving and stopping.

use std::{
    io,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    path::PathBuf,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use anyhow::{Context, ensure};
use axum::{
    Router,
    http::{HeaderMap, header},
    serve::Listener,
};
use hyper::service::{Service, service_fn};
use hyper_util::{rt::TokioIo, service::TowerToHyperService};
use subtle::ConstantTimeEq;
use tokio::{
    net::{TcpListener, TcpSocket},
    task::JoinHandle,
};
use tokio_util::{
    sync::{CancellationToken, DropGuard},
    task::TaskTracker,
};

use crate::{
    call::HangUp,
    control::{self, Stats},
    faults::{Faults, Operation},
    ledger::Ledger,
    midtrans,
    payment::now,
    stripe,
    webhooks::Endpoint,
};

/// An adapter may open all of its connections at once.
const LISTEN_BACKLOG: u32 = 4096;
const TIMER_TICK: Duration = Duration::from_millis(250);

#[derive(Clone)]
pub struct Config {
    /// The file that holds the sandbox's books. It is created if missing.
    pub ledger: PathBuf,
    pub listen: SocketAddr,
    /// Stripe's secret key, Midtrans's server key and the control routes' bearer token.
    pub key: String,
    /// Signs Stripe's webhooks. Midtrans's are signed with `key`.
    pub webhook_secret: String,
    /// Webhooks go to `/webhooks/stripe` and `/webhooks/midtrans` under this URL.
    pub webhook_base: Option<String>,
}

/// A running sandbox. Dropping it stops it too, without waiting.
pub struct Sandbox {
    address: SocketAddr,
    app: Arc<App>,
    stop_on_drop: DropGuard,
}

impl Sandbox {
    pub async fn start(config: Config) -> anyhow::Result<Self> {
        let Config { ledger, listen, key, webhook_secret, webhook_base } = config;
        ensure!(!key.is_empty(), "the sandbox's key is empty");
        let endpoint = webhook_base.map(|base| Endpoint::new(&base, webhook_secret)).transpose()?;
        let ledger = tokio::task::spawn_blocking(move || Ledger::open(&ledger)).await??;
        let listener = bind(listen).with_context(|| format!("the sandbox cannot listen on {listen}"))?;
        let address = listener.local_addr()?;

        let app = Arc::new(App {
            key,
            ledger: Mutex::new(ledger),
            faults: Faults::none(),
            stats: Mutex::default(),
            endpoint,
            tasks: Tasks::default(),
        });
        app.tasks.spawn(accept(app.clone(), listener));
        app.tasks.spawn(keep_time(app.clone()));
        Ok(Self { address, stop_on_drop: app.tasks.stopping.clone().drop_guard(), app })
    }

    /// The base URL of both gateways and of the control routes, with no trailing slash.
    pub fn url(&self) -> String {
        let mut address = self.address;
        if address.ip().is_unspecified() {
            address.set_ip(if address.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() });
        }
        format!("http://{address}")
    }

    /// Closes every connection, abandons held calls and unsent webhooks, and frees the port and the ledger.
    pub async fn stop(self) {
        drop(self.stop_on_drop);
        self.app.tasks.tracker.close();
        self.app.tasks.tracker.wait().await;
    }
}

pub struct App {
    pub key: String,
    ledger: Mutex<Ledger>,
    pub faults: Faults,
    pub stats: Mutex<Stats>,
    pub endpoint: Option<Endpoint>,
    pub tasks: Tasks,
}

impl App {
    /// The ledger as of now: a code that is past its time is never seen payable.
    pub fn ledger(self: &Arc<Self>) -> MutexGuard<'_, Ledger> {
        let mut ledger = self.ledger.lock().unwrap();
        while let Some(change) = ledger.fire_timer(now()) {
            self.announce(change);
        }
        ledger
    }

    pub fn is_key(&self, offered: &[u8]) -> bool {
        self.key.as_bytes().ct_eq(offered).into()
    }

    pub fn accepts_bearer(&self, headers: &HeaderMap) -> bool {
        credentials(headers, "Bearer").is_some_and(|token| self.is_key(token.as_bytes()))
    }

    pub fn count_call(&self, operation: Operation) {
        let mut stats = self.stats.lock().unwrap();
        *stats.calls.entry(operation).or_default() += 1;
        stats.in_flight += 1;
        stats.peak_in_flight = stats.peak_in_flight.max(stats.in_flight);
    }
}

pub fn credentials<'a>(headers: &'a HeaderMap, scheme: &str) -> Option<&'a str> {
    let (offered, credentials) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    offered.eq_ignore_ascii_case(scheme).then_some(credentials)
}

/// Tasks that end when the sandbox stops.
#[derive(Clone, Default)]
pub struct Tasks {
    tracker: TaskTracker,
    stopping: CancellationToken,
}

impl Tasks {
    pub fn spawn<F: Future<Output: Send> + Send + 'static>(&self, work: F) -> JoinHandle<Option<F::Output>> {
        self.tracker.spawn(self.stopping.clone().run_until_cancelled_owned(work))
    }
}

fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.set_nodelay(true)?;
    socket.bind(address)?;
    socket.listen(LISTEN_BACKLOG)
}

/// Serves connections by hand, because `axum::serve` can neither close one in place of a reply nor abandon one.
async fn accept(app: Arc<App>, mut listener: TcpListener) {
    let routes = Router::new().merge(stripe::routes()).merge(midtrans::routes()).merge(control::routes(app.clone()));
    let routes = TowerToHyperService::new(routes.with_state::<()>(app.clone()));
    loop {
        let (stream, _) = Listener::accept(&mut listener).await;
        let routes = routes.clone();
        let service = service_fn(move |request| {
            let response = routes.call(request);
            async move {
                let Ok(response) = response.await;
                match response.extensions().get::<HangUp>() {
                    Some(_) => Err(io::Error::from(io::ErrorKind::ConnectionAborted)),
                    None => Ok(response),
                }
            }
        });
        app.tasks.spawn(hyper::server::conn::http1::Builder::new().serve_connection(TokioIo::new(stream), service));
    }
}

/// Lets codes expire, and their webhooks go out, while nobody is calling.
async fn keep_time(app: Arc<App>) {
    loop {
        tokio::time::sleep(TIMER_TICK).await;
        drop(app.ledger());
    }
}
