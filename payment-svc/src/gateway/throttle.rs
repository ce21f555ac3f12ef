//! Backs off from a gateway as a whole, so that thousands of payments do not each discover that it is down.
//!
//! A rate limit, or a run of failures, pauses every call. Calls then resume one at a time, and each success lets one
//! more be in flight. A call that is held back waits in the database, where a cancellation can still reach it.

use std::time::{Duration, Instant};

use svc_runtime::backoff;

const FAILURES_BEFORE_PAUSE: u32 = 8;
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(3);

pub struct Throttle {
    in_flight: usize,
    allowed: usize,
    failures: u32,
    pauses: u32,
    paused_until: Option<Instant>,
}

pub enum Verdict {
    Answered,
    Failed,
    /// The gateway asked for a pause this long.
    SlowDown(Duration),
}

impl Throttle {
    pub fn new() -> Self {
        Self { in_flight: 0, allowed: usize::MAX, failures: 0, pauses: 0, paused_until: None }
    }

    /// Counts a call as started, or says how long the pause has left.
    pub fn start(&mut self, now: Instant) -> Result<(), Duration> {
        let pause = self.paused_until.map_or(Duration::ZERO, |until| until.saturating_duration_since(now));
        if !pause.is_zero() || self.in_flight >= self.allowed {
            return Err(pause);
        }
        self.in_flight += 1;
        Ok(())
    }

    pub fn end(&mut self, verdict: Verdict, now: Instant) {
        let is_paused = self.paused_until.is_some_and(|until| until > now);
        match verdict {
            Verdict::Answered => (self.failures, self.pauses, self.allowed) = (0, 0, self.allowed.saturating_add(1)),
            Verdict::SlowDown(pause) => {
                self.paused_until = self.paused_until.max(Some(now + pause));
                self.allowed = self.allowed.min(self.in_flight.div_ceil(2));
            }
            Verdict::Failed if is_paused => {} // It started before the pause.
            Verdict::Failed => {
                self.failures += 1;
                if self.failures >= FAILURES_BEFORE_PAUSE {
                    self.pauses += 1;
                    self.paused_until = Some(now + backoff(self.pauses, FIRST_PAUSE, LONGEST_PAUSE));
                    // One more than those that may be hanging, so that a probe can always start.
                    self.allowed = self.in_flight;
                }
            }
        }
        self.in_flight -= 1;
        if self.failures >= FAILURES_BEFORE_PAUSE {
            self.allowed = self.allowed.min(self.in_flight + 1);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn call(throttle: &mut Throttle, verdict: Verdict, now: Instant) {
        throttle.start(now).unwrap();
        throttle.end(verdict, now);
    }

    #[test]
    fn a_gateway_that_is_down_gets_one_probe_after_each_pause() {
        let (mut throttle, now) = (Throttle::new(), Instant::now());
        (0..FAILURES_BEFORE_PAUSE).for_each(|_| call(&mut throttle, Verdict::Failed, now));
        assert_eq!(throttle.start(now), Err(FIRST_PAUSE));

        let later = now + FIRST_PAUSE;
        assert_eq!([throttle.start(later), throttle.start(later)], [Ok(()), Err(Duration::ZERO)]);
        throttle.end(Verdict::Failed, later);
        assert_eq!(throttle.start(later), Err(2 * FIRST_PAUSE));

        let recovered = later + 2 * FIRST_PAUSE;
        call(&mut throttle, Verdict::Answered, recovered);
        assert_eq!([throttle.start(recovered), throttle.start(recovered)], [Ok(()), Ok(())]);
    }

    #[test]
    fn a_rate_limit_pauses_every_call_for_as_long_as_it_asks() {
        let (mut throttle, now) = (Throttle::new(), Instant::now());
        call(&mut throttle, Verdict::SlowDown(Duration::from_secs(7)), now);
        assert_eq!(throttle.start(now + Duration::from_secs(2)), Err(Duration::from_secs(5)));
        assert_eq!(throttle.start(now + Duration::from_secs(7)), Ok(()));
    }
}
