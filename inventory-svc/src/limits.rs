//! What a product and a count may hold, whether they come over HTTP or from a file.

use svc_runtime::http::{Problem, check};

pub const MOST_ON_HAND: i64 = 1_000_000_000_000;
const LONGEST_NAME: usize = 200;
const LONGEST_REASON: usize = 500;

/// The name without its padding, which a spreadsheet could not carry back.
pub fn name(name: &str) -> Result<&str, Problem> {
    check::text("name", name.trim(), LONGEST_NAME).map(|()| name.trim())
}

pub fn max_per_order(limit: i64) -> Result<i32, Problem> {
    check::range("max_per_order", limit, 1..=i32::MAX.into()).map(|()| limit as i32)
}

pub fn on_hand(count: i64) -> Result<i64, Problem> {
    check::range("on_hand", count, 0..=MOST_ON_HAND).map(|()| count)
}

pub fn reason(reason: &str) -> Result<(), Problem> {
    check::text("reason", reason, LONGEST_REASON)
}
