//! NATS JetStream. It may lose its tail or its whole store, so nothing here is trusted for correctness.

mod acks;
mod durable;
mod election;
mod lost_tail;
mod relay;
pub mod window;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use async_nats::jetstream::{self, stream};
use async_nats::{Client, ConnectOptions, Event, ServerAddr};
use percent_encoding::percent_decode_str;
use shared_events::STREAM;
use tokio::sync::watch;

pub(crate) use self::acks::Acks;
pub(crate) use self::durable::durable_consumer;
pub(crate) use self::lost_tail::republish_lost_tail;
pub(crate) use self::relay::{ABANDONED_AFTER, Relay};
use crate::backoff;
use crate::settings::Shop;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(3);
/// Ids in this window cost the broker memory. Consumers de-duplicate anyway, so it only spares them some work.
const DUPLICATE_WINDOW: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Broker {
    pub client: Client,
    jetstream: jetstream::Context,
    link: watch::Sender<Link>,
    shop: Arc<Shop>,
}

#[derive(Clone, Copy, Default)]
struct Link {
    /// Changes whenever the broker may have lost something.
    number: u64,
    connected: bool,
    /// The stream and the consumer have been checked since.
    checked: bool,
}

/// Client options with the credentials that the URLs carry, which async-nats would ignore.
pub fn connect_options(urls: &str) -> Result<(Vec<ServerAddr>, ConnectOptions)> {
    let servers: Result<Vec<ServerAddr>, _> = urls.split(',').map(|url| url.trim().parse()).collect();
    let servers = servers.ok().context("KASIR_NATS_URL is not a list of NATS URLs")?;
    let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let options = match servers.iter().find_map(|server| Some((server.username()?, server.password()))) {
        Some((user, Some(password))) => ConnectOptions::with_user_and_password(decode(user), decode(password)),
        Some((token, None)) => ConnectOptions::with_token(decode(token)),
        None => ConnectOptions::new(),
    };
    let bare = servers.iter().map(|server| format!("{}://{}:{}", server.scheme(), bracketed(server), server.port()));
    Ok((bare.map(|url| url.parse()).collect::<Result<_, _>>()?, options))
}

fn bracketed(server: &ServerAddr) -> String {
    if server.host().contains(':') { format!("[{}]", server.host()) } else { server.host().into() }
}

impl Broker {
    pub(crate) async fn connect(urls: &str, service: &str, shop: Arc<Shop>) -> Result<Self> {
        let link = watch::Sender::new(Link::default());
        let (servers, options) = connect_options(urls)?;
        let watcher = link.clone();
        let options = options
            .name(format!("kasir {service}"))
            .custom_inbox_prefix(format!("_INBOX_{service}"))
            .no_echo()
            .ping_interval(Duration::from_secs(2))
            .connection_timeout(Duration::from_secs(2))
            .reconnect_delay_callback(|tries| backoff(tries as u32, Duration::from_millis(10), Duration::from_secs(1)))
            .event_callback(move |event| {
                match event {
                    Event::Connected | Event::Disconnected => watcher.send_modify(|link| {
                        *link = Link { number: link.number + 1, connected: event == Event::Connected, checked: false };
                    }),
                    Event::ServerError(error) => tracing::warn!(%error, "the broker reports an error"),
                    _ => {}
                }
                async {}
            });
        let client = options.connect(servers).await.context("cannot connect to nats-server")?;
        ensure!(
            client.is_server_compatible(2, 10, 23),
            "nats-server {} can lose a stream in a crash: use 2.10.23 or later",
            client.server_info().version
        );
        let jetstream = jetstream::ContextBuilder::new().timeout(REQUEST_TIMEOUT).ack_timeout(REQUEST_TIMEOUT);
        Ok(Self { jetstream: jetstream.build(client.clone()), client, link, shop })
    }

    /// Whether the stream and the consumer are known to be in order.
    pub fn is_ready(&self) -> bool {
        self.link.borrow().checked
    }

    /// Creates the stream if it is missing, and refuses one that belongs to another shop or mode.
    pub(crate) async fn ensure_stream(&self) -> Result<stream::Stream> {
        let is_cluster = self.client.server_info().cluster.is_some_and(|name| !name.is_empty());
        let config = stream::Config {
            name: STREAM.into(),
            description: Some(format!("kasir {} {}", self.shop.mode(), self.shop.currency)),
            subjects: vec!["checkout.>".into()],
            // The server's own trimming would drop unconsumed events, so it only refuses, and `window` trims.
            max_messages: window::capacity(self.shop.stream_window) as i64,
            discard: stream::DiscardPolicy::New,
            duplicate_window: DUPLICATE_WINDOW,
            num_replicas: if is_cluster { 3 } else { 1 },
            ..Default::default()
        };
        let wanted = config.description.clone();
        let stream = election::outlast(|| async {
            let stream = self.jetstream.get_or_create_stream(config.clone()).await?;
            election::check_led(stream.cached_info().cluster.as_ref())?;
            Ok(stream)
        });
        let stream = stream.await.context("cannot open the stream")?;
        match &stream.cached_info().config.description {
            Some(found) if found.starts_with("kasir ") && Some(found) != wanted.as_ref() => {
                Err(ForeignStream { found: found.clone(), wanted: wanted.unwrap_or_default() }.into())
            }
            _ => Ok(stream),
        }
    }

    /// Waits for a connection, and returns the link's number.
    pub(crate) async fn connected(&self) -> u64 {
        self.link.send_modify(|link| link.checked = false);
        self.wait_for(|link| link.connected).await.number
    }

    pub(crate) async fn broken(&self, number: u64) {
        self.wait_for(|link| link.number != number).await;
    }

    pub(crate) fn open_for_publishing(&self, number: u64) {
        self.link.send_modify(|link| link.checked = link.number == number);
    }

    /// Has the stream checked again, as after a new connection.
    fn suspect(&self) {
        self.link.send_if_modified(|link| {
            link.number += u64::from(link.checked);
            std::mem::take(&mut link.checked)
        });
    }

    async fn wait_for(&self, condition: impl FnMut(&Link) -> bool) -> Link {
        *self.link.subscribe().wait_for(condition).await.expect("the sender is in self")
    }
}

#[derive(Debug, thiserror::Error)]
#[error("the stream {STREAM} holds the events of \"{found}\", and this is \"{wanted}\": use another broker or account")]
pub(crate) struct ForeignStream {
    found: String,
    wanted: String,
}
