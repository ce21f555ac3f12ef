//! Hands the system to stateright, and says what it found.

use std::fmt::{self, Write};
use std::sync::{Mutex, MutexGuard};

use stateright::{Checker, HasDiscoveries, Model, Path, Property};
use strum::VariantArray;

use crate::promises::View;
use crate::shop::Shop;
use crate::system::{Action, State, System};
use crate::{Promise, Scenario, Service, Sight};

pub struct Report {
    /// All that the scenario has, unless a promise is broken: then the search stops.
    pub states: usize,
    /// With the moves that break it, and the rows that they leave.
    pub broken: Option<(Promise, String)>,
    /// The scenario's sights that no state showed.
    pub unseen: Vec<Sight>,
}

/// Searches breadth first for a state that breaks one of the promises, with no limit on depth, states or time.
pub fn check(shop: Shop, scenario: Scenario, promises: &[Promise]) -> Report {
    let judge = Mutex::new(Judge { system: System::new(shop, scenario), judged: None, broken: Vec::new() });
    let search = Search { judge, promises: promises.to_vec() };
    let checker = search.checker().finish_when(HasDiscoveries::AnyFailures).spawn_bfs().join();
    let mut found = checker.discoveries();
    let story = |promise: &Promise| Some((*promise, checker.model().story(found.remove(<&str>::from(promise))?)));
    let broken = promises.iter().find_map(story);
    let unseen = scenario.sights.iter().filter(|sight| !found.contains_key(<&str>::from(*sight))).copied().collect();
    Report { states: checker.unique_state_count(), broken, unseen }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.broken {
            None => write!(f, "{} states, exhaustive", self.states),
            Some((promise, story)) => write!(f, "{promise:?} is broken within {} states, by:\n{story}", self.states),
        }
    }
}

struct Search {
    judge: Mutex<Judge>,
    promises: Vec<Promise>,
}

/// stateright asks about each promise in turn. A state is judged once for all of them.
struct Judge {
    system: System,
    judged: Option<State>,
    broken: Vec<Promise>,
}

/// A stateright property is a plain function, so each variant needs one of its own.
macro_rules! functions {
    ($method:ident, $kind:ident, $($index:literal)*) => {{
        let functions: [fn(&Search, &State) -> bool; $kind::VARIANTS.len()] =
            [$(|search, state| search.$method(state, $kind::VARIANTS[$index])),*];
        $kind::VARIANTS.iter().zip(functions)
    }};
}

impl Search {
    fn judge(&self) -> MutexGuard<'_, Judge> {
        self.judge.lock().expect("no rule panicked")
    }

    fn keeps(&self, state: &State, promise: Promise) -> bool {
        let Judge { system, judged, broken } = &mut *self.judge();
        if judged.replace(*state) != Some(*state) {
            *broken = View::new(system, state).broken().collect();
            broken.extend((!system.recovers(*state)).then_some(Promise::Recovers));
        }
        !broken.contains(&promise)
    }

    fn shows(&self, state: &State, sight: Sight) -> bool {
        View::new(&self.judge().system, state).shows(sight)
    }

    fn story(&self, path: Path<State, Action>) -> String {
        let mut story = String::new();
        for (state, action) in path.into_vec() {
            let system = &self.judge().system;
            if let Some(action) = action {
                _ = writeln!(story, "  {}", system.describe(action));
                continue;
            }
            for (order, rows) in state.rows[..system.scenario.orders].iter().enumerate() {
                for service in Service::ALL {
                    let row = system.tables.get(service).describe(rows[service as usize]);
                    _ = writeln!(story, "    order {order}, {service:?} is left with {row}");
                }
            }
        }
        story
    }
}

impl Model for Search {
    type State = State;
    type Action = Action;

    fn init_states(&self) -> Vec<State> {
        vec![System::START]
    }

    fn actions(&self, state: &State, actions: &mut Vec<Action>) {
        self.judge().system.actions(state, actions);
    }

    fn next_state(&self, state: &State, action: Action) -> Option<State> {
        Some(self.judge().system.after(*state, action)).filter(|next| next != state)
    }

    fn properties(&self) -> Vec<Property<Self>> {
        let wanted = self.judge().system.scenario.sights;
        let promises = functions!(keeps, Promise, 0 1 2 3 4 5 6 7 8 9 10);
        let sights = functions!(shows, Sight, 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18);
        let promises = promises.filter(|(promise, _)| self.promises.contains(promise));
        let sights = sights.filter(|(sight, _)| wanted.contains(sight));
        (promises.map(|(promise, holds)| Property::always(promise.into(), holds)))
            .chain(sights.map(|(sight, shows)| Property::sometimes(sight.into(), shows)))
            .collect()
    }
}
