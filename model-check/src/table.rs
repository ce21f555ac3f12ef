//! Every row that one service has reached, numbered, and every step between them.
//!
//! A state of the whole system is then a few numbers, and the rules run once for each row and move, not each state.

use ahash::AHashMap;
use svc_runtime::Input;

use crate::events::Events;
use crate::key::key;
use crate::moves::{EventId, Move};
use crate::row::{PoolOf, Row, World};
use crate::shop::{Wrapped, order_id};
use crate::{Promise, Scenario};

pub type RowId = u32;
pub type PoolId = u8;

/// What the search needs of a row, whichever service it is from.
pub struct Outline {
    pub said: Vec<EventId>,
    pub moves: Vec<Move>,
    pub calm_move: Option<Move>,
    pub broken: Option<Promise>,
}

pub struct Step {
    pub row: RowId,
    pub pool: PoolId,
    /// Repeats included.
    pub said: Vec<EventId>,
}

pub trait AnyTable {
    fn outline(&self, row: RowId) -> &Outline;
    fn step(&mut self, row: RowId, pool: PoolId, step: Move, events: &mut Events) -> &Step;
    fn describe(&self, row: RowId) -> String;
}

pub struct Table<W: World> {
    rules: Wrapped<W::Rules>,
    scenario: Scenario,
    /// It starts with each order's empty row.
    pub rows: Vec<Row<W>>,
    pub pools: Vec<PoolOf<W>>,
    outlines: Vec<Outline>,
    ids: AHashMap<u64, RowId>,
    steps: Vec<Step>,
    step_ids: AHashMap<(RowId, PoolId, Move), usize>,
}

impl<W: World> Table<W> {
    pub fn new(rules: Wrapped<W::Rules>, pool: PoolOf<W>, scenario: Scenario) -> Self {
        let (rows, outlines, ids, steps, step_ids) = Default::default();
        let mut table = Self { rules, scenario, rows, pools: vec![pool], outlines, ids, steps, step_ids };
        for order in 0..scenario.orders {
            table.row_id(Row::new(order_id(order)), Vec::new());
        }
        table
    }

    fn row_id(&mut self, row: Row<W>, said: Vec<EventId>) -> RowId {
        let key = key(&(row.order_id, &row.entry, &row.notes, &row.world, &said), row.clock);
        *self.ids.entry(key).or_insert_with(|| {
            let timer = (row.entry.due_at.is_some() && !row.world.is_working()).then_some(Move::Timer);
            let mut moves = W::moves(&row, &self.scenario);
            moves.retain(|step| row.notes.faults < self.scenario.faults || !matches!(step, Move::Fault(..)));
            moves.extend(timer);
            let (calm_move, broken) = (W::calm_move(&row).or(timer), row.notes.broken);
            self.outlines.push(Outline { said, moves, calm_move, broken });
            self.rows.push(row);
            self.rows.len() as RowId - 1
        })
    }

    fn pool_id(&mut self, pool: PoolOf<W>) -> PoolId {
        let index = self.pools.iter().position(|known| !W::HAS_POOL || *known == pool).unwrap_or_else(|| {
            self.pools.push(pool);
            self.pools.len() - 1
        });
        PoolId::try_from(index).expect("a pool has few states")
    }

    fn run(&mut self, id: RowId, pool: PoolId, step: Move, events: &mut Events) -> Step {
        let before = &self.rows[id as usize];
        let (mut row, mut pool) = (before.clone(), self.pools[usize::from(pool)].clone());
        row.notes.faults += u8::from(matches!(step, Move::Fault(..)));
        let input = match step {
            Move::Hear(event) => Some(Input::Event(events.get(event).clone())),
            Move::Timer => Some(Input::Timer),
            Move::Deadline => {
                row.pass_deadline();
                None
            }
            _ => W::make(&mut row, step, &self.scenario),
        };
        let places = input.map(|input| row.take(&self.rules, &mut pool, &input)).unwrap_or_default();

        let mut history = self.outlines[id as usize].said.clone();
        history.extend(row.said[before.said.len()..].iter().map(|envelope| events.id(envelope)));
        let said = places.into_iter().map(|place| history[place]).collect();
        let is_same = (&row.entry, &row.notes, &row.world) == (&before.entry, &before.notes, &before.world);
        Step { row: if is_same { id } else { self.row_id(row, history) }, pool: self.pool_id(pool), said }
    }
}

impl<W: World> AnyTable for Table<W> {
    fn outline(&self, row: RowId) -> &Outline {
        &self.outlines[row as usize]
    }

    fn step(&mut self, row: RowId, pool: PoolId, step: Move, events: &mut Events) -> &Step {
        let index = self.step_ids.get(&(row, pool, step)).copied().unwrap_or_else(|| {
            let taken = self.run(row, pool, step, events);
            self.step_ids.insert((row, pool, step), self.steps.len());
            self.steps.push(taken);
            self.steps.len() - 1
        });
        &self.steps[index]
    }

    fn describe(&self, row: RowId) -> String {
        let Row { entry, notes, world, .. } = &self.rows[row as usize];
        format!("{:?}, due {:?}, {notes:?}, {world:?}", entry.state, entry.due_at)
    }
}
