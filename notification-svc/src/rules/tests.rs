use std::time::Duration;

use shared_events::{Envelope, Event, Locale, Order, Step, Time, TraceParent, source};
use svc_runtime::{Attention, Effects, Entry, Input, apply};

use super::Channel::{Email, Webhook};
use super::DeliveryStatus::{Delivered, Parked, Pending, Withdrawn};
use super::Kind::{Cancelled, Missing, Paid};
use super::*;
use crate::samples;

const TIMEOUT: Duration = Duration::from_secs(30);
const ALERT_AFTER: Duration = Duration::from_mins(5);
const ACCEPTED: Outcome = Outcome::Delivered(None);

/// One order's row, and the world around it.
struct World {
    policy: Policy,
    entry: Entry<Notifications>,
    now: Time,
    /// Other orders' attempts.
    in_flight: InFlight,
    room: usize,
}

type Done = Effects<Attempt>;

impl World {
    fn with(channels: &[Channel]) -> Self {
        let mut limits = PerChannel::default();
        channels.iter().for_each(|channel| limits[*channel] = Some(2));
        let policy = Policy { locale: Locale::En, limits, timeout: TIMEOUT, alert_after: ALERT_AFTER };
        Self { policy, entry: Entry::default(), now: Time::UNIX_EPOCH, in_flight: InFlight::default(), room: 4 }
    }

    fn take(&mut self, input: Input<Report>) -> Done {
        let (mut effects, mut in_flight) = (Effects::with_room(self.room), self.in_flight);
        let entry = (samples::paid().order_id, &mut self.entry);
        apply(&self.policy, entry, &mut in_flight, (&input, None), self.now, &mut effects).unwrap();
        effects
    }

    fn hear_event(&mut self, event: Event) -> Done {
        let order_id = samples::paid().order_id;
        let (id, traceparent) = (order_id.event_id(event.kind().name(), 1), TraceParent::of(order_id));
        let (source, time) = (source::ORDER.into(), self.now);
        self.take(Input::Event(Envelope {
            id,
            source,
            order_id,
            time,
            version: 1,
            causation_id: None,
            traceparent,
            event,
        }))
    }

    fn hear(&mut self, kind: Kind) -> Done {
        self.hear_event(match kind {
            Paid => Event::OrderPaid(samples::paid()),
            Cancelled => Event::OrderCancelled(samples::refunded()),
            Missing => Event::OrderFulfilled(samples::short()),
        })
    }

    fn report(&mut self, ticket: Ticket, outcome: Outcome) -> Done {
        self.take(Input::Command(Report { ticket, outcome }))
    }

    fn wake(&mut self) -> Done {
        self.now = self.now.max(self.entry.due_at.expect("a timer is set"));
        self.take(Input::Timer)
    }

    fn stored(&self, kind: Kind) -> &Notification {
        self.entry.state.as_ref().unwrap().get(kind).unwrap()
    }

    fn status(&self, kind: Kind, channel: Channel) -> DeliveryStatus {
        self.stored(kind).delivery(channel).unwrap().status
    }
}

fn tickets(done: &Done) -> Vec<Ticket> {
    done.jobs.iter().map(|(_, attempt, _)| attempt.ticket).collect()
}

#[track_caller]
fn only_ticket(done: Done, kind: Kind, channel: Channel) -> Ticket {
    let tickets = tickets(&done);
    assert_eq!(tickets.iter().map(|ticket| (ticket.kind, ticket.channel)).collect::<Vec<_>>(), [(kind, channel)]);
    tickets[0]
}

/// Each request for a person as its cause and whether retries go on, or None where it is withdrawn.
fn asked(done: &Done) -> Vec<Option<(&'static str, bool)>> {
    let brief = |(_, _, attention): &(_, _, Attention)| match attention {
        Attention::Needed { anomaly, retrying } => Some((anomaly.cause, *retrying)),
        Attention::Cleared => None,
    };
    done.attention.iter().map(brief).collect()
}

fn refusal() -> Outcome {
    Outcome::Refused("no".into())
}

#[test]
fn without_a_channel_a_notification_is_a_small_row_with_no_timer() {
    let mut world = World::with(&[]);
    let done = world.hear(Paid);
    assert!(
        matches!(&done.events[..], [Envelope { event: Event::NotificationQueued(told), .. }] if told.kind == "order.paid")
    );
    assert_eq!((done.jobs.len(), world.entry.due_at), (0, None));
    assert!(serde_json::to_string(&world.entry.state).unwrap().len() < 256);
}

#[test]
fn a_repeat_gets_the_same_answer_and_changes_nothing() {
    let mut world = World::with(&[Email, Webhook]);
    let first = [Paid, Cancelled].map(|kind| world.hear(kind).events);
    assert_ne!(first[0][0].id, first[1][0].id);
    let entry = world.entry.clone();
    (world.now, world.policy.locale) = (world.now + Duration::from_secs(1), Locale::Id);
    let again = [Paid, Cancelled].map(|kind| world.hear(kind));
    assert!(again.iter().all(|done| done.jobs.is_empty()));
    assert_eq!((again.map(|done| done.events), world.entry), (first, entry));
}

#[test]
fn nothing_is_said_of_a_payment_that_its_cancellation_overtook() {
    let mut world = World::with(&[Email]);
    world.hear(Cancelled);
    let done = world.hear(Paid);
    assert!(done.events.is_empty() && done.jobs.is_empty());
    assert_eq!(world.entry.state.unwrap().get(Paid), None);
}

#[test]
fn only_a_fulfilment_with_missing_items_is_news() {
    let mut world = World::with(&[Email]);
    let mut complete = samples::paid();
    complete.items.iter_mut().for_each(|line| line.picked = Some(line.quantity));
    assert!(world.hear_event(Event::OrderFulfilled(complete)).events.is_empty());
    assert_eq!(world.entry, Entry::default());
    only_ticket(world.hear(Missing), Missing, Email);
}

#[test]
fn the_orders_language_comes_before_the_shops() {
    let mut world = World::with(&[]);
    world.hear_event(Event::OrderPaid(Order { locale: Some(Locale::Id), ..samples::paid() }));
    assert_eq!(world.stored(Paid).subject, "Pesanan 9f3c2a1b sudah dibayar");
}

#[test]
fn an_order_without_an_address_gets_no_email_and_is_dropped_once_delivered() {
    let mut world = World::with(&[Email, Webhook]);
    let ticket =
        only_ticket(world.hear_event(Event::OrderPaid(Order { email: None, ..samples::paid() })), Paid, Webhook);
    world.report(ticket, ACCEPTED);
    assert_eq!((world.status(Paid, Webhook), &world.stored(Paid).order, world.entry.due_at), (Delivered, &None, None));
}

#[test]
fn a_cancellation_waits_for_the_attempt_at_paid_which_is_never_made_again() {
    for (outcome, status) in [(ACCEPTED, Delivered), (Outcome::outage("down"), Withdrawn), (refusal(), Withdrawn)] {
        let mut world = World::with(&[Email]);
        let paid = only_ticket(world.hear(Paid), Paid, Email);
        assert_eq!(tickets(&world.hear(Cancelled)), []);
        let cancelled = only_ticket(world.report(paid, outcome), Cancelled, Email);
        world.report(cancelled, ACCEPTED);
        assert_eq!(tickets(&world.take(Input::Retry(Step::SendNotification))), []);
        assert_eq!((world.status(Paid, Email), world.entry.due_at), (status, None));
    }
}

#[test]
fn after_a_crash_the_next_attempt_starts_only_past_the_lost_ones_deadline() {
    let mut world = World::with(&[Email]);
    let lost = only_ticket(world.hear(Paid), Paid, Email);
    world.hear(Cancelled);
    only_ticket(world.wake(), Cancelled, Email);
    assert!(world.now > lost.deadline);
}

#[test]
fn a_late_report_does_not_free_the_channel_from_a_newer_attempt() {
    for late in [ACCEPTED, Outcome::outage("down"), refusal()] {
        let mut world = World::with(&[Email]);
        let first = only_ticket(world.hear(Paid), Paid, Email);
        world.wake();
        let second = only_ticket(world.wake(), Paid, Email);
        assert_eq!(tickets(&world.report(first, late)), []);
        assert_eq!(tickets(&world.hear(Cancelled)), []);
        only_ticket(world.report(second, ACCEPTED), Cancelled, Email);
    }
}

#[test]
fn an_outage_is_waited_out_and_shown_once_when_it_is_old() {
    let mut world = World::with(&[Email]);
    let mut ticket = only_ticket(world.hear(Paid), Paid, Email);
    let mut requests = Vec::new();
    while world.now < Time::UNIX_EPOCH + Duration::from_hours(1) {
        let mut done = world.report(ticket, Outcome::outage("down"));
        while done.jobs.is_empty() {
            done = world.wake();
            requests.extend(asked(&done).into_iter().map(|request| (request, world.now)));
        }
        ticket = only_ticket(done, Paid, Email);
    }
    assert_eq!(requests, [(Some(("email_overdue", true)), Time::UNIX_EPOCH + ALERT_AFTER)]);
    assert!((15..40).contains(&world.stored(Paid).email.as_ref().unwrap().attempts));
    assert_eq!(asked(&world.report(ticket, ACCEPTED)), [None]);
}

#[test]
fn a_receiver_that_asks_for_a_pause_gets_it() {
    let mut world = World::with(&[Webhook]);
    let ticket = only_ticket(world.hear(Paid), Paid, Webhook);
    let pause = Duration::from_secs(90);
    world.report(ticket, Outcome::Outage { reason: "busy".into(), retry_after: Some(pause) });
    assert_eq!(world.entry.due_at, Some(world.now + pause));
}

#[test]
fn a_refusal_waits_for_a_person_and_blocks_no_later_message() {
    let mut world = World::with(&[Email]);
    let ticket = only_ticket(world.hear(Paid), Paid, Email);
    assert_eq!(asked(&world.report(ticket, refusal())), [Some(("email_refused", false))]);
    assert_eq!((world.status(Paid, Email), world.entry.due_at), (Parked, None));

    let ticket = only_ticket(world.hear(Missing), Missing, Email);
    assert_eq!(asked(&world.report(ticket, ACCEPTED)), []);

    let ticket = only_ticket(world.take(Input::Retry(Step::SendNotification)), Paid, Email);
    assert_eq!(asked(&world.report(ticket, ACCEPTED)), [None]);
}

#[test]
fn a_cancellation_takes_a_parked_paid_off_the_list() {
    let mut world = World::with(&[Email]);
    let ticket = only_ticket(world.hear(Paid), Paid, Email);
    world.report(ticket, refusal());
    assert_eq!((asked(&world.hear(Cancelled)), world.status(Paid, Email)), (vec![None], Withdrawn));
}

#[test]
fn a_full_channel_holds_up_no_other_and_costs_no_attempt() {
    let mut world = World::with(&[Email, Webhook]);
    world.in_flight.email = 2;
    only_ticket(world.hear(Paid), Paid, Webhook);
    assert_eq!(tickets(&world.wake()), []);
    assert_eq!((world.status(Paid, Email), world.stored(Paid).email.as_ref().unwrap().attempts), (Pending, 0));
    world.in_flight.email = 1;
    only_ticket(world.wake(), Paid, Email);
}

#[test]
fn with_no_worker_free_a_message_waits_its_turn_in_the_database() {
    let mut world = World { room: 0, ..World::with(&[Email]) };
    assert_eq!((tickets(&world.hear(Paid)), world.entry.due_at), (vec![], Some(world.now)));
    world.room = 1;
    only_ticket(world.wake(), Paid, Email);
}

/// A worker sends at any moment before its deadline, and its report may come late or never.
#[test]
fn whatever_is_lost_or_late_paid_never_follows_cancelled_and_cancelled_arrives() {
    let seed = fastrand::u64(..);
    println!("seed {seed}");
    let mut random = fastrand::Rng::with_seed(seed);
    for _ in 0..2000 {
        let mut world = World::with(&Channel::ALL);
        let (mut running, mut reports, mut received) =
            (Vec::<Ticket>::new(), Vec::new(), PerChannel::<Vec<Kind>>::default());
        for step in 0..400 {
            let is_stormy = step < 40;
            world.in_flight.email = if is_stormy { random.usize(..3) } else { 0 };
            let done = match random.u8(..8) {
                _ if step == 30 => world.hear(Cancelled),
                0 if is_stormy => world.hear([Paid, Paid, Paid, Cancelled][random.usize(..4)]),
                1 if is_stormy || step % 10 == 0 => world.take(Input::Retry(Step::SendNotification)),
                2 | 3 if !running.is_empty() => {
                    let ticket = running.swap_remove(random.usize(..running.len()));
                    let arrives = world.now < ticket.deadline && (!is_stormy || random.bool());
                    received[ticket.channel].extend(arrives.then_some(ticket.kind));
                    let is_known = arrives && (!is_stormy || random.bool());
                    reports.push((ticket, if is_known { ACCEPTED } else { Outcome::outage("no answer") }));
                    continue;
                }
                4 | 5 if !reports.is_empty() => {
                    let (ticket, outcome) = reports.swap_remove(random.usize(..reports.len()));
                    world.report(ticket, outcome)
                }
                6 if world.entry.due_at.is_some() && (is_stormy || running.is_empty()) => world.wake(),
                _ => continue,
            };
            running.extend(tickets(&done));
        }
        for kinds in [received.email, received.webhook] {
            assert!(kinds.is_sorted_by_key(|kind| *kind == Cancelled) && kinds.contains(&Cancelled), "{kinds:?}");
        }
    }
}
