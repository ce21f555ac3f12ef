//! What each user of `nats.conf` may and may not do.

use async_nats::jetstream::consumer::pull;
use async_nats::jetstream::{self, stream};
use async_nats::{Client, Event, ServerError};
use futures::StreamExt;
use local_servers::Nats;
use tokio::sync::mpsc;
use tokio::time::timeout;

use crate::support::{PATIENCE, address, login, private_dir};

const SERVICES: [(&str, &[&str]); 6] = [
    ("order", &["order"]),
    ("inventory", &["stock"]),
    ("payment", &["payment", "refund"]),
    ("notification", &["notification"]),
    ("coupon", &["coupon"]),
    ("shipping", &["delivery", "dispatch"]),
];

struct User {
    name: &'static str,
    client: Client,
    jetstream: jetstream::Context,
    refusals: mpsc::UnboundedReceiver<String>,
}

impl User {
    async fn connect(nats: &Nats, name: &'static str) -> Self {
        let url = nats.urls().user(name).unwrap();
        let (refused, refusals) = mpsc::unbounded_channel();
        let is_service = SERVICES.iter().any(|(service, _)| *service == name);
        let inbox = if is_service { format!("_INBOX_{name}") } else { "_INBOX".into() };
        let options = login(&url).custom_inbox_prefix(inbox).event_callback(move |event| {
            if let Event::ServerError(ServerError::Other(refusal)) = event {
                let _ = refused.send(refusal);
            }
            async {}
        });
        let client = options.connect(address(&url)).await.unwrap();
        Self { name, jetstream: jetstream::new(client.clone()), client, refusals }
    }

    async fn store(&self, subject: &str) {
        let stored = self.jetstream.publish(subject.to_owned(), "{}".into()).await.unwrap().await;
        stored.unwrap_or_else(|error| panic!("{} cannot publish {subject}: {error}", self.name));
    }

    async fn cannot_publish(&mut self, subject: &str) {
        self.client.publish(subject.to_owned(), "{}".into()).await.unwrap();
        self.was_refused(subject).await;
    }

    async fn cannot_subscribe(&mut self, subject: &str) {
        let _subscription = self.client.subscribe(subject.to_owned()).await.unwrap();
        self.was_refused(subject).await;
    }

    async fn was_refused(&mut self, subject: &str) {
        let refusal = timeout(PATIENCE, self.refusals.recv()).await;
        let refusal = refusal.unwrap_or_else(|_| panic!("{} was allowed {subject}", self.name)).unwrap();
        assert!(refusal.to_lowercase().contains(&subject.to_lowercase()), "{}: {refusal}", self.name);
    }

    async fn cannot_work_consumer_of(&mut self, service: &str) {
        let consumer = format!("CHECKOUT.{service}-svc");
        for action in ["CREATE", "DELETE", "MSG.NEXT"] {
            self.cannot_publish(&format!("$JS.API.CONSUMER.{action}.{consumer}")).await;
        }
        self.cannot_publish(&format!("$JS.API.CONSUMER.CREATE.{consumer}.checkout.order.paid.1")).await;
        self.cannot_publish(&format!("$JS.ACK.{consumer}.1.1.1.1.0")).await;
    }
}

fn checkout() -> stream::Config {
    stream::Config { name: "CHECKOUT".into(), subjects: vec!["checkout.>".into()], ..Default::default() }
}

#[tokio::test]
async fn a_service_publishes_only_its_own_events() {
    let dir = private_dir();
    let nats = Nats::start(dir.path()).await.unwrap();
    for (service, _) in SERVICES {
        let mut user = User::connect(&nats, service).await;
        user.jetstream.create_stream(checkout()).await.unwrap();
        user.store("checkout.step.parked.1").await;
        for (owner, nouns) in SERVICES {
            for subject in nouns.iter().map(|noun| format!("checkout.{noun}.happened.1")) {
                if owner == service { user.store(&subject).await } else { user.cannot_publish(&subject).await }
            }
        }
        user.cannot_publish("$JS.API.STREAM.DELETE.CHECKOUT").await;
    }
}

#[tokio::test]
async fn a_service_works_only_its_own_consumer() {
    let dir = private_dir();
    let nats = Nats::start(dir.path()).await.unwrap();
    let admin = User::connect(&nats, "admin").await;
    admin.jetstream.create_stream(checkout()).await.unwrap();
    admin.store("checkout.order.paid.1").await;

    for (service, _) in SERVICES {
        let mut user = User::connect(&nats, service).await;
        let stream = user.jetstream.get_stream("CHECKOUT").await.unwrap();
        let name = format!("{service}-svc");
        let durable = pull::Config { durable_name: Some(name.clone()), ..Default::default() };
        let filters = vec!["checkout.order.*.*".into(), "checkout.stock.*.*".into()];
        for config in [
            pull::Config { filter_subject: "checkout.>".into(), ..durable.clone() },
            pull::Config { filter_subjects: filters, ..durable },
        ] {
            let mut consumer = stream.create_consumer(config).await.unwrap();
            let event = timeout(PATIENCE, consumer.messages().await.unwrap().next()).await.unwrap().unwrap().unwrap();
            event.double_ack().await.unwrap();
            assert_eq!(consumer.info().await.unwrap().ack_floor.stream_sequence, 1);
            stream.delete_consumer(&name).await.unwrap();
        }
        for (other, _) in SERVICES.into_iter().filter(|(other, _)| *other != service) {
            user.cannot_work_consumer_of(other).await;
            user.cannot_subscribe(&format!("_INBOX_{other}.>")).await;
        }
    }
}

#[tokio::test]
async fn only_order_svc_maintains_the_stream_and_wakes_its_replicas() {
    let dir = private_dir();
    let nats = Nats::start(dir.path()).await.unwrap();
    let order = User::connect(&nats, "order").await;
    let mut payment = User::connect(&nats, "payment").await;
    let stream = order.jetstream.create_stream(checkout()).await.unwrap();
    let durable = pull::Config { durable_name: Some("payment-svc".into()), ..Default::default() };
    payment.jetstream.create_consumer_on_stream(durable, "CHECKOUT").await.unwrap();
    order.store("checkout.order.paid.1").await;

    order.jetstream.update_stream(stream::Config { max_messages: 10, ..checkout() }).await.unwrap();
    assert_eq!(stream.consumer_names().next().await.unwrap().unwrap(), "payment-svc");
    assert_eq!(stream.consumers().next().await.unwrap().unwrap().name, "payment-svc");
    assert_eq!(stream.consumer_info("payment-svc").await.unwrap().num_pending, 1);
    assert_eq!(stream.purge().await.unwrap().purged, 1);
    let mut changes = order.client.subscribe("kasir.changed.order").await.unwrap();
    order.client.publish("kasir.changed.order", "1".into()).await.unwrap();
    assert_eq!(timeout(PATIENCE, changes.next()).await.unwrap().unwrap().payload, "1");

    for subject in ["$JS.API.STREAM.UPDATE.CHECKOUT", "$JS.API.STREAM.PURGE.CHECKOUT", "kasir.changed.order"] {
        payment.cannot_publish(subject).await;
    }
}

#[tokio::test]
async fn a_developer_traces_an_order_and_changes_nothing() {
    let dir = private_dir();
    let nats = Nats::start(dir.path()).await.unwrap();
    let admin = User::connect(&nats, "admin").await;
    admin.jetstream.create_stream(checkout()).await.unwrap();
    admin.store("checkout.order.created.1").await;
    admin.store("checkout.order.created.2").await;

    let mut developer = User::connect(&nats, "developer").await;
    let one_order =
        pull::Config { name: Some("x7Kq".into()), filter_subject: "checkout.*.*.2".into(), ..Default::default() };
    let consumer = developer.jetstream.get_stream("CHECKOUT").await.unwrap().create_consumer(one_order).await.unwrap();
    let event = timeout(PATIENCE, consumer.messages().await.unwrap().next()).await.unwrap().unwrap().unwrap();
    assert_eq!(event.subject.as_str(), "checkout.order.created.2");

    for (service, nouns) in SERVICES {
        developer.cannot_publish(&format!("checkout.{}.happened.1", nouns[0])).await;
        developer.cannot_work_consumer_of(service).await;
    }
    developer.cannot_publish("checkout.step.parked.1").await;
    for action in ["UPDATE", "PURGE", "DELETE", "MSG.DELETE"] {
        developer.cannot_publish(&format!("$JS.API.STREAM.{action}.CHECKOUT")).await;
    }
}

#[tokio::test]
async fn nobody_connects_without_their_own_password() {
    let dir = private_dir();
    let nats = Nats::start(dir.path()).await.unwrap();
    let url = nats.urls().user("developer").unwrap();
    for options in [async_nats::ConnectOptions::new(), login(&url.replace("developer", "admin"))] {
        let error = options.connect(address(&url)).await.unwrap_err();
        assert_eq!(error.kind(), async_nats::ConnectErrorKind::AuthorizationViolation);
    }
    assert_eq!(nats.urls().user("stranger"), None);
}
