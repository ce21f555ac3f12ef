pub mod audit;
pub mod catalogue;
pub mod console;
pub mod journal;
pub mod parked;
pub mod sandbox;
pub mod trace;
pub mod up;
