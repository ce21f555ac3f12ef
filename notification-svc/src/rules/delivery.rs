//! One notification's progress on one channel.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use shared_events::Time;
use svc_runtime::backoff;
use utoipa::ToSchema;

use super::{Letter, Turn};

const FIRST_RETRY: Duration = Duration::from_secs(1);
const LONGEST_RETRY: Duration = Duration::from_mins(5);
/// The most that a receiver can ask to be left alone for.
const LONGEST_RETRY_AFTER: Duration = Duration::from_hours(1);
/// How long a message that finds its channel full stands aside.
const SHORTEST_WAIT: Duration = Duration::from_millis(250);
const LONGEST_WAIT: Duration = Duration::from_mins(1);
/// An attempt counts as lost this long after its deadline. Replicas' clocks must agree more closely than this.
const GRACE: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Outcome {
    /// With the words, if it was an e-mail.
    Delivered(Option<Letter>),
    /// It may work later. It may even have arrived.
    Outage { reason: String, retry_after: Option<Duration> },
    /// It will not work until a person does something.
    Refused(String),
}

impl Outcome {
    pub fn outage(reason: impl Into<String>) -> Self {
        Self::Outage { reason: reason.into(), retry_after: None }
    }
}

/// `parked` waits for a person. `withdrawn` means that the order was cancelled before this could be delivered.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum DeliveryStatus {
    Pending,
    Delivered,
    Parked,
    Withdrawn,
}

/// Why a person is shown a delivery, gravest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Alarm {
    Refused,
    Overdue,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Delivery {
    pub status: DeliveryStatus,
    pub attempts: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_attempt_at: Option<Time>,
    /// None while an attempt is under way, and when no more will be made.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_attempt_at: Option<Time>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub delivered_at: Option<Time>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_error: Option<String>,
    /// That of the attempt under way. It holds the channel whatever the status has become since.
    #[serde(skip_serializing_if = "Option::is_none")]
    deadline: Option<Time>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) alarm: Option<Alarm>,
}

impl Delivery {
    pub(super) fn new(now: Time) -> Self {
        Self {
            status: DeliveryStatus::Pending,
            attempts: 0,
            last_attempt_at: None,
            next_attempt_at: Some(now),
            delivered_at: None,
            last_error: None,
            deadline: None,
            alarm: None,
        }
    }

    pub fn is_pending(&self) -> bool {
        self.status == DeliveryStatus::Pending
    }

    pub fn is_under_way(&self) -> bool {
        self.deadline.is_some()
    }

    pub(super) fn is_due(&self, now: Time) -> bool {
        self.next_attempt_at.is_some_and(|time| time <= now)
    }

    pub(super) fn start(&mut self, deadline: Time, turn: &mut Turn) {
        self.attempts += 1;
        (self.last_attempt_at, self.next_attempt_at, self.deadline) = (Some(turn.now), None, Some(deadline));
        turn.wake_by(deadline + GRACE);
    }

    /// Stands aside for longer the longer it has waited, so that a backlog of any size costs few writes.
    pub(super) fn make_way(&mut self, created_at: Time, turn: &Turn) {
        let age = (turn.now - created_at).to_std().unwrap_or_default();
        self.next_attempt_at = Some(turn.now + spread((age / 2).clamp(SHORTEST_WAIT, LONGEST_WAIT), turn));
    }

    /// Notes what the passing of time has done, and sets the timer for what it will do next.
    pub(super) fn catch_up(&mut self, alert_at: Time, turn: &mut Turn) {
        match self.deadline {
            Some(deadline) if turn.now < deadline + GRACE => turn.wake_by(deadline + GRACE),
            Some(deadline) => self.record(deadline, &Outcome::outage("the attempt was interrupted"), turn),
            None => {}
        }
        if self.is_pending() && self.alarm.is_none() {
            if turn.now < alert_at {
                turn.wake_by(alert_at);
            } else {
                self.alarm = Some(Alarm::Overdue);
            }
        }
    }

    /// A success counts however late it is reported. A failure counts only if its attempt is the one under way.
    pub(super) fn record(&mut self, deadline: Time, outcome: &Outcome, turn: &Turn) {
        let is_current = self.deadline.take_if(|current| *current == deadline).is_some();
        match outcome {
            Outcome::Delivered(_) => {
                self.end(DeliveryStatus::Delivered);
                (self.delivered_at, self.last_error) = (self.delivered_at.or(Some(turn.now)), None);
            }
            _ if !is_current || !self.is_pending() => {}
            Outcome::Outage { reason, retry_after } => {
                let pause = spread(backoff(self.attempts, FIRST_RETRY, LONGEST_RETRY), turn);
                let asked = retry_after.unwrap_or_default().min(LONGEST_RETRY_AFTER);
                (self.next_attempt_at, self.last_error) = (Some(turn.now + pause.max(asked)), Some(reason.clone()));
                self.alarm.take_if(|alarm| *alarm == Alarm::Refused);
            }
            Outcome::Refused(reason) => {
                self.end(DeliveryStatus::Parked);
                (self.alarm, self.last_error) = (Some(Alarm::Refused), Some(reason.clone()));
            }
        }
    }

    /// The alarm stays until the new attempt has shown whether the cause is gone.
    pub(super) fn retry(&mut self, now: Time) {
        if self.is_open() && !self.is_under_way() {
            (self.status, self.next_attempt_at) = (DeliveryStatus::Pending, Some(now));
        }
    }

    pub(super) fn withdraw(&mut self) {
        if self.is_open() {
            self.end(DeliveryStatus::Withdrawn);
        }
    }

    /// Whether it may yet be attempted.
    pub(super) fn is_open(&self) -> bool {
        matches!(self.status, DeliveryStatus::Pending | DeliveryStatus::Parked)
    }

    fn end(&mut self, status: DeliveryStatus) {
        (self.status, self.next_attempt_at, self.alarm) = (status, None, None);
    }
}

/// From half of the pause to all of it, by the random end of the order's id, so that a batch does not return as one.
fn spread(pause: Duration, turn: &Turn) -> Duration {
    let share = u32::from(turn.order_id.0.as_bytes()[15]);
    Duration::from_millis((pause * (257 + share) / 512).as_millis() as u64)
}
