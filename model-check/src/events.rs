//! Every event that was said, numbered, with who hears it. Those that differ only in their times are one.

use ahash::AHashMap;
use coupon_svc::rules::Coupons;
use inventory_svc::rules::Stock;
use shared_events::{Envelope, Event};
use shipping_svc::rules::Deliveries;
use svc_runtime::Rules;
use svc_runtime::hold::Holds;

use crate::key::key;
use crate::moves::EventId;
use crate::shop::START;
use crate::{Scenario, Service};

pub struct Events {
    scenario: Scenario,
    all: Vec<(Envelope, Vec<(Service, bool)>)>,
    ids: AHashMap<u64, EventId>,
}

impl Events {
    pub fn new(scenario: Scenario) -> Self {
        Self { scenario, all: Vec::new(), ids: AHashMap::new() }
    }

    pub fn get(&self, event: EventId) -> &Envelope {
        &self.all[usize::from(event)].0
    }

    /// Each with whether it hears at once.
    pub fn hearers(&self, event: EventId) -> &[(Service, bool)] {
        &self.all[usize::from(event)].1
    }

    pub fn id(&mut self, envelope: &Envelope) -> EventId {
        *self.ids.entry(key(envelope, START)).or_insert_with(|| {
            let consumers = consumers(&envelope.event);
            let from = consumers.iter().find(|(_, source, _)| *source == envelope.source).expect("a service said it").0;
            let hearers = consumers.iter().filter(|(.., hears)| *hears).map(|&(to, ..)| {
                (to, self.scenario.is_prompt(envelope.event.kind(), if to == Service::Order { from } else { to }))
            });
            self.all.push((envelope.clone(), hearers.collect()));
            EventId::try_from(self.all.len() - 1).expect("events are few")
        })
    }
}

/// Each service, with its name and whether its rules ask for this event.
fn consumers(event: &Event) -> [(Service, &'static str, bool); 6] {
    fn consumer<R: Rules>(service: Service, event: &Event) -> (Service, &'static str, bool) {
        (service, R::SOURCE, R::hears(event.kind()) && R::concerns(event))
    }
    [
        consumer::<order_svc::rules::Policy>(Service::Order, event),
        consumer::<Holds<Stock>>(Service::Inventory, event),
        consumer::<Holds<Coupons>>(Service::Coupon, event),
        consumer::<Holds<Deliveries>>(Service::Shipping, event),
        consumer::<payment_svc::rules::Policy>(Service::Payment, event),
        consumer::<notification_svc::rules::Policy>(Service::Notification, event),
    ]
}
