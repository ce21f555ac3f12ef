//! An order's log as marks on lanes: what each is, what caused it, and where it falls on the time axis. No I/O.
//!
//! One gap may be 2 ms and the next 20 minutes, so no linear axis is readable. Marks keep their sequence, a gap's
//! width grows with its logarithm, and a long one is drawn as a labelled break.

use order_svc::progress::LogEntry;
use order_svc::rules::Answer;
use payment_svc::rules::Payment;
use shared_events::{EventType, Order, StepStatus, Time, source};

use super::show;
use crate::SERVICES;

/// Seconds. A gap this long is a break in the axis.
pub const BREAK_AFTER: f64 = 1.0;
pub const BREAK_WIDTH: f64 = 64.0;
const LEAST_STEP: f64 = 14.0;
/// Of a label's letters, on average.
const LETTER_WIDTH: f64 = 6.6;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Done,
    Pending,
    Refused,
    Compensated,
    Retried,
    Parked,
    /// An answer that has not come yet.
    Awaited,
}

#[derive(Debug)]
pub struct Mark {
    pub lane: usize,
    pub at: Time,
    pub kind: Kind,
    pub event_type: String,
    /// The type, without what the lane already says.
    pub label: String,
    pub detail: Option<String>,
    pub money: Option<String>,
    /// An earlier mark.
    pub cause: Option<usize>,
    /// How many retries or failures in a row it stands for.
    pub times: u32,
}

pub struct Story {
    /// The services that take part. The first is order-svc.
    pub lanes: Vec<&'static str>,
    pub marks: Vec<Mark>,
}

impl Story {
    pub fn new(order: &Order, log: &[LogEntry], awaited: &[Answer], payment: Option<&Payment>, now: Time) -> Self {
        let takes_part = |service: &&str| {
            *service == source::ORDER
                || log.iter().any(|entry| entry.source == *service)
                || awaited.iter().any(|answer| answer.kind().source() == *service)
        };
        let lanes: Vec<_> = SERVICES.iter().map(|service| service.source).filter(takes_part).collect();
        let lane_of = |service: &str| lanes.iter().position(|lane| *lane == service).unwrap_or_default();

        // Of the events of one instant, a step's report comes after what it reports on.
        let mut log = Vec::from_iter(log);
        log.sort_by_key(|entry| (entry.created_at, entry.version == 0));

        let (mut marks, mut ids) = (Vec::<Mark>::new(), Vec::new());
        for entry in log {
            let (lane, kind) = (lane_of(&entry.source), kind_of(entry));
            let is_repeat =
                |last: &&mut Mark| matches!(kind, Kind::Retried | Kind::Refused) && last.event_type == entry.r#type;
            if let Some(run) = marks.iter_mut().rfind(|mark| mark.lane == lane).filter(is_repeat) {
                run.times += 1;
                (run.label, run.detail) = (format!("{} ×{}", label(entry), run.times), entry.detail.clone());
                continue;
            }
            marks.push(Mark {
                lane,
                at: entry.created_at,
                kind,
                event_type: entry.r#type.clone(),
                label: label(entry),
                detail: entry.detail.clone(),
                money: money(entry, order, payment),
                cause: ids.iter().position(|id| Some(*id) == entry.causation_id).max(unfinished(&marks, lane)),
                times: 1,
            });
            ids.push(entry.id);
        }
        let was_charged = payment.is_some_and(|payment| payment.fact().charged.is_some());
        for answer in awaited {
            let event =
                if *answer == Answer::NoMoneyKept && was_charged { EventType::PaymentRefunded } else { answer.kind() };
            let (lane, question) = (lane_of(event.source()), answer.question().name());
            marks.push(Mark {
                lane,
                at: now,
                kind: Kind::Awaited,
                event_type: event.name().into(),
                label: "awaited".into(),
                detail: None,
                money: None,
                cause: marks.iter().position(|mark| mark.event_type == question).max(unfinished(&marks, lane)),
                times: 1,
            });
        }
        Self { lanes, marks }
    }

    /// Seconds since the mark before.
    pub fn gap_before(&self, index: usize) -> f64 {
        (self.marks[index].at - self.marks[index.saturating_sub(1)].at).as_seconds_f64().max(0.0)
    }

    /// The money that moved, and how long the mark came after its cause.
    pub fn caption(&self, mark: &Mark) -> String {
        let took = mark
            .cause
            .filter(|cause| mark.lane > 0 && self.marks[*cause].at < mark.at)
            .map(|cause| show::between(self.marks[cause].at, mark.at));
        Vec::from_iter(mark.money.clone().into_iter().chain(took)).join(" · ")
    }

    /// Each mark's place along an axis of `width`. They overrun it only if their labels need more room than that.
    pub fn places(&self, width: f64) -> Vec<f64> {
        let end = |places: &[f64]| places.last().copied().unwrap_or_default().max(1.0);
        let fitting = [1.0, 0.7, 0.4].map(|spread| self.spaced(spread)).into_iter().find(|places| end(places) <= width);
        let places = fitting.unwrap_or_else(|| self.spaced(0.2));
        let stretch = (width / end(&places)).max(1.0);
        places.into_iter().map(|place| place * stretch).collect()
    }

    /// order-svc's labels are centred on their marks. The others end at theirs, along the arrow that leads in.
    fn spaced(&self, spread: f64) -> Vec<f64> {
        let room =
            |mark: &Mark| mark.label.chars().count().max(self.caption(mark).chars().count()) as f64 * LETTER_WIDTH;
        let mut places: Vec<f64> = Vec::new();
        for (index, mark) in self.marks.iter().enumerate() {
            let step = match self.gap_before(index) {
                0.0 => 0.0,
                gap @ ..BREAK_AFTER => spread * (LEAST_STEP + 7.0 * (gap * 1e3).ln_1p()),
                _ if mark.lane == 0 => BREAK_WIDTH.max(BREAK_WIDTH / 2.0 + room(mark) / 2.0 + 10.0),
                _ => BREAK_WIDTH,
            };
            let neighbour = self.marks[..index].iter().rposition(|other| other.lane == mark.lane);
            let clear_of = |other: usize| match mark.lane {
                0 if Some(other) == neighbour => places[other] + (room(mark) + room(&self.marks[other])) / 2.0 + 16.0,
                0 => places[other] + 30.0,
                _ => places[other] + room(mark) + 30.0,
            };
            let in_sequence = places.last().map_or(0.0, |last| last + step);
            places.push(neighbour.into_iter().chain(mark.cause).map(clear_of).fold(in_sequence, f64::max));
        }
        places
    }
}

/// The last mark of a lane, if its step goes on. What a timer or a webhook brings next names no cause, but follows it.
fn unfinished(marks: &[Mark], lane: usize) -> Option<usize> {
    let last = marks.iter().rposition(|mark| lane > 0 && mark.lane == lane)?;
    matches!(marks[last].kind, Kind::Pending | Kind::Retried | Kind::Refused | Kind::Parked).then_some(last)
}

fn kind_of(entry: &LogEntry) -> Kind {
    match (EventType::from_name(&entry.r#type), entry.status) {
        (Some(EventType::StepRetrying), _) => Kind::Retried,
        (Some(EventType::StepParked), _) => Kind::Parked,
        (Some(EventType::StepResumed), _) => Kind::Done,
        (Some(EventType::PaymentRefunded), _) | (_, StepStatus::Compensated) => Kind::Compensated,
        (_, StepStatus::Started) => Kind::Pending,
        (_, StepStatus::Succeeded) => Kind::Done,
        (_, StepStatus::Failed) => Kind::Refused,
    }
}

fn label(entry: &LogEntry) -> String {
    match (entry.r#type.split_once('.'), &entry.detail) {
        (Some(("order", "cancelled")), Some(reason)) => format!("cancelled: {}", reason.replace('_', " ")),
        (Some(("dispatch" | "refund", _)) | None, _) => entry.r#type.replace('.', " "),
        (Some((_, verb)), _) => verb.into(),
    }
}

fn money(entry: &LogEntry, order: &Order, payment: Option<&Payment>) -> Option<String> {
    let (sign, amount) = match EventType::from_name(&entry.r#type)? {
        EventType::PaymentSucceeded => ("+", order.total_cents?),
        EventType::PaymentRefunded => {
            let mut refunds = payment?.refunds.iter();
            (
                "−",
                refunds.find(|refund| refund.said.is_some_and(|(version, _)| version as i32 == entry.version))?.amount,
            )
        }
        _ => return None,
    };
    Some(format!("{sign}{}", show::money(order.currency, amount)))
}

#[test]
fn two_milliseconds_and_twenty_minutes_are_both_readable_on_one_axis() {
    let start = svc_runtime::now();
    let mark = |(lane, millis, cause)| Mark {
        lane,
        at: start + chrono::TimeDelta::milliseconds(millis),
        kind: Kind::Done,
        event_type: String::new(),
        label: "confirmed".into(),
        detail: None,
        money: None,
        cause,
        times: 1,
    };
    let marks = [(0, 0, None), (1, 2, Some(0)), (0, 4, Some(1)), (1, 1_200_004, Some(2)), (0, 1_200_006, Some(3))];
    let places = Story { lanes: vec!["a", "b"], marks: marks.map(mark).into() }.places(900.0);
    assert!(places.windows(2).all(|pair| pair[1] - pair[0] > 60.0), "{places:?}");
    assert_eq!(places[4].round(), 900.0);
}
