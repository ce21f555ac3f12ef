//! Both subscribers beside a real shop, each logged in as the broker user that the guide gives.

use e2e::{Api, Layout, Process, Shop, basket, eventually, free_port, id_of, until};
use futures::future::join_all;
use local_servers::Postgres;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::json;
use sqlx::PgPool;
use url::Url;

const ON_RUNTIME: &str = "loyalty-svc";
const PLAIN: &str = "loyalty-plain";
const PASSWORD: &str = "loyalty-test-password";
const POINTS_A_UNIT: i64 = 20_000;

macro_rules! for_both {
    ($($name:ident),* $(,)?) => {$(
        mod $name {
            #[tokio::test]
            async fn on_the_runtime() {
                super::$name(super::ON_RUNTIME).await;
            }

            #[tokio::test]
            async fn as_a_plain_consumer() {
                super::$name(super::PLAIN).await;
            }
        }
    )*};
}

for_both!(
    points_are_earned_once_and_taken_back_once_in_any_order,
    a_replay_after_the_broker_loses_its_store_counts_each_order_once,
    a_stopped_subscriber_holds_back_trimming_and_misses_nothing,
);

async fn open() -> Shop {
    let shop = Shop::builder(Layout::OneProcess).env("KASIR_STREAM_WINDOW", 7).start().await;
    shop.stock("milk", 100 * POINTS_A_UNIT, 1000).await;
    shop
}

async fn buy(shop: &Shop, user: &str) -> String {
    id_of(&shop.checkout(&basket(user, &[("milk", 1)], "pm_card_visa")).await.expect(200))
}

async fn cancel(shop: &Shop, id: &str) {
    shop.post(&format!("/orders/{id}/cancel"), json!({})).await.expect(200);
}

/// Adds the user to the running broker, and returns the broker's URL with its credentials.
async fn add_broker_user(shop: &Shop, consumer: &str) -> Url {
    let (path, nats) = (shop.path("nats/nats.conf"), shop.nats.as_ref().unwrap());
    let mut url: Url = nats.urls().user("admin").unwrap().parse().unwrap();
    let user = include_str!("../nats-user.conf").replace(ON_RUNTIME, consumer);
    let users = format!("users: [\n{}", user.replace("$NATS_LOYALTY_PASSWORD", PASSWORD));
    let config = std::fs::read_to_string(&path).unwrap().replacen("users: [", &users, 1);
    // A reload forgets the name from the command line, and then refuses to change it.
    let name = connect(&url).await.unwrap().server_info().server_name;
    std::fs::write(&path, format!("server_name: {name}\n{config}")).unwrap();
    kill(Pid::from_raw(nats.pid() as i32), Signal::SIGHUP).unwrap();

    url.set_username("loyalty").and(url.set_password(Some(PASSWORD))).unwrap();
    eventually("the user can log in", async || connect(&url).await.is_ok()).await;
    url
}

async fn connect(url: &Url) -> Result<async_nats::Client, async_nats::ConnectError> {
    let (servers, options) = svc_runtime::broker::connect_options(url.as_str()).unwrap();
    options.custom_inbox_prefix("_INBOX_loyalty").connect(servers).await
}

struct Subscriber {
    process: Process,
    database: PgPool,
    _postgres: Postgres,
}

impl Subscriber {
    async fn start(shop: &Shop, name: &str) -> Self {
        let postgres = Postgres::start(&shop.path("loyalty-postgres"), &["loyalty"]).await.unwrap();
        let database = postgres.urls().database("loyalty").unwrap();
        let broker = add_broker_user(shop, name).await;
        let mut env = shop.env.clone();
        let settings = [
            ("KASIR_LOYALTY_DATABASE_URL", database),
            ("KASIR_NATS_URL", broker.as_str()),
            ("DATABASE_URL", database),
            ("NATS_URL", &format!("nats://127.0.0.1:{}", broker.port().unwrap())),
            ("NATS_USER", "loyalty"),
            ("NATS_PASSWORD", PASSWORD),
        ];
        env.extend(settings.map(|(variable, value)| (variable.into(), value.into())));
        let mut process = Process::new(name, &[], free_port(), env, &shop.path(""));
        process.spawn();
        let subscriber = Self { process, database: PgPool::connect(database).await.unwrap(), _postgres: postgres };
        subscriber.catch_up(shop).await;
        subscriber
    }

    async fn catch_up(&self, shop: &Shop) {
        shop.all_settled().await;
        let tap = shop.tap().await;
        let has_consumer = async || tap.stream().await.consumer_info(&self.process.name).await.is_ok();
        eventually("the subscriber has its consumer", has_consumer).await;
        tap.drained().await;
    }

    /// How many units' points the shopper has.
    async fn units(&self, user: &str) -> f64 {
        let points = sqlx::query_scalar::<_, i64>("SELECT points FROM balances WHERE user_id = $1").bind(user);
        points.fetch_one(&self.database).await.unwrap() as f64 / POINTS_A_UNIT as f64
    }
}

async fn points_are_earned_once_and_taken_back_once_in_any_order(name: &str) {
    let shop = open().await;
    let tap = shop.tap().await;
    let overtaken = buy(&shop, "budi").await;
    cancel(&shop, &overtaken).await;
    shop.all_settled().await;
    let mut events = tap.events(&overtaken).await;
    tap.stream().await.purge().await.unwrap();
    for event in events.iter().rev() {
        tap.publish(event).await;
    }
    let subscriber = Subscriber::start(&shop, name).await;
    assert_eq!(subscriber.units("budi").await, 0.0);

    let orders = [buy(&shop, "ani").await, buy(&shop, "ani").await, buy(&shop, "ani").await];
    shop.checkout(&basket("ani", &[("milk", 1)], "pm_card_chargeDeclined")).await.expect(409);
    subscriber.catch_up(&shop).await;
    assert_eq!(subscriber.units("ani").await, 3.0);
    cancel(&shop, &orders[0]).await;
    subscriber.catch_up(&shop).await;
    assert_eq!(subscriber.units("ani").await, 2.0);

    events.extend(join_all(orders.iter().map(|id| tap.events(id))).await.concat());
    for event in &events {
        tap.publish(event).await;
    }
    subscriber.catch_up(&shop).await;
    assert_eq!([subscriber.units("ani").await, subscriber.units("budi").await], [2.0, 0.0]);
    shop.finish().await;
}

async fn a_replay_after_the_broker_loses_its_store_counts_each_order_once(name: &str) {
    let mut shop = open().await;
    let subscriber = Subscriber::start(&shop, name).await;
    let (_kept, cancelled) = (buy(&shop, "ani").await, buy(&shop, "ani").await);
    cancel(&shop, &cancelled).await;
    subscriber.catch_up(&shop).await;

    // It has yet to read this order when the store is lost.
    subscriber.process.signal(Signal::SIGSTOP);
    shop.settled(&buy(&shop, "ani").await).await;
    shop.nats.take().unwrap().stop().await;
    std::fs::remove_dir_all(shop.path("nats/data")).unwrap();
    shop.restart_nats().await;
    add_broker_user(&shop, name).await;
    subscriber.process.signal(Signal::SIGCONT);

    shop.kasir(&["replay", "--since", "1h"]).await.ok();
    subscriber.catch_up(&shop).await;
    assert_eq!(subscriber.units("ani").await, 2.0);
    shop.finish().await;
}

async fn a_stopped_subscriber_holds_back_trimming_and_misses_nothing(name: &str) {
    let shop = open().await;
    let mut subscriber = Subscriber::start(&shop, name).await;
    let tap = shop.tap().await;
    let kept = async || tap.stream().await.cached_info().state.clone();
    join_all((0..10).map(|_| buy(&shop, "ani"))).await;
    subscriber.catch_up(&shop).await;

    subscriber.process.kill().await;
    join_all((0..40).map(|_| buy(&shop, "ani"))).await;
    shop.all_settled().await;
    let trimmed = until("what it has read is trimmed", kept, |state| state.first_sequence > 1).await;
    assert!(trimmed.messages >= 40 * 7, "{trimmed:?}");

    subscriber.process.spawn();
    subscriber.catch_up(&shop).await;
    assert_eq!(subscriber.units("ani").await, 50.0);
    until("the stream is back to its window", kept, |state| state.messages <= 101).await;
    shop.finish().await;
}

#[tokio::test]
async fn the_balance_is_served_to_the_shop() {
    let shop = open().await;
    buy(&shop, "ani").await;
    let subscriber = Subscriber::start(&shop, ON_RUNTIME).await;
    let api = Api::at(&subscriber.process.url());
    assert_eq!(api.send(api.as_shop("GET", "/points/ani")).await.expect(200), json!({"points": POINTS_A_UNIT}));
    assert_eq!(api.send(api.as_shop("GET", "/points/budi")).await.expect(200), json!({"points": 0}));
    api.send(api.request("GET", "/points/ani")).await.expect(401);
    shop.finish().await;
}

#[tokio::test]
async fn the_plain_consumer_passes_over_an_event_that_it_cannot_read() {
    let shop = open().await;
    let subscriber = Subscriber::start(&shop, PLAIN).await;
    shop.tap().await.publish_raw("checkout.order.paid.torn", b"{".into()).await;
    buy(&shop, "ani").await;
    subscriber.catch_up(&shop).await;
    assert_eq!(subscriber.units("ani").await, 1.0);
    assert!(subscriber.process.log().contains("checkout.order.paid.torn"));
    shop.kasir(&["parked", "resolve", "--all", "--reason", "not an event"]).await.ok();
    shop.finish().await;
}

#[tokio::test]
async fn a_subscribers_user_cannot_announce_an_order() {
    let shop = open().await;
    let client = connect(&add_broker_user(&shop, PLAIN).await).await.unwrap();
    client.publish("checkout.order.paid.mistake", "{}".into()).await.unwrap();
    // The broker takes one client's messages in order, so this answer comes after the refusal.
    let stream = async_nats::jetstream::new(client).get_stream("CHECKOUT").await.unwrap();
    assert_eq!(stream.cached_info().state.messages, 0);
    let refusals = async || std::fs::read_to_string(shop.path("nats/server.log")).unwrap();
    until("the broker logs a refusal", refusals, |log| log.contains("checkout.order.paid.mistake")).await;
    shop.finish().await;
}
