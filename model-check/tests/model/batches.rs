//! However inputs are split into batches, a service stores, says and starts the same as if it took them one by one.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;
use std::time::Duration;

use fastrand::Rng;
use model_check::gateway::{self, Gateway};
use model_check::shop::{self, Shop};
use notification_svc::rules::{Outcome, Report};
use order_svc::rules::{Command as Request, Pick};
use payment_svc::rules::Command;
use payment_svc::rules::call::Reach;
use proptest::prelude::any;
use proptest::test_runner::TestRunner;
use shared_events::{Cents, Envelope, Event, EventType, OrderId, Time, source};
use svc_runtime::{Input, Rules};

use crate::store::{Store, cases};

const ORDERS: usize = 6;
const TICKS: usize = 30;

/// One service, run twice on the same inputs.
struct Twins<R: Rules> {
    rules: R,
    singly: Store<R>,
    batched: Store<R>,
    commands: Vec<(OrderId, R::Command)>,
    /// How much of the stream it has been sent.
    sent: usize,
}

struct World {
    random: Rng,
    now: Time,
    stream: Vec<Envelope>,
    parked: usize,
}

impl World {
    fn one_in(&mut self, chances: usize) -> bool {
        self.random.usize(..chances) == 0
    }
}

impl<R: Rules<Command: Clone, Shared: Debug + PartialEq, Job: Debug + PartialEq, Reply: Debug>> Twins<R> {
    fn new(rules: R, shared: R::Shared) -> Self {
        Self { rules, singly: Store::new(shared.clone()), batched: Store::new(shared), commands: Vec::new(), sent: 0 }
    }

    /// Most new events, some old ones, the commands in hand and some timers, shuffled.
    fn inputs(&mut self, world: &mut World) -> Vec<(OrderId, Input<R::Command>)> {
        let mut inputs = Vec::from_iter(self.commands.drain(..).map(|(id, command)| (id, Input::Command(command))));
        let World { random, stream, .. } = world;
        for (index, heard) in stream.iter().enumerate().filter(|(_, heard)| R::hears(heard.event.kind())) {
            if R::concerns(&heard.event) && random.f32() < if index < self.sent { 0.04 } else { 0.9 } {
                inputs.push((heard.order_id, Input::Event(heard.clone())));
                // An event that no saga would send. The rules may fail on it, and then the fold starts again.
                if let (Event::OrderCreated(order) | Event::OrderConfirmed(order), 0) = (&heard.event, random.u8(..40))
                {
                    let stray = Envelope { event: Event::OrderFulfilled(order.clone()), ..heard.clone() };
                    inputs.push((heard.order_id, Input::Event(stray)));
                }
            }
        }
        self.sent = stream.len();
        inputs.extend((0..ORDERS).filter(|_| random.bool()).map(|order| (shop::order_id(order), Input::Timer)));
        random.shuffle(&mut inputs);
        inputs
    }

    fn tick(&mut self, world: &mut World) -> Vec<(OrderId, R::Job)> {
        let inputs = self.inputs(world);
        let size = 1 << world.random.u32(1..6);
        let mut batches: Vec<Vec<(OrderId, _)>> = Vec::new();
        for input in inputs.iter().cloned() {
            match batches.last_mut() {
                Some(batch) if !world.one_in(size) && !could_stop_a_charge::<R>(batch, &input) => batch.push(input),
                _ => batches.push(vec![input]),
            }
        }
        let singly = self.singly.commit(&self.rules, world.now, inputs.iter().map(|input| vec![input.clone()]));
        let batched = self.batched.commit(&self.rules, world.now, batches);

        assert_eq!(self.batched.entries, self.singly.entries);
        assert_eq!(self.batched.shared, self.singly.shared);
        assert_eq!(batched.events, singly.events);
        assert_eq!(batched.jobs, singly.jobs);
        assert_eq!(batched.attention, singly.attention);
        assert_eq!(format!("{:?}", batched.replies), format!("{:?}", singly.replies));

        let unanswered = inputs.iter().zip(&singly.replies).filter(|(_, reply)| reply.is_none());
        world.parked += unanswered.filter(|((_, input), _)| input.event().is_some()).count();
        world.stream.extend(singly.events);
        singly.jobs
    }
}

/// The one exception: a cancellation is free to stop a charge that its own batch has decided on, and not yet started.
fn could_stop_a_charge<R: Rules>(batch: &[(OrderId, Input<R::Command>)], next: &(OrderId, Input<R::Command>)) -> bool {
    R::SOURCE == source::PAYMENT
        && next.1.event().is_some_and(|heard| heard.event.kind() == EventType::OrderCancelled)
        && batch.iter().any(|(order_id, _)| *order_id == next.0)
}

fn request(random: &mut Rng, order_id: OrderId) -> Request {
    use gateway::{DECLINED_CARD, GOOD_CARD, GOPAY};
    match random.u8(..12) {
        0 => Request::Cancel { is_admin: random.bool(), reason: None },
        1..4 => {
            let picked = random.bool().then(|| vec![Pick { product_id: shop::SCARCE.into(), quantity: 1 }]);
            Request::Fulfil { picked, at: shop::START }
        }
        _ => {
            let method = random.choice([GOOD_CARD, GOOD_CARD, DECLINED_CARD, GOPAY]).unwrap();
            shop::checkout(random.usize(..2 * ORDERS), shop::basket(order_id, method))
        }
    }
}

fn run(seed: u64) -> World {
    let mut world = World { random: Rng::with_seed(seed), now: shop::START, stream: Vec::new(), parked: 0 };
    let Shop { order, inventory, coupon, shipping, payment, notification } = Shop::default();
    let mut order = Twins::new(order.real, Default::default());
    let mut inventory = Twins::new(inventory.real, shop::shelves(world.random.i64(2..6)));
    let mut coupon = Twins::new(coupon.real, shop::coupons(world.random.i32(2..6)));
    let mut shipping = Twins::new(shipping.real, shop::timetable(world.random.i32(2..6)));
    let mut payment = Twins::new(payment.real, ());
    let mut notification = Twins::new(notification.real, Default::default());
    let mut gateways = BTreeMap::<OrderId, Gateway>::new();

    for _ in 0..TICKS {
        let pause =
            if world.one_in(TICKS) { shop::ORDER_LIFE } else { Duration::from_millis(world.random.u64(..5000)) };
        world.now += pause;
        for _ in 0..world.random.usize(..4) {
            let order_id = shop::order_id(world.random.usize(..ORDERS));
            order.commands.push((order_id, request(&mut world.random, order_id)));
            if world.one_in(4) {
                let (key, amount) = (world.random.u8(..2).to_string(), Cents(600_000));
                payment.commands.push((order_id, Command::Refund { key, amount, reason: "goodwill".into() }));
            }
        }
        order.tick(&mut world);
        inventory.tick(&mut world);
        coupon.tick(&mut world);
        shipping.tick(&mut world);
        for (order_id, job) in payment.tick(&mut world) {
            let outcome = gateways.entry(order_id).or_default().perform(&job);
            let outcome = if world.one_in(6) { gateway::outage(Reach::Unknown) } else { outcome };
            payment.commands.push((order_id, Command::Result { ticket: job.ticket, call: job.call, outcome }));
        }
        for (order_id, attempt) in notification.tick(&mut world) {
            let outcomes = [Outcome::Delivered(None), Outcome::outage("down"), Outcome::Refused("no".into())];
            let outcome = world.random.choice(outcomes).unwrap();
            notification.commands.push((order_id, Report { ticket: attempt.ticket, outcome }));
        }
    }
    world
}

#[test]
fn any_split_into_batches_stores_and_says_the_same_as_one_by_one() {
    use EventType::*;
    let (kinds, parked) = (std::cell::RefCell::new(BTreeSet::new()), std::cell::Cell::new(0));
    let outcome = TestRunner::new(proptest::test_runner::Config { max_shrink_iters: 0, ..cases(100) }).run(
        &any::<u64>(),
        |seed| {
            let world = run(seed);
            kinds.borrow_mut().extend(world.stream.iter().map(|said| said.event.kind()));
            parked.set(parked.get() + world.parked);
            Ok(())
        },
    );
    outcome.expect("the number is the failing run's seed");

    let reached = [OrderPaid, OrderCancelled, OrderFulfilled, StockRejected, PaymentRefunded, StepRetrying];
    assert!(kinds.borrow().is_superset(&reached.into()) && parked.get() > 0, "the runs reached too little: {kinds:?}");
}
