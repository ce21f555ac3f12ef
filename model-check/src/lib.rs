//! Searches every way in which the six services' own rules can interleave, within a [`Scenario`].
//!
//! The broker is not part of a state. Any event that was ever said may be heard at any time, any number of times, or
//! never, which covers every repeat, reordering and loss without a bound. `docs/model-checking.md` has the rest.

mod events;
pub mod gateway;
mod key;
mod moves;
mod promises;
mod row;
mod scenario;
mod search;
pub mod shop;
mod system;
mod table;
mod worlds;

pub use moves::{Fault, Service};
pub use promises::{Promise, Sight};
pub use scenario::Scenario;
pub use search::{Report, check};
