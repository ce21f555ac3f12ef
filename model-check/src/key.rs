//! When two rows count as the same.
//!
//! Rows hold times and counters, which grow without end under polling and reminders. The rules always run on real
//! values, but the search goes on from only the first of the rows that differ in nothing else.

use std::fmt::Debug;
use std::hash::{Hash, Hasher};

use ahash::AHasher;
use shared_events::Time;

/// Fields that only number calls or stretch a backoff.
const COUNTERS: [&str; 4] = ["ticket:", "tickets:", "waits:", "attempts:"];

/// A hash of all that `value` holds, except that a time is only past or future, and a counter only zero or more.
///
/// It reads the `Debug` text, which reaches private fields, and any that the rules gain.
pub fn key(value: &impl Debug, now: Time) -> u64 {
    let (text, now) = (format!("{value:?}"), format!("{now:?}"));
    let (mut hasher, mut is_counter) = (AHasher::default(), false);
    for word in text.as_bytes().split(|byte| matches!(byte, b' ' | b',' | b'(' | b')')) {
        match word {
            // Without their Z, times sort as text.
            [time @ .., b'Z'] if time.get(10) == Some(&b'T') => {
                (time > &now.as_bytes()[..now.len() - 1]).hash(&mut hasher)
            }
            _ if is_counter => (word == b"0").hash(&mut hasher),
            _ => word.hash(&mut hasher),
        }
        is_counter = COUNTERS.iter().any(|counter| counter.as_bytes() == word);
    }
    hasher.finish()
}
