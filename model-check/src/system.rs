//! The six services together: what can happen in a state, and where it leads.

use std::collections::VecDeque;

use ahash::AHashSet;
use coupon_svc::rules::Coupons;
use inventory_svc::rules::Stock;
use shipping_svc::rules::Deliveries;

use crate::events::Events;
use crate::moves::Move;
use crate::promises::View;
use crate::shop::{self, Shop};
use crate::table::{AnyTable, Outline, PoolId, RowId, Table};
use crate::worlds::{Callers, Holder, Mail, Money};
use crate::{Scenario, Service};

const MOST_ORDERS: usize = 2;
/// Far more than any recovery takes.
const MOST_CALM_ROUNDS: usize = 200;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct State {
    /// By order, then by service.
    pub rows: [[RowId; 6]; MOST_ORDERS],
    pub pools: [PoolId; 6],
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Action {
    pub order: usize,
    pub service: Service,
    pub step: Move,
}

pub struct System {
    pub scenario: Scenario,
    pub tables: Tables,
    events: Events,
    /// Deliveries that the current action still owes.
    queue: VecDeque<(Service, Move)>,
    /// States from which a calm run is known to end well.
    recovering: AHashSet<State>,
}

pub struct Tables {
    pub order: Table<Callers>,
    pub inventory: Table<Holder<Stock>>,
    pub coupon: Table<Holder<Coupons>>,
    pub shipping: Table<Holder<Deliveries>>,
    pub payment: Table<Money>,
    pub notification: Table<Mail>,
}

#[derive(Clone, Copy, PartialEq)]
enum Weather {
    /// As the scenario has it.
    Rough,
    /// Every event is heard at once.
    Calm,
}

impl Tables {
    pub fn get(&self, service: Service) -> &dyn AnyTable {
        let Self { order, inventory, coupon, shipping, payment, notification } = self;
        [order as &dyn AnyTable, inventory, coupon, shipping, payment, notification][service as usize]
    }

    fn get_mut(&mut self, service: Service) -> &mut dyn AnyTable {
        let Self { order, inventory, coupon, shipping, payment, notification } = self;
        [order as &mut dyn AnyTable, inventory, coupon, shipping, payment, notification][service as usize]
    }
}

impl System {
    pub const START: State = State { rows: [[0; 6], [1; 6]], pools: [0; 6] };

    pub fn new(rules: Shop, scenario: Scenario) -> Self {
        assert!(scenario.orders <= MOST_ORDERS);
        let tables = Tables {
            order: Table::new(rules.order, Default::default(), scenario),
            inventory: Table::new(rules.inventory, shop::shelves(1), scenario),
            coupon: Table::new(rules.coupon, shop::coupons(1), scenario),
            shipping: Table::new(rules.shipping, shop::timetable(1), scenario),
            payment: Table::new(rules.payment, (), scenario),
            notification: Table::new(rules.notification, Default::default(), scenario),
        };

        Self { scenario, tables, events: Events::new(scenario), queue: VecDeque::new(), recovering: AHashSet::new() }
    }

    pub fn outline(&self, state: &State, order: usize, service: Service) -> &Outline {
        self.tables.get(service).outline(state.rows[order][service as usize])
    }

    pub fn actions(&self, state: &State, actions: &mut Vec<Action>) {
        for order in 0..self.scenario.orders {
            for service in Service::ALL {
                let Outline { said, moves, .. } = self.outline(state, order, service);
                if service == Service::Order || !self.scenario.is_reliable(service) {
                    actions.extend(moves.iter().map(|&step| Action { order, service, step }));
                }
                for &event in said {
                    let late = self.events.hearers(event).iter().filter(|(_, is_prompt)| !is_prompt);
                    actions.extend(late.map(|&(service, _)| Action { order, service, step: Move::Hear(event) }));
                }
            }
        }
    }

    pub fn after(&mut self, mut state: State, action: Action) -> State {
        self.act(&mut state, action, Weather::Rough);
        state
    }

    /// Whether everything ends well from here, if every event on its way is lost and then nothing more goes wrong.
    pub fn recovers(&mut self, mut state: State) -> bool {
        let mut trail = Vec::new();
        while trail.len() < MOST_CALM_ROUNDS {
            let has_moved = self.calm_round(&mut state);
            if self.recovering.contains(&state) || (!has_moved && View::new(self, &state).has_ended_well()) {
                self.recovering.extend(trail);
                return true;
            }
            if trail.contains(&state) {
                break;
            }
            trail.push(state);
        }
        false
    }

    pub fn describe(&self, Action { order, service, step }: Action) -> String {
        match step {
            Move::Hear(event) => {
                let envelope = self.events.get(event);
                format!("order {order}, {service:?}: hears {} v{}", envelope.event.kind(), envelope.version)
            }
            _ => format!("order {order}, {service:?}: {step:?}"),
        }
    }

    /// Each row makes its next calm move, if it has one.
    fn calm_round(&mut self, state: &mut State) -> bool {
        let mut has_moved = false;
        for order in 0..self.scenario.orders {
            for service in Service::ALL {
                if let Some(step) = self.outline(state, order, service).calm_move {
                    self.act(state, Action { order, service, step }, Weather::Calm);
                    has_moved = true;
                }
            }
        }
        has_moved
    }

    fn act(&mut self, state: &mut State, Action { order, service, step }: Action, weather: Weather) {
        match step {
            Move::Deadline => self.queue.extend([(Service::Order, step), (Service::Payment, step)]),
            _ => self.queue.push_back((service, step)),
        }
        while let Some((service, step)) = self.queue.pop_front() {
            self.step(state, Action { order, service, step }, weather);
            while weather == Weather::Rough
                && self.scenario.is_reliable(service)
                && let Some(step @ (Move::Call(_) | Move::Report(_))) = self.outline(state, order, service).calm_move
            {
                self.step(state, Action { order, service, step }, weather);
            }
        }
    }

    fn step(&mut self, state: &mut State, Action { order, service, step }: Action, weather: Weather) {
        let (row, pool) = (&mut state.rows[order][service as usize], &mut state.pools[service as usize]);
        let taken = self.tables.get_mut(service).step(*row, *pool, step, &mut self.events);
        let is_news = taken.row != *row;
        (*row, *pool) = (taken.row, taken.pool);
        for &event in taken.said.iter().filter(|_| is_news || weather == Weather::Calm) {
            let hearers = self.events.hearers(event).iter();
            let now = hearers.filter(|(_, is_prompt)| *is_prompt || weather == Weather::Calm);
            self.queue.extend(now.map(|&(to, _)| (to, Move::Hear(event))));
        }
    }
}
