//! The life of a hold on something scarce: stock, a coupon's use, a place in a delivery slot.
//!
//! We hold on `order.created`, not on `order.paid`: otherwise two shoppers could both be charged for the last unit.
//! Only the order's own events end a hold. A timer here could not know that `order.paid` is on its way.
//!
//! `order.cancelled` can overtake `order.created`. If we dropped it for lack of a hold, the late `order.created` would
//! take something that nothing ever frees. So a cancellation always leaves a row, at the price of one per order.

use std::fmt::Debug;
use std::hash::Hash;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use shared_events::facts::{HoldFact, HoldStage};
use shared_events::{Event, EventType, Order, Refusal, Step, Time};
use sqlx::PgConnection;

use crate::db::{Rows, Writes};
use crate::{Anomaly, Change, Commit, Input, Rules, Service, Turn};

/// The pure rules of something that orders compete for.
pub trait Resource: Send + Sync + 'static {
    const SOURCE: &'static str;
    /// The steps that reserve, commit and consume it.
    const STEPS: [Step; 3];
    /// As [`Rules::MARK`].
    const MARK: &'static str = "";

    /// What one order holds.
    type Terms: Clone + Debug + Eq + Hash + Serialize + DeserializeOwned + Send + Sync;
    /// The counters that a batch's orders compete for.
    type Pool: Clone + Default + Send + Sync;

    /// Whether the order wants any of it.
    fn concerns(order: &Order) -> bool;

    /// Takes all that the order needs from the pool, or nothing.
    fn reserve(pool: &mut Self::Pool, order: &Order, now: Time) -> Result<Self::Terms, Refusal>;

    /// Moves what is held from one stage to the next: reserved to committed to consumed, or either of the first two to
    /// released. It is called once for each move.
    fn shift(
        pool: &mut Self::Pool,
        order: &Order,
        terms: &Self::Terms,
        from: HoldStage,
        to: HoldStage,
    ) -> Result<(), Anomaly>;

    /// Gives its own events for an answer to [`Turn::answer`].
    fn announce(answer: Answer<Self::Terms>, order: &Order, turn: &mut Turn<!>);
}

/// A [`Resource`]'s SQL.
pub trait ResourceStore: Resource {
    /// As [`Service::TABLE`], with a `stage text` column too.
    const TABLE: &'static str;

    /// Locks the pool's rows that these orders touch, in key order.
    fn lock(tx: &mut PgConnection, orders: &[&Order]) -> impl Future<Output = sqlx::Result<Self::Pool>> + Send;

    /// As [`Service::peek`].
    fn peek(
        _db: &mut PgConnection,
        _orders: &[&Order],
    ) -> impl Future<Output = sqlx::Result<Option<Self::Pool>>> + Send {
        async { Ok(None) }
    }

    /// Writes the rows that differ.
    fn save(before: &Self::Pool, after: &Self::Pool, writes: &mut Writes);
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Hold<Terms> {
    Rejected(Refusal),
    Reserved(Terms),
    Committed(Terms),
    Consumed(Terms),
    Released,
}

pub enum Answer<'a, Terms> {
    Reserved(&'a Terms),
    Rejected(&'a Refusal),
    Committed(&'a Terms),
    Consumed,
    Released,
}

impl<Terms> Hold<Terms> {
    pub fn stage(&self) -> HoldStage {
        match self {
            Self::Rejected(_) => HoldStage::Rejected,
            Self::Reserved(_) => HoldStage::Reserved,
            Self::Committed(_) => HoldStage::Committed,
            Self::Consumed(_) => HoldStage::Consumed,
            Self::Released => HoldStage::Released,
        }
    }

    pub fn into_fact(self) -> HoldFact<Terms> {
        let stage = self.stage();
        match self {
            Self::Reserved(terms) | Self::Committed(terms) | Self::Consumed(terms) => {
                HoldFact { stage, terms: Some(terms) }
            }
            Self::Rejected(_) | Self::Released => HoldFact { stage, terms: None },
        }
    }
}

/// How many of a limited number of uses or places are held.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Tally {
    pub held: i32,
    /// The limit when the last one was taken. The audit goes by it, since an operator may have lowered the limit since.
    pub last_limit: Option<i32>,
}

impl Tally {
    /// None if the limit is reached.
    pub fn one_more(self, limit: Option<i32>) -> Option<Self> {
        (self.held < limit.unwrap_or(i32::MAX)).then(|| Self { held: self.held + 1, last_limit: limit })
    }

    /// None if nothing is held.
    pub fn one_less(self) -> Option<Self> {
        (self.held > 0).then_some(Self { held: self.held - 1, ..self })
    }
}

/// The service that holds a resource for orders.
pub struct Holds<R>(pub R);

#[derive(Clone, Copy)]
enum OrderFact {
    Created,
    Paid,
    Fulfilled,
    Cancelled,
}

impl OrderFact {
    fn of(kind: EventType) -> Option<Self> {
        match kind {
            EventType::OrderCreated => Some(Self::Created),
            EventType::OrderPaid => Some(Self::Paid),
            EventType::OrderFulfilled => Some(Self::Fulfilled),
            EventType::OrderCancelled => Some(Self::Cancelled),
            _ => None,
        }
    }
}

impl<R: Resource> Rules for Holds<R> {
    const SOURCE: &'static str = R::SOURCE;
    const MARK: &'static str = R::MARK;

    type State = Hold<R::Terms>;
    type Shared = R::Pool;
    type Command = !;
    type Reply = ();
    type Job = !;

    fn hears(kind: EventType) -> bool {
        OrderFact::of(kind).is_some()
    }

    /// Another shopper may want what a release frees, and a shelf count may follow the picking.
    fn is_urgent(kind: EventType) -> bool {
        kind != EventType::OrderPaid
    }

    fn concerns(event: &Event) -> bool {
        event.order().is_some_and(R::concerns)
    }

    fn step(kind: Option<EventType>) -> Step {
        let [reserve, commit, consume] = R::STEPS;
        match kind.and_then(OrderFact::of) {
            Some(OrderFact::Paid) => commit,
            Some(OrderFact::Fulfilled) => consume,
            Some(OrderFact::Created | OrderFact::Cancelled) | None => reserve,
        }
    }

    fn decide(
        &self,
        state: &mut Option<Self::State>,
        pool: &mut R::Pool,
        input: &Input<!>,
        turn: &mut Turn<!>,
    ) -> Result<(), Anomaly> {
        use {Hold::*, OrderFact::*};
        let Input::Event(heard) = input else { return Ok(()) };
        let (Some(fact), Some(order)) = (OrderFact::of(heard.event.kind()), heard.event.order()) else { return Ok(()) };

        let hold = advance::<R>(state.take(), fact, order, pool, turn.now)?;
        let hold = state.insert(hold);
        let mut answer = |answer| R::announce(answer, order, turn);
        match (&*hold, fact) {
            (Released, _) => answer(Answer::Released),
            (Rejected(refusal), _) => answer(Answer::Rejected(refusal)),
            (Reserved(terms), _) | (Committed(terms) | Consumed(terms), Created) => answer(Answer::Reserved(terms)),
            (Consumed(_), Fulfilled) => answer(Answer::Consumed),
            (Committed(terms) | Consumed(terms), _) => answer(Answer::Committed(terms)),
        }
        Ok(())
    }
}

#[rustfmt::skip] // The columns are the documentation.
fn advance<R: Resource>(
    hold: Option<Hold<R::Terms>>,
    fact: OrderFact,
    order: &Order,
    pool: &mut R::Pool,
    now: Time,
) -> Result<Hold<R::Terms>, Anomaly> {
    use {Hold::*, HoldStage as Stage, OrderFact::*};

    let Some(hold) = hold else {
        return match fact {
            Created          => Ok(R::reserve(pool, order, now).map_or_else(Rejected, Reserved)),
            Cancelled        => Ok(Released), // A tombstone.
            Paid | Fulfilled => Err(paid_without_hold()),
        };
    };
    let mut shift = |terms: &R::Terms, stages: &[Stage]| {
        stages.windows(2).try_for_each(|pair| R::shift(pool, order, terms, pair[0], pair[1]))
    };
    Ok(match (hold, fact) {
        (Reserved(terms),  Paid)      => { shift(&terms, &[Stage::Reserved, Stage::Committed])?;                  Committed(terms) }
        (Reserved(terms),  Fulfilled) => { shift(&terms, &[Stage::Reserved, Stage::Committed, Stage::Consumed])?; Consumed(terms) }
        (Committed(terms), Fulfilled) => { shift(&terms, &[Stage::Committed, Stage::Consumed])?;                  Consumed(terms) }
        (Reserved(terms),  Cancelled) => { shift(&terms, &[Stage::Reserved, Stage::Released])?;                   Released }
        (Committed(terms), Cancelled) => { shift(&terms, &[Stage::Committed, Stage::Released])?;                  Released }
        (Rejected(_),      Cancelled) => Released,

        // Repeats, and events that a later one has overtaken.
        (hold, Created) | (hold @ (Committed(_) | Consumed(_)), Paid) | (hold @ Consumed(_), Fulfilled) => hold,
        (Released, Paid | Cancelled) => Released,

        (Rejected(_), Paid | Fulfilled) | (Released, Fulfilled) => return Err(paid_without_hold()),
        (Consumed(_), Cancelled) => return Err(Anomaly::new("cancelled_after_fulfilment", "a fulfilled order was cancelled")),
    })
}

fn paid_without_hold() -> Anomaly {
    Anomaly::new("paid_without_hold", "the order is paid, but nothing is held for it")
}

impl<R: ResourceStore> Service for Holds<R> {
    type Rules = Self;

    const TABLE: &'static str = R::TABLE;

    fn rules(&self) -> &Self {
        self
    }

    fn columns(rows: &mut Rows<Change<Hold<R::Terms>>>, _is_new: bool) {
        rows.column("stage", |change| <&str>::from(change.after.stage()));
    }

    async fn load(&self, tx: &mut PgConnection, inputs: &[&Input<!>]) -> sqlx::Result<R::Pool> {
        R::lock(tx, &orders(inputs)).await
    }

    async fn peek(&self, db: &mut PgConnection, inputs: &[&Input<!>]) -> sqlx::Result<Option<R::Pool>> {
        R::peek(db, &orders(inputs)).await
    }

    fn opens(input: &Input<!>) -> bool {
        input.event().is_some_and(|heard| heard.event.kind() == EventType::OrderCreated)
    }

    fn expects_more(hold: &Hold<R::Terms>) -> bool {
        matches!(hold, Hold::Reserved(_) | Hold::Rejected(_))
    }

    fn save(&self, commit: &Commit<Self>, writes: &mut Writes) {
        R::save(commit.shared_before, commit.shared_after, writes);
    }
}

fn orders<'a>(inputs: &[&'a Input<!>]) -> Vec<&'a Order> {
    inputs.iter().filter_map(|input| input.event()?.event.order()).collect()
}
